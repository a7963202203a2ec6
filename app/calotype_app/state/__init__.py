"""What the window shows and remembers. Nothing here creates a widget."""

"""The look, and the widgets that every feature uses."""

"""Says what a file holds, from its headers."""

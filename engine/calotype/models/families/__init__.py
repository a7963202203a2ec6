"""One file a family, with all that Calotype knows about it."""

"""The threads behind the window. Whatever reads a file or runs a model happens here."""

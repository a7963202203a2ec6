"""The user's model files, and those to download."""

"""The Calotype window."""

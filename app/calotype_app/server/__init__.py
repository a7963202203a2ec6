"""Letting other programs make pictures."""

"""Runs plans in numpy."""

"""Data that ships with Calotype: icon, catalogue, vocabularies and the demo model."""

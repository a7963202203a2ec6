"""The settings of the next job."""

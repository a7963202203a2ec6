"""The left pane: the settings of the next job."""

"""Says what a file holds, from its headers, and gathers the parts of a model."""

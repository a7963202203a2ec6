"""Model files as lazily mapped tensors."""

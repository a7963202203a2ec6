"""Model files as lazily mapped tensors."""

from calotype.formats.files import TensorFile, open_tensors

__all__ = ["TensorFile", "open_tensors"]

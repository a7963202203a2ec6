"""Model files as tensors that are read when they are needed."""

from calotype.formats.files import TensorFile, open_tensors

__all__ = ["TensorFile", "open_tensors"]

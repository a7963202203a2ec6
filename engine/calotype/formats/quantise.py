"""Stores a tensor in another encoding, converting only the blocks that are read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.arrays import Bytes, Floats
from calotype.formats.encodings import ENCODINGS, Encoding
from calotype.formats.k_quants import K_QUANTISERS
from calotype.formats.tensors import StoredTensor
from calotype.formats.writers import stored


def encode(values: Floats, encoding: Encoding) -> Bytes:
    """The inverse of `Encoding.decode`, for all but the IQ types."""
    if encoding.dtype is not None:
        return values.astype(encoding.dtype).reshape(-1).view(np.uint8)
    blocks = values.reshape(-1, encoding.block_size)
    if encoding.name in K_QUANTISERS:
        return K_QUANTISERS[encoding.name](blocks).reshape(-1)
    import gguf  # slow to import

    raw: Bytes = gguf.quantize(blocks, gguf.GGMLQuantizationType[encoding.name])
    return raw.reshape(-1)


class _Recoded:
    def __init__(self, original: StoredTensor, encoding: Encoding) -> None:
        self.identity = (original.source.identity, original.offset, encoding.name)
        self._original = original
        self._encoding = encoding

    def read(self, offset: int, size: int) -> Bytes:
        raw = encode(self._original.values(*self._values_in(offset, size)), self._encoding)
        return raw[offset % self._encoding.block_bytes :][:size]

    def release(self, offset: int, size: int) -> None:
        start, stop = self._values_in(offset, size)
        original, encoding = self._original, self._original.encoding
        skipped = start // encoding.block_size * encoding.block_bytes
        original.source.release(original.offset + skipped, encoding.nbytes(stop) - skipped)

    def _values_in(self, offset: int, size: int) -> tuple[int, int]:
        values, width = self._encoding.block_size, self._encoding.block_bytes
        return offset // width * values, -(-(offset + size) // width) * values


def recoded(values: StoredTensor | NDArray[Any], encoding_name: str) -> StoredTensor:
    """The same numbers, as nearly as the encoding allows, with any scale multiplied in."""
    original, encoding = stored(values), ENCODINGS[encoding_name]
    if original.encoding == encoding and original.scale is None:
        return original
    if original.size % encoding.block_size:
        raise ValueError(f"{original.shape} is not whole {encoding.name} blocks")
    return StoredTensor(_Recoded(original, encoding), 0, original.shape, encoding)

"""Stores a tensor in another encoding, converting only the blocks that are read."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.formats.encodings import ENCODINGS, Encoding
from calotype.formats.k_quants import K_QUANTISERS
from calotype.formats.rows import RowEncoding, int8_rows
from calotype.formats.tensors import StoredTensor
from calotype.formats.writers import stored
from calotype.system.arrays import Bytes, Floats
from calotype.system.tasks import in_parallel

_PIECE_VALUES = 1 << 17  # small enough to stay in a core's cache


def encode(values: Floats, encoding: Encoding) -> Bytes:
    """The inverse of `Encoding.decode`, for int8 and all of `ENCODINGS` but the IQ types."""
    if isinstance(encoding, RowEncoding):
        return int8_rows(values, encoding)
    if encoding.dtype is not None:
        return values.astype(encoding.dtype).reshape(-1).view(np.uint8)
    values = values.reshape(-1)
    pieces = np.split(values, range(_PIECE_VALUES, len(values), _PIECE_VALUES))
    return np.concatenate(in_parallel(partial(_quantise, encoding=encoding), pieces, most=32))


def _quantise(values: Floats, encoding: Encoding) -> Bytes:
    # Dead rows of real models hold numbers so small that dividing by them overflows.
    blocks = np.where(np.abs(values) < 1e-20, 0, values).reshape(-1, encoding.block_size)
    if encoding.name in K_QUANTISERS:
        return K_QUANTISERS[encoding.name](blocks).reshape(-1)
    import gguf  # slow to import

    # As one row: the package works through sixteen rows at a time.
    raw: Bytes = gguf.quantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[encoding.name])
    return raw.reshape(-1)


class _Recoded:
    def __init__(self, original: StoredTensor, encoding: Encoding) -> None:
        self.identity = (original.source.identity, original.offset, encoding)
        self._original = original
        self._encoding = encoding

    def read(self, offset: int, size: int) -> Bytes:
        raw = encode(self._original.values(*self._values_in(offset, size)), self._encoding)
        return raw[offset % self._encoding.block_bytes :][:size]

    def release(self, offset: int, size: int) -> None:
        self._original.release_values(*self._values_in(offset, size))

    def _values_in(self, offset: int, size: int) -> tuple[int, int]:
        values, width = self._encoding.block_size, self._encoding.block_bytes
        return offset // width * values, -(-(offset + size) // width) * values


def recoded(values: StoredTensor | NDArray[Any], wanted: str | Encoding) -> StoredTensor:
    """The same numbers, as nearly as the encoding allows, with any scale multiplied in."""
    original = stored(values)
    encoding = ENCODINGS[wanted] if isinstance(wanted, str) else wanted
    if original.encoding == encoding and original.scale is None:
        return original
    if original.size % encoding.block_size:
        raise ValueError(f"{original.shape} is not whole {encoding.name} blocks")
    return StoredTensor(_Recoded(original, encoding), 0, original.shape, encoding)

"""A model's tensor on its way into another file, checked as it is read."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calotype.arrays import Bytes
from calotype.errors import InputError, OptionName
from calotype.formats.encodings import F32
from calotype.formats.limits import quoted
from calotype.formats.quantise import recoded
from calotype.formats.tensors import Parameter, StoredTensor, pieces

_LARGEST_F16 = 65504  # quantised blocks keep their scales in f16 too


def converted(tensor: Parameter, encoding: str, path: Path, name: str) -> StoredTensor:
    """`path` and `name` are for the message if its numbers do not fit."""
    if isinstance(tensor, StoredTensor) and tensor.encoding.name == encoding and not tensor.scale:
        return tensor
    largest = math.inf if encoding in ("F32", "BF16") else _LARGEST_F16
    source = _Checked(pieces(tensor), largest, f"Tensor {quoted(name)} of {path}")
    return recoded(StoredTensor(source, 0, tensor.shape, F32), encoding)


class _Checked:
    """Tensors end to end as F32, refusing numbers that the new encoding would ruin."""

    def __init__(self, parts: tuple[StoredTensor, ...], largest: float, label: str) -> None:
        self.identity = parts
        self._largest = largest
        self._label = label

    def read(self, offset: int, size: int) -> Bytes:
        spans = self._spans(offset, size)
        values = np.concatenate([piece.values(start, stop) for piece, start, stop in spans])
        peak = np.abs(values).max()
        if not np.isfinite(peak):
            raise InputError(f"{self._label} holds numbers that are not finite. Get another copy.")
        if peak > self._largest:
            raise InputError(
                f"{self._label} holds numbers beyond {self._largest}. Use ",
                OptionName("type"),
                " BF16.",
            )
        return values.view(np.uint8)

    def release(self, offset: int, size: int) -> None:
        for piece, start, stop in self._spans(offset, size):
            piece.release_values(start, stop)

    def _spans(self, offset: int, size: int) -> Iterator[tuple[StoredTensor, int, int]]:
        start, stop = offset // F32.block_bytes, (offset + size) // F32.block_bytes
        for piece in self.identity:
            if start < piece.size and stop > 0:
                yield piece, max(start, 0), min(stop, piece.size)
            start, stop = start - piece.size, stop - piece.size

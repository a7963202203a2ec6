"""A model's tensor on its way into another file, checked as it is read."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.formats import header
from calotype.formats.encodings import F32
from calotype.formats.limits import quoted
from calotype.formats.quantise import recoded
from calotype.formats.rows import int8_codes
from calotype.formats.safetensors import DTYPES
from calotype.formats.tensors import DirectSource, Parameter, StoredTensor, computed, pieces
from calotype.formats.writers import stored
from calotype.system.arrays import Bytes, Floats

_LARGEST_F16 = 65504  # quantised blocks keep their scales in f16 too


def converted(tensor: Parameter, encoding: str, path: Path, name: str) -> StoredTensor:
    """`path` and `name` are for the message if its numbers do not fit."""
    if isinstance(tensor, StoredTensor) and tensor.encoding.name == encoding and not tensor.scale:
        return tensor
    largest = math.inf if encoding in ("F32", "BF16") else _LARGEST_F16
    return recoded(_checked(tensor, largest, path, name), encoding)


def as_int8_convrot(
    tensor: Parameter, group: int, path: Path, name: str
) -> dict[str, StoredTensor]:
    """The three tensors of a matrix in ComfyUI's form, by the last part of their names."""
    codes = _Int8Codes(_checked(tensor, _LARGEST_F16, path, name), group)
    scheme = {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": group}
    if any(piece.full_precision for piece in pieces(tensor)):
        scheme["full_precision_matrix_mult"] = True
    return {
        "weight": StoredTensor(codes, 0, tensor.shape, DTYPES["I8"]),
        "weight_scale": computed(object(), (tensor.shape[0], 1), codes.scales),
        header.MARKER: stored(np.frombuffer(json.dumps(scheme).encode(), np.uint8)),
    }


def _checked(tensor: Parameter, largest: float, path: Path, name: str) -> StoredTensor:
    source = _Checked(pieces(tensor), largest, f"Tensor {quoted(name)} of {path}")
    return StoredTensor(source, 0, tensor.shape, F32)


class _Int8Codes(DirectSource):
    """Notes each row's scale as it makes the row's codes, so that no row is rotated twice."""

    def __init__(self, matrix: StoredTensor, group: int) -> None:
        self.identity, self.file = (matrix.identity, group), None
        self._matrix, self._group = matrix, group
        self._scales = np.zeros(matrix.shape[0], np.float32)

    def read_into(self, offset: int, target: Bytes) -> None:
        width = self._matrix.shape[1]
        first, skipped = divmod(offset, width)
        codes = self._quantise(first, -(-(offset + len(target)) // width))
        target[:] = codes.reshape(-1)[skipped:][: len(target)]

    def scales(self) -> Floats:
        for row in np.flatnonzero(self._scales == 0).tolist():  # none, once the codes are written
            self._quantise(row, row + 1)
        return self._scales

    def _quantise(self, first: int, last: int) -> Bytes:
        rows = self._matrix.rows(first, last)
        codes, scales = int8_codes(rows.array(), self._group)
        rows.release_values(0, rows.size)
        self._scales[first:last] = scales[:, 0]
        return codes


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

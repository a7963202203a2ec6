"""Encodings whose block is a whole row: int8, nvfp4 and their kin.

Files keep such a weight's scales in tensors of their own. Here each row is followed by its own,
so that the weight is one run of bytes which can be cut between any two rows:

    codes | tail: the row's f32 scale, then zeros | 16 f32 levels, if any | group scales, if any

A value is its code times its group's scale and its row's, and is then rotated back.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, Self

import numpy as np

from calotype.formats.encodings import ENCODINGS, Encoding
from calotype.formats.rotation import rotated
from calotype.system.arrays import Bytes, Floats

#: More than the scale needs, so that every row begins on a sector of the GPU's cache.
TAIL_BYTES = 32
CODEBOOK_BYTES = 64

Codes = Literal["I8", "I4", "CODEBOOK4", "F8_E4M3", "F8_E5M2", "NVFP4", "MXFP8"]


class _Kind(NamedTuple):
    title: str
    bits: int
    group: int = 0  # values that share a scale of one byte


_KINDS: dict[Codes, _Kind] = {
    "I8": _Kind("INT8", 8),
    "I4": _Kind("W4A4", 4),
    "CODEBOOK4": _Kind("W4A8", 4, 16),  # level × group scale, rounded, is an int8 code
    "F8_E4M3": _Kind("F8_E4M3_ROWS", 8),
    "F8_E5M2": _Kind("F8_E5M2_ROWS", 8),
    "NVFP4": _Kind("NVFP4", 4, 16),
    "MXFP8": _Kind("MXFP8", 8, 32),
}
_FP4_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_NIBBLE_VALUES = {
    "NVFP4": np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES]),
    "I4": np.roll(np.arange(-8, 8, dtype=np.float32), 8),
}


@dataclass(frozen=True, kw_only=True)
class RowEncoding(Encoding):
    codes: Codes
    high_nibble_first: bool = False
    tail_bytes: int = TAIL_BYTES
    by_rows = True

    @property
    def bits(self) -> int:
        return _KINDS[self.codes].bits

    @property
    def group(self) -> int:
        return _KINDS[self.codes].group

    @property
    def code_bytes(self) -> int:
        return self.block_size * self.bits // 8

    @property
    def extra_bytes(self) -> int:
        """Between a row's codes and its group scales."""
        return self.tail_bytes + CODEBOOK_BYTES * (self.codes == "CODEBOOK4")

    @property
    def for_kernels(self) -> Self:
        return replace(self, block_size=0, block_bytes=0)

    def decode(self, raw: Bytes) -> Floats:
        rows = raw.reshape(-1, self.block_bytes)
        codes, extras = rows[:, : self.code_bytes], rows[:, self.code_bytes :]
        values = self._code_values(codes, extras)
        if self.group:
            scales = extras[:, self.extra_bytes :][:, : self.block_size // self.group]
            factors = self._group_factors(scales)[..., None]
            values = (values.reshape(*scales.shape, self.group) * factors).reshape(values.shape)
        if self.codes == "CODEBOOK4":
            values = np.rint(values).clip(-127, 127)
        values *= _floats(extras[:, :4])
        return rotated(values, self.rotation).reshape(-1)

    def _code_values(self, codes: Bytes, extras: Bytes) -> Floats:
        if self.codes == "I8":
            return codes.view(np.int8).astype(np.float32)
        if self.bits == 8:
            return ENCODINGS["F8_E5M2" if self.codes == "F8_E5M2" else "F8_E4M3"].decode(codes)
        halves = (codes >> 4, codes & 15) if self.high_nibble_first else (codes & 15, codes >> 4)
        nibbles = np.stack(halves, axis=-1).reshape(len(codes), self.block_size)
        if self.codes == "CODEBOOK4":
            levels = _floats(extras[:, self.tail_bytes : self.extra_bytes])
            return np.take_along_axis(levels, nibbles, axis=1)
        return _NIBBLE_VALUES[self.codes][nibbles]

    def _group_factors(self, scales: Bytes) -> Floats:
        if self.codes == "MXFP8":  # an exponent alone
            return np.left_shift(scales, 23, dtype=np.uint32).view(np.float32)
        return ENCODINGS["F8_E4M3"].decode(scales)


@cache
def row_encoding(
    codes: Codes, width: int, *, rotation: int = 0, high_nibble_first: bool = False
) -> RowEncoding:
    title, _, group = _KINDS[codes]
    name = f"{title}_ROT{rotation}" if rotation else title
    encoding = RowEncoding(
        name, width, 0, rotation=rotation, codes=codes, high_nibble_first=high_nibble_first
    )
    scale_bytes = -(-width // group // 16) * 16 if group else 0
    return replace(encoding, block_bytes=encoding.code_bytes + encoding.extra_bytes + scale_bytes)


def int8_codes(matrix: Floats, rotation: int) -> tuple[Bytes, Floats]:
    """Each row rotated and scaled so that its largest value is 127, and a column of the scales."""
    turned = rotated(matrix, rotation)
    scales = np.maximum(np.abs(turned).max(axis=1, keepdims=True) / 127, 1e-30).astype(np.float32)
    return np.rint(turned / scales).astype(np.int8).view(np.uint8), scales


@cache
def computed_rows(width: int) -> RowEncoding:
    """For codes that never leave the device. Rows that begin on a cache line multiply 8% faster."""
    return replace(row_encoding("I8", width), block_bytes=width + 128, tail_bytes=128)


def int8_rows(values: Floats, encoding: RowEncoding) -> Bytes:
    if encoding.codes != "I8":
        raise ValueError(f"{encoding} cannot be written")
    codes, scales = int8_codes(values.reshape(-1, encoding.block_size), encoding.rotation)
    padding = np.zeros((len(codes), encoding.tail_bytes - scales.itemsize), np.uint8)
    return np.hstack([codes, scales.view(np.uint8), padding]).reshape(-1)


def _floats(raw: Bytes) -> Floats:
    return np.ascontiguousarray(raw).view(np.float32)

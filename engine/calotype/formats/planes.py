"""Puts a weight's codes and its scales together into rows, as they are read."""

from dataclasses import dataclass

import numpy as np

from calotype.formats.rows import CODEBOOK_BYTES, TAIL_BYTES, RowEncoding
from calotype.formats.tensors import DirectSource, StoredTensor, computed
from calotype.system.arrays import Bytes

TILE_ROWS, TILE_COLUMNS = 128, 4
#: Kernels decode this many values at a time, and never across the end of a row.
_OCTET = 8


@dataclass(frozen=True)
class Planes:
    """A weight as its file holds it."""

    codes: StoredTensor
    row_scales: StoredTensor | None = None  # one number for each row, or one for all
    group_scales: StoredTensor | None = None  # of one byte each
    tiled: bool = False  # whether those lie in cuBLAS's tiles, and not row after row
    codebook: StoredTensor | None = None


def joined(planes: Planes, encoding: RowEncoding) -> StoredTensor:
    codes = planes.codes
    shape = codes.shape if encoding.bits == 8 else (codes.shape[0], encoding.block_size)
    # It keeps the codes' offset, so that weights are still loaded in the order of the file.
    tensor = StoredTensor(_JoinedRows(planes, encoding), codes.offset, shape, encoding)
    if encoding.block_size % _OCTET:
        return computed(tensor.identity, shape, tensor.array)
    return tensor


class _JoinedRows(DirectSource):
    def __init__(self, planes: Planes, encoding: RowEncoding) -> None:
        tensors = planes.codes, planes.row_scales, planes.group_scales, planes.codebook
        self.identity = tuple(tensor and tensor.identity for tensor in tensors)
        self.file = planes.codes.file
        self._planes, self._encoding = planes, encoding

    def read_into(self, offset: int, target: Bytes) -> None:
        pitch, width = self._encoding.block_bytes, self._encoding.code_bytes
        first, skipped = divmod(offset - self._planes.codes.offset, pitch)
        count = -(-(skipped + len(target)) // pitch)
        codes = self._planes.codes.rows(first, first + count).raw().reshape(count, width)
        extras = self._extras(first, count)
        # The rows at either end may be wanted only in part; those between are written in place.
        head = -skipped % pitch
        start, whole = int(skipped > 0), max(len(target) - head, 0) // pitch
        middle, rest = np.split(target[head:], [whole * pitch])
        rows = middle.reshape(whole, pitch)
        rows[:, :width], rows[:, width:] = codes[start:][:whole], extras[start:][:whole]
        for part, row, begin in ((target[:head], 0, skipped), (rest, -1, 0)):
            if len(part):
                part[:] = np.concatenate([codes[row], extras[row]])[begin:][: len(part)]

    def _extras(self, first: int, count: int) -> Bytes:
        planes, encoding = self._planes, self._encoding
        extras = np.zeros((count, encoding.block_bytes - encoding.code_bytes), np.uint8)
        scales = np.ones(count, np.float32)
        if each := planes.row_scales:
            scales[:] = each.number if each.size == 1 else each.values(first, first + count)
        extras[:, :4] = scales[:, None].view(np.uint8)
        if planes.codebook:
            extras[:, TAIL_BYTES:][:, :CODEBOOK_BYTES] = planes.codebook.array().view(np.uint8)
        if groups := planes.group_scales:
            columns = encoding.block_size // encoding.group
            read = _untiled if planes.tiled else _row_after_row
            extras[:, encoding.extra_bytes :][:, :columns] = read(groups, first, count, columns)
        return extras


def _row_after_row(scales: StoredTensor, first: int, count: int, columns: int) -> Bytes:
    return scales.span()[first * columns :][: count * columns].read().reshape(count, columns)


def _untiled(scales: StoredTensor, first: int, count: int, columns: int) -> Bytes:
    """A tile holds 128 rows of 4 scales, ordered by row mod 32, then row / 32, then column."""
    across = -(-columns // TILE_COLUMNS)
    first_band, skipped = divmod(first, TILE_ROWS)
    bands = -(-(skipped + count) // TILE_ROWS)
    raw = _row_after_row(scales, first_band, bands, across * TILE_ROWS * TILE_COLUMNS)
    tiles = raw.view(np.uint32).reshape(bands, across, 32, TILE_ROWS // 32)  # a word is 4 columns
    rows = np.ascontiguousarray(tiles.transpose(0, 3, 2, 1)).view(np.uint8)
    return rows.reshape(bands * TILE_ROWS, across * TILE_COLUMNS)[skipped:][:count, :columns]

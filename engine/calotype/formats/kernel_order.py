"""Weights put in the order that a kernel wants as they are read, and so not at every step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calotype.formats.tensors import DirectSource, Parameter, StoredTensor
from calotype.system.arrays import Bytes

_TAPS = 9


def stacked(parts: Sequence[Parameter]) -> StoredTensor | None:
    """Equal matrices of one file, one below another. None if they are stored in other ways."""
    stored = [part for part in parts if isinstance(part, StoredTensor)]
    kinds = {(part.file, part.shape, part.encoding, part.full_precision) for part in stored}
    if len(stored) < len(parts) or len(kinds) > 1 or any(part.scale for part in stored):
        return None
    first = stored[0]
    if first.file is None or first.size % first.encoding.block_size:
        return None
    shape = (len(stored) * first.shape[0], *first.shape[1:])
    return replace(first, source=_Stack(stored), shape=shape)


def taps_first(kernel: StoredTensor) -> StoredTensor:
    """A matrix of 16-bit numbers whose rows of [input][tap] become [tap][input]."""
    return replace(kernel, source=_TapsFirst(kernel))


def rows_in_order(matrix: StoredTensor, order: Sequence[int]) -> StoredTensor:
    return replace(matrix, source=_Reordered(matrix, tuple(order)))


# All keep the original's offset, so that weights are still loaded in the order of the file.


class _Stack(DirectSource):
    def __init__(self, parts: list[StoredTensor]) -> None:
        self.identity, self.file = tuple(part.identity for part in parts), parts[0].file
        self._parts = parts

    def read_into(self, offset: int, target: Bytes) -> None:
        skipped = offset - self._parts[0].offset
        for part in self._parts:
            if wanted := part.span()[skipped : skipped + len(target)]:
                wanted.copy_to(target)
            skipped, target = max(skipped - part.nbytes, 0), target[len(wanted) :]


class _Reordered(DirectSource):
    def __init__(self, matrix: StoredTensor, order: tuple[int, ...]) -> None:
        self.identity, self.file = ("reordered", hash(order), matrix.identity), matrix.file
        self._matrix, self._order = matrix, order

    def read_into(self, offset: int, target: Bytes) -> None:
        matrix = self._matrix
        pitch = matrix.nbytes // matrix.shape[0]
        first, skipped = divmod(offset - matrix.offset, pitch)
        wanted = np.array(self._order[first : first + -(-(skipped + len(target)) // pitch)])
        rows = matrix.rows(int(wanted.min()), int(wanted.max()) + 1).raw().reshape(-1, pitch)
        target[:] = rows[wanted - wanted.min()].reshape(-1)[skipped:][: len(target)]


class _TapsFirst(DirectSource):
    def __init__(self, kernel: StoredTensor) -> None:
        self.identity, self.file = ("taps first", kernel.identity), kernel.file
        self._kernel = kernel

    def read_into(self, offset: int, target: Bytes) -> None:
        kernel = self._kernel
        pitch = kernel.nbytes // kernel.shape[0]
        first, skipped = divmod(offset - kernel.offset, pitch)
        count = -(-(skipped + len(target)) // pitch)
        rows = kernel.rows(first, first + count).raw().view(np.uint16).reshape(count, -1, _TAPS)
        turned = np.ascontiguousarray(rows.transpose(0, 2, 1))
        target[:] = turned.reshape(-1).view(np.uint8)[skipped:][: len(target)]

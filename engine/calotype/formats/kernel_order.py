"""Weights put in the order that a kernel wants as they are read, and so not at every step."""

from collections.abc import Callable, Hashable, Sequence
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

    def rows(first: int, count: int) -> Bytes:
        stored = kernel.rows(first, first + count).raw().view(np.uint16).reshape(count, -1, _TAPS)
        return np.ascontiguousarray(stored.transpose(0, 2, 1)).view(np.uint8)

    return replace(kernel, source=_Rearranged("taps first", kernel, rows))


def rows_in_order(matrix: StoredTensor, order: Sequence[int]) -> StoredTensor:
    def rows(first: int, count: int) -> Bytes:
        wanted = np.array(order[first : first + count])
        around = matrix.rows(int(wanted.min()), int(wanted.max()) + 1)
        picked: Bytes = around.raw().reshape(around.shape[0], -1)[wanted - wanted.min()]
        return picked

    return replace(matrix, source=_Rearranged(("reordered", hash(tuple(order))), matrix, rows))


# Both keep the original's offset, so that weights are still loaded in the order of the file.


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


class _Rearranged(DirectSource):
    """`rows` gives that many whole rows, from the first that is wanted."""

    def __init__(self, how: Hashable, matrix: StoredTensor, rows: Callable[[int, int], Bytes]):
        self.identity, self.file = (how, matrix.identity), matrix.file
        self._matrix, self._rows = matrix, rows

    def read_into(self, offset: int, target: Bytes) -> None:
        pitch = self._matrix.nbytes // self._matrix.shape[0]
        first, skipped = divmod(offset - self._matrix.offset, pitch)
        rows = self._rows(first, -(-(skipped + len(target)) // pitch))
        target[:] = rows.reshape(-1)[skipped:][: len(target)]

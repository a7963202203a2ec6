"""Lets values whose lifetimes do not overlap use the same memory."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from calotype.compiler.schedule import LiveRange
from calotype.compiler.steps import round_up

#: Every API can bind a buffer at a multiple of this.
ALIGNMENT = 256


class Place(NamedTuple):
    buffer: int
    offset: int


def padded(nbytes: int) -> int:
    """Kernels read whole words, so a little past the end of a quantised weight."""
    return round_up(nbytes + 32, ALIGNMENT)


def share(stays: list[LiveRange]) -> tuple[dict[LiveRange, Place], list[int]]:
    """Where each stay goes, and the sizes of the buffers.

    The largest go first. Among equals, neither the earliest first nor the longest first is always
    the better order, so both are tried.
    """
    by_start = sorted(stays, key=lambda stay: -stay.value.nbytes)
    by_length = sorted(stays, key=lambda stay: (-stay.value.nbytes, stay.first - stay.last))
    return min(map(_place, (by_start, by_length)), key=lambda placed: sum(placed[1]))


def _place(ordered: list[LiveRange]) -> tuple[dict[LiveRange, Place], list[int]]:
    """Each takes the tightest gap that is free throughout it.

    WebGPU lets no dispatch both read and write one buffer, so a stay keeps out of the buffers of
    its `partners`.
    """
    firsts, lasts = np.array([(stay.first, stay.last) for stay in ordered]).reshape(-1, 2).T
    needs = [padded(stay.value.nbytes) for stay in ordered]
    places: dict[LiveRange, Place] = {}
    sizes: list[int] = []
    for number, (stay, need) in enumerate(zip(ordered, needs, strict=True)):
        taken = defaultdict(list)
        together = (firsts[:number] <= stay.last) & (lasts[:number] >= stay.first)
        for other in np.flatnonzero(together).tolist():
            buffer, offset = places[ordered[other]]
            taken[buffer].append((offset, offset + needs[other]))
        barred = {places[partner].buffer for partner in stay.partners if partner in places}
        gaps = []
        for buffer, size in enumerate(sizes):
            start = 0
            for end, after in () if buffer in barred else (*sorted(taken[buffer]), (size, size)):
                if end - start >= need:
                    gaps.append((end - start, Place(buffer, start)))
                start = max(start, after)
        places[stay] = min(gaps)[1] if gaps else Place(len(sizes), 0)
        if not gaps:
            sizes.append(need)
    return places, sizes

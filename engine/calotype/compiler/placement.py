"""Lets values whose lifetimes do not overlap use the same memory."""

from collections.abc import Sequence
from typing import NamedTuple

from calotype.compiler.schedule import LiveRange
from calotype.compiler.steps import round_up
from calotype.system.tasks import check_cancelled

#: Every API can bind a buffer at a multiple of this.
ALIGNMENT = 256
#: While placing, buffers lie this far apart on one line of addresses.
_STRIDE = 1 << 44
#: Placed ranges are filed by slices of this many instructions, to find those that overlap.
_SLICE = 16
_MOST_TRIED_TWICE = 6000  # ranges

_Span = tuple[int, int]  # of addresses


class Place(NamedTuple):
    buffer: int
    offset: int


def padded(nbytes: int) -> int:
    """Kernels read whole words, so a little past the end of a quantised weight."""
    return round_up(nbytes + 32, ALIGNMENT)


def share(
    ranges: Sequence[LiveRange], body: int = 0, prologue: int = 0
) -> tuple[list[Place], list[int]]:
    """Where each range goes, and the sizes of the buffers.

    The largest go first. Among equals, neither the longest first nor the earliest first is always
    the better order. They differ by a few percent, so both are tried only where that is quick,
    and not where memory is so spare that weights are kept.
    """
    kept = [n for n, live in enumerate(ranges) if live.first < prologue <= live.last]
    numbers = sorted(set(range(len(ranges))).difference(kept))
    needs = [padded(live.value.nbytes) for live in ranges]
    by_start = sorted(numbers, key=lambda n: -ranges[n].value.nbytes)
    by_length = sorted(
        numbers, key=lambda n: (-ranges[n].value.nbytes, ranges[n].first - ranges[n].last)
    )
    orders = [by_length] if kept or len(ranges) > _MOST_TRIED_TWICE else [by_start, by_length]
    tried = (_place(ranges, needs, turns, body) for turns in orders)
    addresses, sizes = min(tried, key=lambda placed: sum(placed[1]))
    _append(ranges, needs, kept, addresses, sizes)
    return [Place(*divmod(address, _STRIDE)) for address in addresses], sizes


def _append(
    ranges: Sequence[LiveRange],
    needs: list[int],
    kept: list[int],
    addresses: list[int],
    sizes: list[int],
) -> None:
    """Kept weights share with nothing, so they fill new buffers, none larger than the largest."""
    first, largest = len(sizes), max(needs, default=0)
    for number in kept:
        barred = {addresses[partner] // _STRIDE for partner in ranges[number].partners}
        last = len(sizes) - 1
        if last < first or last in barred or sizes[last] + needs[number] > largest:
            sizes.append(0)
        addresses[number] = (len(sizes) - 1) * _STRIDE + sizes[-1]
        sizes[-1] += needs[number]


def _place(
    ranges: Sequence[LiveRange], needs: list[int], turns: list[int], body: int
) -> tuple[list[int], list[int]]:
    """Each takes the tightest gap that is free throughout it, or else a new buffer.

    WebGPU lets no dispatch both read and write one buffer, so a range keeps out of the buffers of
    its `partners`.
    """
    slices = range(max((live.last for live in ranges), default=0) // _SLICE + 1)
    starting: list[list[tuple[int, int, _Span]]] = [[] for _ in slices]
    continuing: list[list[tuple[int, int, _Span]]] = [[] for _ in slices]
    addresses = [-1] * len(ranges)
    sizes: list[int] = []
    ends: list[_Span] = []  # from the end of each buffer to the start of the next
    # The same for the body, with the ranges that last through it: a UNet has a hundred of those.
    walls: list[_Span] = []
    for number in turns:
        check_cancelled()
        live, need = ranges[number], needs[number]
        first, last = live.first, live.last
        low, high = first // _SLICE, last // _SLICE + 1
        taken = {
            span
            for filed in (continuing[low], *starting[low:high])
            for begins, finishes, span in filed
            if finishes >= first and begins <= last
        }
        barred = {addresses[partner] // _STRIDE for partner in live.partners}
        address, tightest, free = -1, _STRIDE, 0
        for start, stop in sorted([*taken, *(ends if first < body else walls)]):
            if need <= start - free < tightest and free // _STRIDE not in barred:
                address, tightest = free, start - free
            if stop > free:
                free = stop
        if address < 0:
            address = len(sizes) * _STRIDE
            sizes.append(need)
            ends.append((address + need, address + _STRIDE))
            walls.append(ends[-1])
        addresses[number] = address
        if first < body <= last:
            walls = _merged([*walls, (address, address + need)])
            last, high = body - 1, (body - 1) // _SLICE + 1
        entry = first, last, (address, address + need)
        starting[low].append(entry)
        for filed in continuing[low + 1 : high]:
            filed.append(entry)
    return addresses, sizes


def _merged(spans: list[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, stop in sorted(spans):
        if merged and merged[-1][1] == start:
            start = merged.pop()[0]
        merged.append((start, stop))
    return merged

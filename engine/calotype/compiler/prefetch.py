"""Packs streamed weights in the order of their use, so that they can arrive ahead of it.

Chunks take turns in a few buffers, the pages. While steps read one page, the others fill.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from calotype.compiler.placement import padded
from calotype.compiler.schedule import Order, Schedule
from calotype.compiler.shards import Shard
from calotype.compiler.steps import Step, Value

#: With two, a chunk that is used up at once, as modulation layers are, would stall the next.
PAGES = 3
#: A matmul prefetches from one chunk only. A millisecond of it has time for this much.
_ROOMY_PAGE = 56 << 20
#: A run's first chunks have little work to arrive behind. They grow from this share of a page.
_FIRST_SHARE = 16


@dataclass(eq=False)
class PrefetchChunk:
    page: int
    earliest: int  # the first instruction during which its page is free
    first: int  # the first that reads it
    offsets: dict[Value, int] = field(default_factory=dict)
    nbytes: int = 0

    @cached_property
    def shard(self) -> Shard:
        tensors = tuple((at, value.stored) for value, at in self.offsets.items() if value.stored)
        contents = frozenset((at, stored.identity) for at, stored in tensors)
        return Shard(contents, self.nbytes, False, tensors)


def page_size(order: Order, streamed: Collection[Value], limit: int) -> int:
    """Enough for what any one step reads, and within reason for as much again."""
    most = max(_size(v for v in values if v in streamed) for values in order.reads.values())
    return max(most, min(2 * most, _ROOMY_PAGE, limit))


def pack_chunks(
    schedule: Schedule, order: Order, streamed: Collection[Value], size: int
) -> list[PrefetchChunk]:
    """A weight is sent again if it is read after two more chunks have been begun."""
    chunks: list[PrefetchChunk] = []
    free_from = [0] * PAGES
    recent: list[PrefetchChunk] = []  # the last two
    room = size
    for position, step in enumerate(schedule.instructions):
        if position == schedule.body:  # a run may begin here
            free_from, recent, room = [position] * PAGES, [], size // _FIRST_SHARE
        if not isinstance(step, Step):
            continue
        wanted = [value for value in order.reads[step] if value in streamed]
        missing = _absent(wanted, recent)
        if missing and (not recent or recent[-1].nbytes + _size(missing) > room):
            room = min(2 * room, size) if recent else room
            page = len(chunks) % PAGES
            chunks.append(PrefetchChunk(page, free_from[page], position))
            recent = [*recent[-1:], chunks[-1]]
            missing = _absent(wanted, recent)
        for value in missing:
            recent[-1].offsets[value] = recent[-1].nbytes
            recent[-1].nbytes += padded(value.nbytes)
        for chunk in recent:
            if not chunk.offsets.keys().isdisjoint(wanted):
                free_from[chunk.page] = position + 1
    return chunks


def _absent(values: list[Value], chunks: list[PrefetchChunk]) -> list[Value]:
    return [value for value in values if not any(value in chunk.offsets for chunk in chunks)]


def _size(values: Iterable[Value]) -> int:
    return sum(padded(value.nbytes) for value in values)

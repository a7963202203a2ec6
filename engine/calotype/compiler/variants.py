"""The ways of running one graph. Each part of the work is done when first asked for, and kept."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial

from cachetools import LRUCache

from calotype.compiler.bands import split
from calotype.compiler.eight_bit import Precision
from calotype.compiler.group_norms import with_whole_group_norms
from calotype.compiler.joins import with_joined_steps
from calotype.compiler.layout import MemoryLayout, Target, lay_out
from calotype.compiler.lowering import lower
from calotype.compiler.one_row import with_matvecs
from calotype.compiler.order import order, worth_keeping
from calotype.compiler.prefetch import pack_chunks, page_size
from calotype.compiler.residents import Use, use_of
from calotype.compiler.schedule import Order, Schedule, schedule
from calotype.compiler.shards import Shard, pack
from calotype.compiler.steps import Assemble, Lowered, Matmul, Value
from calotype.graph.tensor import Graph
from calotype.system.tasks import check_cancelled

_BANDS_IN_ROOM = 8
_FEWEST_BANDS = 4  # of the largest value
_MOST_BANDS = 8192  # of all values together
_KEPT_TILINGS, _KEPT_LAYOUTS = 4, 4


class Variants:
    def __init__(self, graph: Graph, target: Target, precision: Precision) -> None:
        self._target = target
        self._limit = target.largest_value
        check_cancelled()
        self._whole = lower(graph, target, precision)
        # The planner's cache is keyed weakly by the graph, so only a copy may be kept.
        self._unstacked = partial(lower, replace(graph), target, precision, stacks=False)
        sizes = [step.output.nbytes for step in self._whole.steps]
        self._largest, self._narrowest_band = max(sizes), sum(sizes) // _MOST_BANDS
        self.least_room = _FEWEST_BANDS * self._narrowest_band
        # Joined steps hold a little more at once, so tiled variants do without.
        self._within_limit = with_joined_steps(self._cut(self._whole, self._limit))
        untiled = order(self._within_limit, hoist=True, scratch_for=target.scratch_for)
        self._reads = untiled.reads
        # Weights are cut alike in every variant.
        self.shards = pack(untiled, target.max_buffer) if target.holds_weights else []
        self.largest_transfer = max([self._largest, *(shard.nbytes for shard in self.shards)])
        self._untiled = Variant(untiled, target, self.shards, None)
        self._tiled: LRUCache[int, Variant] = LRUCache(_KEPT_TILINGS)
        self._orders: LRUCache[int, Order] = LRUCache(_KEPT_TILINGS)  # rooms may share a band

    @cached_property
    def kept_bytes(self) -> int:
        return sum(value.nbytes for value in worth_keeping(self._reads))

    @cached_property
    def with_kept_weights(self) -> "Variant":
        """Untiled, and with the same steps."""
        scratch_for = self._target.scratch_for
        kept = order(self._within_limit, hoist=True, scratch_for=scratch_for, keep=True)
        return Variant(kept, self._target, self.shards, None)

    def within(self, room: int | None) -> "Variant":
        """Tiled to about that much working memory, or with None untiled."""
        if room is None:
            return self._untiled
        if room not in self._tiled:
            band = min(room // _BANDS_IN_ROOM, self._largest // _FEWEST_BANDS)
            band = min(max(band, self._narrowest_band), self._limit)
            if band not in self._orders:
                scratch_for = self._target.scratch_for
                lowered = self._cut(self._for_tiling, band)
                self._orders[band] = order(lowered, hoist=False, scratch_for=scratch_for)
            self._tiled[room] = Variant(self._orders[band], self._target, self.shards, room)
        return self._tiled[room]

    @cached_property
    def _for_tiling(self) -> Lowered:
        """Stacked weights spare a whole activation, but only take room beside its bands."""
        steps = self._whole.steps
        joined = {step.output for step in steps if isinstance(step, Assemble) and step.parts[1:]}
        stacks = (isinstance(s, Matmul) and s.gated and s.weight.value in joined for s in steps)
        return self._unstacked() if any(stacks) else self._whole

    def _cut(self, lowered: Lowered, band: int) -> Lowered:
        return with_matvecs(with_whole_group_norms(split(lowered, limit=self._limit, band=band)))


class Variant:
    """A graph cut into steps in one way.

    It is laid out at most twice: with no weight in working memory, and with all that can stream.
    Every choice of resident weights is derived from one of the two.
    """

    def __init__(self, order: Order, target: Target, shards: list[Shard], room: int | None) -> None:
        self._order, self._target, self._shards, self._room = order, target, shards, room
        self._schedules: dict[bool, Schedule] = {}
        self._layouts: dict[bool, MemoryLayout] = {}
        self._derived: LRUCache[tuple[frozenset[Shard], bool], MemoryLayout] = LRUCache(
            _KEPT_LAYOUTS
        )

    @cached_property
    def _streamable(self) -> dict[Value, Shard]:
        holders = {
            key: shard for shard in self._shards if not shard.small for key in shard.contents
        }
        read = {value for values in self._order.reads.values() for value in values}
        found = ((value, holders.get(value.stored.identity)) for value in read if value.stored)
        return {value: shard for value, shard in found if shard}

    @cached_property
    def use(self) -> Use:
        return use_of(self._order, self._streamable)

    @cached_property
    def page(self) -> int:
        return page_size(self._order, self._streamable, self._target.max_buffer)

    def schedule(self, streaming: bool) -> Schedule:
        if streaming not in self._schedules:
            streamed = self._streamable if streaming else ()
            self._schedules[streaming] = schedule(self._order, streamed=streamed, room=self._room)
        return self._schedules[streaming]

    @cached_property
    def staging(self) -> int:
        """It depends on the steps alone, so any schedule serves."""
        return self._target.control_bytes(self.schedule(next(iter(self._schedules), False)))

    def layout(self, streaming: bool) -> MemoryLayout:
        if streaming not in self._layouts:
            self._layouts[streaming] = lay_out(self.schedule(streaming), self.staging)
        return self._layouts[streaming]

    def keeping(self, resident: Collection[Shard], prefetches: bool) -> MemoryLayout:
        """The other weights arrive in chunks ahead of their use, or each just before it."""
        kept = frozenset(self._shards).intersection(resident)
        if (kept, prefetches) not in self._derived:
            streamed = {value for value, shard in self._streamable.items() if shard not in kept}
            if prefetches:
                chunks = pack_chunks(self.schedule(False), self._order, streamed, self.page)
                layout = self.layout(False).with_chunks(chunks)
            else:
                layout = self.layout(True).without(self._streamable.keys() - streamed)
            self._derived[kept, prefetches] = layout
        return self._derived[kept, prefetches]

"""Fits the graphs of a stage into a budget: what stays resident, what streams, what is tiled.

It reads headers only, and the executor allocates exactly what it lists.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal
from weakref import WeakKeyDictionary

from calotype.compiler.eight_bit import Precision
from calotype.compiler.layout import TRANSFER_BUFFERS, TRANSFER_PIECE, MemoryLayout, Target
from calotype.compiler.placement import ALIGNMENT, padded
from calotype.compiler.prefetch import PAGES
from calotype.compiler.residents import most_useful
from calotype.compiler.shards import Shard
from calotype.compiler.variants import Variant, Variants
from calotype.graph.tensor import Graph

Tiling = Literal["auto", "on", "off"]

#: Working memory that tiling aims for when the user asks for it. More would save little time.
TILED_ROOM = 288 << 20
_LEAST_ROOM = 256 << 10


@dataclass(frozen=True)
class StagePlan:
    layouts: tuple[MemoryLayout, ...]  # one a graph
    shards: tuple[Shard, ...]  # resident throughout the stage
    transfer_piece: int
    tiled: bool

    @property
    def weights(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    @property
    def working(self) -> int:
        return sum(layout.working for layout in self.layouts)

    @property
    def staging(self) -> int:
        transfers = TRANSFER_BUFFERS * self.transfer_piece
        return transfers + sum(layout.staging for layout in self.layouts)

    @property
    def total(self) -> int:
        return self.weights + self.working + self.staging

    @property
    def streamed(self) -> int:
        return max((layout.streamed_per_run for layout in self.layouts), default=0)

    @property
    def eight_bit(self) -> bool:
        """Whether any matmul rounds its operands to 8 bits."""
        return any(layout.eight_bit for layout in self.layouts)

    @property
    def rounds_matmuls(self) -> bool:
        return any(layout.eight_bit or layout.half_sums for layout in self.layouts)

    @property
    def is_exact(self) -> bool:
        return not (self.rounds_matmuls or any(layout.half_scores for layout in self.layouts))

    @property
    def largest_buffer(self) -> int:
        sizes = [size for layout in self.layouts for size in layout.buffers]
        return max(sizes + [shard.nbytes for shard in self.shards], default=0)


class _Supply(Enum):
    """How weights reach the kernels, fastest first."""

    RESIDENT = auto()
    PREFETCH = auto()  # those that do not fit arrive during the matmuls before them
    LOADS = auto()  # or each just before its use, in memory that activations use too


@dataclass(frozen=True)
class _Candidate:
    variants: list[Variant]  # one a graph
    shards: list[Shard]
    supply: _Supply
    transfer_piece: int
    tiled: bool

    def bounds(self) -> Iterator[int]:
        """Lower bounds on its memory, each higher and dearer to find. The last is exact."""
        loads = self.supply is _Supply.LOADS
        fixed = TRANSFER_BUFFERS * self.transfer_piece + sum(s.nbytes for s in self._required)
        yield fixed
        if self.supply is _Supply.PREFETCH:
            fixed += PAGES * sum(variant.page for variant in self.variants)
        yield fixed + self.alive()
        fixed += sum(variant.staging for variant in self.variants)
        yield fixed + self.alive()
        yield fixed + sum(variant.layout(loads).working for variant in self.variants)

    def fits(self, budget: int) -> bool:
        return all(bound <= budget for bound in self.bounds())

    def alive(self) -> int:
        return sum(variant.schedule(self.supply is _Supply.LOADS).peak for variant in self.variants)

    def plan(self, budget: int) -> StagePlan:
        """With as many resident weights as the budget has room for."""
        resident = self._required
        if self.supply is _Supply.RESIDENT:
            layouts = [variant.layout(False) for variant in self.variants]
        else:
            *_, least = self.bounds()
            optional = [shard for shard in self.shards if not shard.small]
            uses = [variant.use for variant in self.variants]
            resident += most_useful(optional, uses, budget - least)
            prefetches = self.supply is _Supply.PREFETCH
            layouts = [variant.keeping(resident, prefetches) for variant in self.variants]
        return StagePlan(tuple(layouts), tuple(resident), self.transfer_piece, self.tiled)

    @property
    def _required(self) -> list[Shard]:
        return [shard for shard in self.shards if shard.small or self.supply is _Supply.RESIDENT]


class Planner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._graphs: WeakKeyDictionary[Graph, dict[Precision, Variants]] = WeakKeyDictionary()

    def plan(
        self,
        graphs: Sequence[Graph],
        budget: int,
        tiling: Tiling = "auto",
        precision: Precision = "exact",
    ) -> StagePlan:
        """The fastest plan within the budget or, if there is none, the smallest one found."""
        limit, leanest = self.target.max_buffer, []
        for candidates in self._candidates(graphs, budget, tiling, precision):
            for candidate in candidates:
                if candidate.fits(budget):
                    plan = candidate.plan(budget)
                    if candidate.supply is not _Supply.PREFETCH or plan.largest_buffer <= limit:
                        return plan
            leanest.append(candidates[-1])
        return min(leanest, key=_Candidate.alive).plan(budget)

    def with_kept_weights(
        self, graphs: Sequence[Graph], budget: int, precision: Precision
    ) -> StagePlan | None:
        """A plan whose runs no longer decode, merge or round any weight, if there is room."""
        known = [self._variants(graph, precision) for graph in graphs]
        kept = sum(each.kept_bytes for each in known)
        resident, *_ = next(self._candidates(graphs, budget, "off", precision))
        if not (self.target.keeps_weights and kept) or next(resident.bounds()) + kept > budget:
            return None
        candidate = replace(resident, variants=[each.with_kept_weights for each in known])
        return candidate.plan(budget) if candidate.fits(budget) else None

    def _candidates(
        self, graphs: Sequence[Graph], budget: int, tiling: Tiling, precision: Precision
    ) -> Iterator[list[_Candidate]]:
        """For each size of working memory, the ways to supply the weights. The best come first."""
        target = self.target
        known = [self._variants(graph, precision) for graph in graphs]
        shards = list(dict.fromkeys(shard for each in known for shard in each.shards))
        piece = min(TRANSFER_PIECE, 1 << max(budget // 128, 4096).bit_length() - 1)
        largest = max((each.largest_transfer for each in known), default=0)
        piece = min(piece, padded(largest), target.max_buffer // ALIGNMENT * ALIGNMENT)
        piece *= target.holds_weights
        least_room = max([_LEAST_ROOM, *(each.least_room for each in known)])
        first, *others = _rooms(budget // max(len(graphs), 1), tiling)
        rooms = [first, *(room for room in others if (room or 0) >= least_room)]
        for room in rooms:
            if room and room != first:
                # Tiling only adds launches, and on a slow GPU their parameters fill the budget.
                spare = budget - sum(each.within(first).staging for each in known)
                if spare < (0 if room == rooms[-1] else room * len(graphs)):
                    continue
            variants = [each.within(room) for each in known]
            supplies = [_Supply.RESIDENT]
            if not all(shard.small for shard in shards):
                supplies += [_Supply.PREFETCH] * (target.prefetches_weights and room is None)
                supplies += [_Supply.LOADS]
            yield [_Candidate(variants, shards, way, piece, room is not None) for way in supplies]

    def _variants(self, graph: Graph, precision: Precision) -> Variants:
        known = self._graphs.setdefault(graph, {})
        if precision not in known:
            known[precision] = Variants(graph, self.target, precision)
        return known[precision]


def _rooms(budget: int, tiling: Tiling) -> Iterator[int | None]:
    """Sizes of working memory to aim for, best first. None leaves a graph untiled."""
    if tiling != "on":
        yield None
    if tiling != "off":
        # Powers of two keep the plan the same while the free memory drifts.
        room = 3 << max(budget // 4, 1).bit_length() - 1
        room = min(room, TILED_ROOM) if tiling == "on" else room
        yield from (room, room // 2, room // 4)

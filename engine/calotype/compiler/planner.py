"""Fits the graphs of a stage into a budget: what stays resident, what streams, what is tiled.

It reads headers only, and the executor allocates exactly what it lists.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from calotype.compiler.layout import TRANSFER_BUFFERS, TRANSFER_PIECE, Layout, Target, lay_out
from calotype.compiler.lowering import Precision, lower
from calotype.compiler.schedule import Load
from calotype.compiler.shards import Shard, pack, weights_of
from calotype.compiler.sharing import ALIGNMENT, padded
from calotype.compiler.splitting import split
from calotype.compiler.steps import Lowered, Matmul
from calotype.formats.encodings import F16, F32
from calotype.graph.tensor import Graph

Tiling = Literal["auto", "on", "off"]

#: Working memory that tiling aims for when the user asks for it. More would save little time.
TILED_ROOM = 288 << 20
_LEAST_ROOM = 256 << 10
_BANDS_IN_ROOM = 8
_FEWEST_BANDS = 4  # of the largest value
_MOST_BANDS = 8192  # of all values together
_REMEMBERED_LAYOUTS = 16


@dataclass(frozen=True)
class StagePlan:
    layouts: tuple[Layout, ...]  # one a graph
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
        """Whether any product rounds its operands to 8 bits."""
        steps = (step for layout in self.layouts for step in layout.schedule.instructions)
        return any(isinstance(s, Matmul) and s.x.value.encoding not in (F16, F32) for s in steps)

    @property
    def largest_buffer(self) -> int:
        sizes = [size for layout in self.layouts for size in layout.buffers]
        return max(sizes + [shard.nbytes for shard in self.shards], default=0)


class _Variants:
    """The ways of running one graph that have been worked out so far."""

    def __init__(self, graph: Graph, target: Target, precision: Precision) -> None:
        self.target = target
        self.limit = target.max_buffer // ALIGNMENT * ALIGNMENT - ALIGNMENT
        self.whole = lower(graph, target, precision)
        self.largest = max(step.output.nbytes for step in self.whole.steps)
        everything = sum(step.output.nbytes for step in self.whole.steps)
        self.narrowest_band = everything // _MOST_BANDS
        self.untiled = split(self.whole, limit=self.limit, band=self.limit)
        self.shards = pack(self.untiled, target.max_buffer) if target.holds_weights else []
        self.largest_transfer = max([self.largest, *(shard.nbytes for shard in self.shards)])
        self._layouts: dict[tuple[int | None, frozenset[Shard]], Layout] = {}

    def layout(self, room: int | None, resident: Iterable[Shard]) -> Layout:
        absent = frozenset(self.shards).difference(resident)
        if (room, absent) not in self._layouts:
            if len(self._layouts) == _REMEMBERED_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
            lowered = self._lowered(room)
            identities = {identity for shard in absent for identity in shard.contents}
            weights = weights_of(lowered).items()
            streamed = {value for value, stored in weights if stored.identity in identities}
            self._layouts[room, absent] = lay_out(lowered, self.target, streamed, room)
        return self._layouts[room, absent]

    def _lowered(self, room: int | None) -> Lowered:
        if room is None:
            return self.untiled
        band = min(room // _BANDS_IN_ROOM, self.largest // _FEWEST_BANDS)
        return split(self.whole, limit=self.limit, band=max(band, self.narrowest_band))


class Planner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._variants: WeakKeyDictionary[Graph, dict[Precision, _Variants]] = WeakKeyDictionary()

    def plan(
        self,
        graphs: Sequence[Graph],
        budget: int,
        tiling: Tiling = "auto",
        precision: Precision = "exact",
    ) -> StagePlan:
        """The fastest plan within the budget or, if there is none, the smallest one found."""
        for graph in graphs:
            if precision not in self._variants.setdefault(graph, {}):
                self._variants[graph][precision] = _Variants(graph, self.target, precision)
        variants = [self._variants[graph][precision] for graph in graphs]
        shards = list(dict.fromkeys(shard for variant in variants for shard in variant.shards))
        piece = min(TRANSFER_PIECE, 1 << max(budget // 64, 4096).bit_length() - 1)
        largest = max((variant.largest_transfer for variant in variants), default=0)
        piece = min(piece, padded(largest), self.target.max_buffer // ALIGNMENT * ALIGNMENT)

        def with_resident(room: int | None, resident: Sequence[Shard]) -> StagePlan:
            layouts = tuple(variant.layout(room, resident) for variant in variants)
            transfer_piece = piece if self.target.holds_weights else 0
            return StagePlan(layouts, tuple(resident), transfer_piece, room is not None)

        least_room = max([_LEAST_ROOM, *(_FEWEST_BANDS * v.narrowest_band for v in variants)])
        tried: list[StagePlan] = []
        for room in _rooms(budget // max(len(graphs), 1), tiling):
            if tried and (room or 0) < least_room:
                break
            plan = with_resident(room, shards)
            if plan.total <= budget:
                return plan
            if plan.working > budget and tried:
                tried.append(plan)
                continue
            resident = [shard for shard in shards if shard.small]
            leanest = with_resident(room, resident)
            if leanest.total > budget:
                tried.append(leanest)
                continue
            always, spare = len(resident), budget - leanest.total
            for shard in _by_use(shards, leanest):
                if shard.nbytes <= spare:
                    resident.append(shard)
                    spare -= shard.nbytes
            # Buffers are shared a little differently once fewer weights pass through them.
            while (plan := with_resident(room, resident)).total > budget and len(resident) > always:
                resident.pop()
            return plan
        return min(tried, key=lambda plan: plan.total)


def _rooms(budget: int, tiling: Tiling) -> Iterator[int | None]:
    """Sizes of working memory to aim for, best first. None leaves a graph untiled."""
    if tiling != "on":
        yield None
    if tiling != "off":
        # Powers of two keep the plan the same while the free memory drifts.
        room = 3 << max(budget // 4, 1).bit_length() - 1
        room = min(room, TILED_ROOM) if tiling == "on" else room
        yield from (room, room // 2, room // 4)


def _by_use(shards: list[Shard], streaming: StagePlan) -> list[Shard]:
    """Shards that could stream, those that would cross on every run first."""
    repeated = {
        instruction.value.stored.identity
        for layout in streaming.layouts
        for instruction in layout.schedule.instructions[layout.schedule.body :]
        if isinstance(instruction, Load) and instruction.value.stored
    }

    def share_repeated(shard: Shard) -> float:
        tensors = (stored for _, stored in shard.tensors if stored.identity in repeated)
        return round(sum(stored.nbytes for stored in tensors) / shard.nbytes, 1)

    return sorted((s for s in shards if not s.small), key=share_repeated, reverse=True)

"""One graph laid out in memory: its instructions, and the place of every value."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from calotype.compiler.placement import ALIGNMENT, Place, share
from calotype.compiler.prefetch import PAGES, PrefetchChunk
from calotype.compiler.schedule import Instruction, LiveRange, Load, Schedule, Store
from calotype.compiler.steps import Attention, DType, Matmul, Step, Value

#: Transfers pass through buffers of this size: two going up, and one coming down.
TRANSFER_PIECE, TRANSFER_BUFFERS = 16 << 20, 3


@dataclass(frozen=True)
class Target:
    """All that planning needs to know about a device."""

    half: bool  # stores activations as f16
    max_buffer: int
    holds_weights: bool  # False where weights are read from the mapped file
    scratch_for: Callable[[Step], Value | None] = lambda step: None
    control_bytes: Callable[[Schedule], int] = lambda schedule: 0
    prefetches_weights: bool = False  # its kernels can copy from pinned RAM while they compute
    keeps_weights: bool = False  # as its kernels read them, where its own memory is spare
    sums_in_half: bool = False  # see Matmul.half_sums
    scores_in_half: bool = False  # see Attention.half_scores
    #: Whether a matmul, in 8 bits or not, can be `Matmul.gated`.
    gates_matmuls: Callable[[bool], bool] = lambda eight_bit: False
    #: Whether a matmul of (rows, columns, depth) is faster in 8 bits.
    eight_bit_pays: Callable[[int, int, int], bool] = lambda rows, columns, depth: False

    @property
    def largest_value(self) -> int:
        """That a buffer has room for, with its padding."""
        return self.max_buffer // ALIGNMENT * ALIGNMENT - ALIGNMENT

    @property
    def dtype(self) -> DType:
        return DType.F16 if self.half else DType.F32


@dataclass(frozen=True, eq=False)
class MemoryLayout:
    schedule: Schedule
    buffers: list[int]  # their sizes; the pages come last
    places: list[Place]  # of the schedule's ranges
    staging: int
    chunks: Sequence[PrefetchChunk] = ()

    @property
    def working(self) -> int:
        return sum(self.buffers)

    @cached_property
    def parking(self) -> tuple[dict[Value, Place], list[int]]:
        """Where on the host each parked value waits, and the sizes of those buffers."""
        ranges: dict[Value, LiveRange] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            if isinstance(instruction, Store) and instruction.result is None:
                ranges[instruction.value] = LiveRange(instruction.value, position, position)
            elif isinstance(instruction, Load) and instruction.value in ranges:
                ranges[instruction.value].last = position
        places, sizes = share(list(ranges.values()))
        return dict(zip(ranges, places, strict=True)), sizes

    @property
    def parked_bytes(self) -> int:
        return sum(self.parking[1])

    @cached_property
    def streamed_per_run(self) -> int:
        values = [i.value for i in self._body if isinstance(i, Load) and i.value.stored]
        for chunk in self.chunks:
            values += chunk.offsets if chunk.first >= self.schedule.body else ()
        return sum(value.nbytes for value in values)

    @cached_property
    def weights_per_run(self) -> int:
        values = {view.value for i in self._body if isinstance(i, Step) for view in i.operands}
        return sum(value.nbytes for value in values if value.stored)

    @property
    def operations_per_run(self) -> float:
        return sum(step.operations for step in self._body if isinstance(step, Step))

    @property
    def _body(self) -> list[Instruction]:
        return self.schedule.instructions[self.schedule.body :]

    @cached_property
    def eight_bit(self) -> bool:
        steps = self.schedule.instructions
        return any(isinstance(step, Matmul) and step.eight_bit for step in steps)

    @cached_property
    def half_sums(self) -> bool:
        steps = self.schedule.instructions
        return any(isinstance(step, Matmul) and step.half_sums for step in steps)

    @cached_property
    def half_scores(self) -> bool:
        steps = self.schedule.instructions
        return any(isinstance(step, Attention) and step.half_scores for step in steps)

    def page_of(self, chunk: PrefetchChunk) -> int:
        """The number of its buffer."""
        return len(self.buffers) - min(len(self.chunks), PAGES) + chunk.page

    def walk(self) -> Iterator[tuple[Instruction, Mapping[Value, Place]]]:
        """Each instruction, with the place of each value at that moment."""
        arrivals: dict[int, dict[Value, Place]] = defaultdict(dict)
        for live, place in zip(self.schedule.ranges, self.places, strict=True):
            arrivals[live.first][live.value] = place
        for chunk in self.chunks:
            for value, offset in chunk.offsets.items():
                arrivals[chunk.first][value] = Place(self.page_of(chunk), offset)
        where: dict[Value, Place] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            where.update(arrivals.get(position, ()))
            yield instruction, where

    def with_chunks(self, chunks: Sequence[PrefetchChunk]) -> "MemoryLayout":
        turns = (chunks[page::PAGES] for page in range(PAGES))
        pages = [max(chunk.nbytes for chunk in turn) for turn in turns if turn]
        return replace(self, buffers=[*self.buffers, *pages], chunks=chunks)

    def without(self, weights: Collection[Value]) -> "MemoryLayout":
        """Those no longer stream. All else keeps its place, so nothing is laid out again."""
        old = self.schedule
        kept = [not (isinstance(i, Load) and i.value in weights) for i in old.instructions]
        moved = [0, *itertools.accumulate(kept)]
        stays = [live.value not in weights for live in old.ranges]
        ranges = [
            LiveRange(live.value, moved[live.first], moved[live.last])
            for live in itertools.compress(old.ranges, stays)
        ]
        instructions = list(itertools.compress(old.instructions, kept))
        schedule = Schedule(instructions, moved[old.body], ranges, old.scratch)
        return replace(self, schedule=schedule, places=list(itertools.compress(self.places, stays)))


def lay_out(schedule: Schedule, staging: int) -> MemoryLayout:
    places, buffers = share(schedule.ranges, schedule.body, schedule.prologue)
    return MemoryLayout(schedule, buffers, places, staging)

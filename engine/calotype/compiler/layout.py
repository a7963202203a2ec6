"""One graph laid out in memory: its instructions, and the place of every value."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from calotype.compiler.schedule import Instruction, LiveRange, Load, Schedule, Store, schedule
from calotype.compiler.sharing import Place, share
from calotype.compiler.steps import DType, Lowered, Step, Value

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
    carries_weights: bool = False  # its kernels can copy from pinned RAM while they compute
    #: Whether a product of (rows, columns, depth) is faster in 8 bits.
    eight_bit_pays: Callable[[int, int, int], bool] = lambda rows, columns, depth: False

    @property
    def dtype(self) -> DType:
        return DType.F16 if self.half else DType.F32


@dataclass(frozen=True, eq=False)
class Layout:
    schedule: Schedule
    buffers: list[int]  # their sizes
    places: Mapping[LiveRange, Place]
    staging: int

    @property
    def working(self) -> int:
        return sum(self.buffers)

    @cached_property
    def parking(self) -> tuple[dict[Value, Place], list[int]]:
        """Where on the host each parked value waits, and the sizes of those buffers."""
        stays: dict[Value, LiveRange] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            if isinstance(instruction, Store) and instruction.result is None:
                stays[instruction.value] = LiveRange(instruction.value, position, position)
            elif isinstance(instruction, Load) and instruction.value in stays:
                stays[instruction.value].last = position
        places, sizes = share(list(stays.values()))
        return {stay.value: place for stay, place in places.items()}, sizes

    @property
    def parked_bytes(self) -> int:
        return sum(self.parking[1])

    @cached_property
    def streamed_per_run(self) -> int:
        body = self.schedule.instructions[self.schedule.body :]
        return sum(i.value.nbytes for i in body if isinstance(i, Load) and i.value.stored)

    @property
    def operations_per_run(self) -> float:
        body = self.schedule.instructions[self.schedule.body :]
        return sum(step.operations for step in body if isinstance(step, Step))

    def walk(self) -> Iterator[tuple[Instruction, Mapping[Value, Place]]]:
        """Each instruction, with the place of each value at that moment."""
        arrivals = defaultdict(list)
        for stay in self.schedule.stays:
            arrivals[stay.first].append(stay)
        where: dict[Value, Place] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            where.update((stay.value, self.places[stay]) for stay in arrivals[position])
            yield instruction, where


def lay_out(
    lowered: Lowered, target: Target, streamed: Collection[Value] = (), room: int | None = None
) -> Layout:
    ordered = schedule(lowered, streamed=streamed, room=room, scratch_for=target.scratch_for)
    places, buffers = share(ordered.stays)
    staging = target.control_bytes(ordered)
    return Layout(ordered, buffers, places, staging)

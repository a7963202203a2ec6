"""One graph laid out in memory: its instructions, and the buffer of every value."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from calotype.graph.schedule import Instruction, Load, Schedule, Stay, Store, schedule
from calotype.graph.steps import Lowered, Step, Value, round_up

#: Every API can bind a buffer at a multiple of this.
ALIGNMENT = 256
#: Transfers pass through buffers of this size: two going up, and one coming down.
TRANSFER_PIECE, TRANSFER_BUFFERS = 16 << 20, 3


def padded(nbytes: int) -> int:
    """Kernels read whole words, so a little past the end of a quantised weight."""
    return round_up(nbytes + 32, ALIGNMENT)


@dataclass(frozen=True)
class Target:
    """All that planning needs to know about a device."""

    half: bool  # stores activations as f16
    max_buffer: int
    holds_weights: bool  # False where weights are read from the mapped file
    scratch_for: Callable[[Step], Value | None] = lambda step: None
    control_bytes: Callable[[Schedule], int] = lambda schedule: 0


@dataclass(frozen=True, eq=False)
class Layout:
    schedule: Schedule
    buffers: list[int]  # their sizes
    buffer_of: Mapping[Stay, int]
    staging: int

    @property
    def working(self) -> int:
        return sum(self.buffers)

    @cached_property
    def parking(self) -> tuple[dict[Value, int], list[int]]:
        """The host buffer of each parked value, and the sizes of those buffers."""
        stays: dict[Value, Stay] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            if isinstance(instruction, Store) and instruction.result is None:
                stays[instruction.value] = Stay(instruction.value, position, position)
            elif isinstance(instruction, Load) and instruction.value in stays:
                stays[instruction.value].last = position
        buffer_of, sizes = share(list(stays.values()))
        return {stay.value: buffer for stay, buffer in buffer_of.items()}, sizes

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

    def walk(self) -> Iterator[tuple[Instruction, Mapping[Value, int]]]:
        """Each instruction, with the buffer that holds each value at that moment."""
        arrivals = defaultdict(list)
        for stay in self.schedule.stays:
            arrivals[stay.first].append(stay)
        where: dict[Value, int] = {}
        for position, instruction in enumerate(self.schedule.instructions):
            where.update((stay.value, self.buffer_of[stay]) for stay in arrivals[position])
            yield instruction, where


def lay_out(
    lowered: Lowered, target: Target, streamed: Collection[Value] = (), room: int | None = None
) -> Layout:
    """Values share whole buffers: WebGPU lets no dispatch both read and write one."""
    ordered = schedule(lowered, streamed=streamed, room=room, scratch_for=target.scratch_for)
    buffer_of, buffers = share(ordered.stays)
    staging = target.control_bytes(ordered)
    return Layout(ordered, buffers, buffer_of, staging)


def share(stays: list[Stay]) -> tuple[dict[Stay, int], list[int]]:
    """Largest first, each stay takes the smallest buffer that is free throughout it."""
    sizes: list[int] = []
    busy: list[int] = []  # one bit an instruction
    buffer_of = {}
    for stay in sorted(stays, key=lambda stay: -stay.value.nbytes):
        wanted = (1 << stay.last + 1) - (1 << stay.first)
        free = next((n for n in reversed(range(len(busy))) if not busy[n] & wanted), len(busy))
        if free == len(busy):
            sizes.append(padded(stay.value.nbytes))
            busy.append(0)
        busy[free] |= wanted
        buffer_of[stay] = free
    return buffer_of, sizes

"""Decides when values cross between the host and the device, and so how long each needs memory."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from calotype.compiler.steps import CachedAttention, Result, Step, Value
from calotype.system.tasks import check_cancelled


@dataclass(eq=False, slots=True)
class Load:
    """Brings a feed, a streamed weight or a parked value to the device."""

    value: Value


@dataclass(eq=False, slots=True)
class Store:
    """Takes a value to the host: as a result, or to park it until it is needed again."""

    value: Value
    result: Result | None = None


Instruction = Step | Load | Store
Reads = dict[Step, list[Value]]


@dataclass(frozen=True, eq=False)
class Order:
    """All of a schedule that is the same whichever weights stream."""

    instructions: list[Instruction]
    body: int  # where the work begins that changes from run to run
    reads: Reads  # each value once
    scratch: dict[Step, Value]
    prologue: int = 0  # where the work on kept weights ends

    @cached_property
    def repeated(self) -> set[Value]:
        """What every run reads."""
        steps = (step for step in self.instructions[self.body :] if isinstance(step, Step))
        return {value for step in steps for value in self.reads[step]}


@dataclass(eq=False, slots=True)
class LiveRange:
    """The instructions, first to last, during which a value needs a buffer."""

    value: Value
    first: int
    last: int
    #: Ranges, by their number, that one step writes while it reads this one, or the reverse.
    partners: list[int] = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False)
class Schedule:
    instructions: list[Instruction]
    body: int  # where the work begins that changes from run to run
    ranges: list[LiveRange]
    scratch: dict[Step, Value]
    prologue: int = 0  # where the work on kept weights ends

    @cached_property
    def peak(self) -> int:
        """The most bytes that are alive at once. No layout takes less."""
        changes = [0] * (len(self.instructions) + 2)
        for live in self.ranges:
            changes[live.first] += live.value.nbytes
            changes[live.last + 1] -= live.value.nbytes
        return max(itertools.accumulate(changes))


def schedule(order: Order, *, streamed: Collection[Value], room: int | None) -> Schedule:
    """With `room`, values are parked on the host so that those alive take no more than that."""
    needs = [_needs(instruction, order, streamed) for instruction in order.instructions]
    uses: dict[Value, list[int]] = defaultdict(list)  # soonest last
    for position in reversed(range(len(needs))):
        for value in needs[position]:
            uses[value].append(position)

    instructions: list[Instruction] = []
    ranges: list[LiveRange] = []
    present: dict[Value, int] = {}  # the number of its range
    next_use: dict[Value, int] = {}  # of those that are present
    parked: set[Value] = set()
    alive = prologue = body = 0
    for position, (instruction, needed) in enumerate(zip(order.instructions, needs, strict=True)):
        check_cancelled()
        if position == order.prologue:
            prologue = len(instructions)
        if position == order.body:
            body = len(instructions)
        absent = [value for value in needed if value not in present]
        for value in absent:
            alive += value.nbytes
        while room is not None and alive > room and next_use:
            furthest = max(next_use, key=next_use.__getitem__)
            if next_use[furthest] == position:
                break
            del next_use[furthest]
            live = ranges[present.pop(furthest)]
            alive -= furthest.nbytes
            if not (furthest.stored or furthest.feed or furthest in parked):
                parked.add(furthest)
                live.last = len(instructions)
                instructions.append(Store(furthest))
        for value in absent:
            present[value] = len(ranges)
            ranges.append(LiveRange(value, len(instructions), len(instructions)))
            if value.stored or value.feed or value in parked:
                instructions.append(Load(value))
        if not isinstance(instruction, Load):
            instructions.append(instruction)
        numbers = [present[value] for value in needed]
        for _ in range(1 + (instruction in order.scratch or _changes_operand(instruction))):
            written = numbers.pop()
            ranges[written].partners += numbers
            for number in numbers:
                ranges[number].partners.append(written)
        for value in needed:
            ranges[present[value]].last = len(instructions) - 1
            later = uses[value]
            later.pop()
            if later:
                next_use[value] = later[-1]
            else:
                del present[value]
                next_use.pop(value, None)
                alive -= value.nbytes
    for live in ranges:
        if live.first < body <= live.last or live.first < prologue <= live.last:
            live.last = len(instructions)  # the next run needs it too
    return Schedule(instructions, body, ranges, order.scratch, prologue)


def _changes_operand(instruction: Instruction) -> bool:
    """Its last one."""
    return isinstance(instruction, CachedAttention)


def _needs(instruction: Instruction, order: Order, streamed: Collection[Value]) -> list[Value]:
    """The values that must be in working memory, those that it writes last."""
    if not isinstance(instruction, Step):
        return [instruction.value]
    reads = order.reads[instruction]
    needed = [value for value in reads if value.stored is None or value in streamed]
    needed.append(instruction.output)
    if instruction in order.scratch:
        needed.append(order.scratch[instruction])
    return needed

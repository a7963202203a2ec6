"""Puts steps in order, and decides when values cross between the host and the device."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from calotype.compiler.steps import Lowered, Result, Step, Value


@dataclass(frozen=True, eq=False)
class Load:
    """Brings a feed, a streamed weight or a parked value to the device."""

    value: Value


@dataclass(frozen=True, eq=False)
class Store:
    """Takes a value to the host: as a result, or to park it until it is needed again."""

    value: Value
    result: Result | None = None


Instruction = Step | Load | Store


@dataclass(eq=False)
class LiveRange:
    """The instructions, first to last, during which a value needs a buffer."""

    value: Value
    first: int
    last: int
    # One of each pair is written while the other is read.
    partners: list["LiveRange"] = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False)
class Schedule:
    instructions: list[Instruction]
    body: int  # where the work begins that changes from run to run
    stays: list[LiveRange]
    scratch: dict[Step, Value]


def schedule(
    lowered: Lowered,
    *,
    streamed: Collection[Value],
    room: int | None,
    scratch_for: Callable[[Step], Value | None],
) -> Schedule:
    """With `room`, values are parked on the host so that those alive take no more than that."""
    order, body = _ordered(lowered, hoist=room is None)
    scratch = {step: value for step in lowered.steps if (value := scratch_for(step))}
    needs = [_needs(instruction, streamed, scratch) for instruction in order]
    uses: dict[Value, list[int]] = defaultdict(list)  # soonest last
    for position in reversed(range(len(order))):
        for value in needs[position]:
            uses[value].append(position)

    instructions: list[Instruction] = []
    stays: list[LiveRange] = []
    present: dict[Value, LiveRange] = {}
    parked: set[Value] = set()
    alive = body_start = 0
    for position, (instruction, needed) in enumerate(zip(order, needs, strict=True)):
        if position == body:
            body_start = len(instructions)
        absent = [value for value in needed if value not in present]
        alive += sum(value.nbytes for value in absent)
        while (
            room is not None and alive > room and (idle := [v for v in present if v not in needed])
        ):
            furthest = max(idle, key=lambda value: uses[value][-1])
            stay = present.pop(furthest)
            alive -= furthest.nbytes
            if not (furthest.stored or furthest.feed or furthest in parked):
                parked.add(furthest)
                stay.last = len(instructions)
                instructions.append(Store(furthest))
        for value in absent:
            present[value] = LiveRange(value, len(instructions), len(instructions))
            stays.append(present[value])
            if value.stored or value.feed or value in parked:
                instructions.append(Load(value))
        if not isinstance(instruction, Load):
            instructions.append(instruction)
        if isinstance(instruction, Step):
            written = [instruction.output, scratch.get(instruction)]
            for value, other in itertools.permutations(needed, 2):
                if value in written or other in written:
                    present[value].partners.append(present[other])
        for value in needed:
            present[value].last = len(instructions) - 1
            uses[value].pop()
            if not uses[value]:
                del present[value]
                alive -= value.nbytes
    for stay in stays:
        if stay.first < body_start <= stay.last:
            stay.last = len(instructions)  # the next run needs it too
    return Schedule(instructions, body_start, stays, scratch)


def _needs(
    instruction: Instruction, streamed: Collection[Value], scratch: dict[Step, Value]
) -> list[Value]:
    """The values that must be in working memory, those that it reads first."""
    if not isinstance(instruction, Step):
        return [instruction.value]
    read = dict.fromkeys(view.value for view in instruction.operands)
    needed = [value for value in read if value.stored is None or value in streamed]
    needed.append(instruction.output)
    return [*needed, scratch[instruction]] if instruction in scratch else needed


def _ordered(lowered: Lowered, *, hoist: bool) -> tuple[list[Instruction], int]:
    """Each value is computed only when needed, so a band passes through many layers at once."""
    makers = {step.output: step for step in lowered.steps}
    ranks = {step.output: rank for rank, step in enumerate(lowered.steps)}
    order: list[Instruction] = []
    done: set[Value] = set()

    def compute(values: Iterable[Value]) -> None:
        pending = list(values)[::-1]
        while pending:
            value = pending[-1]
            step = makers.get(value)
            operands = [view.value for view in step.operands] if step else []
            missing = {v for v in operands if v in makers and v not in done}
            if missing:
                # Weights last: they are decoded just before their use.
                pending += sorted(missing, key=lambda v: (v.from_weights, ranks[v]), reverse=True)
                continue
            pending.pop()
            if step and value not in done:
                done.add(value)
                order.append(step)

    body = 0
    if hoist:
        views = (view for step in lowered.steps for view in step.operands)
        feeds = {view.value: view.value.feed for view in views if view.value.feed}
        order += [Load(value) for value, feed in feeds.items() if feed.fixed]
        compute(_unchanging(lowered))
        body = len(order)
        order += [Load(value) for value, feed in feeds.items() if not feed.fixed]
    for result in lowered.results:
        compute([result.value])
        order.append(Store(result.value, result))
    return order, body


def _unchanging(lowered: Lowered) -> list[Value]:
    """Values that the changing work reads and that depend on fixed inputs alone."""
    steady: set[Value] = set()
    frontier: list[Value] = []
    for step in lowered.steps:
        values = [view.value for view in step.operands]
        if step.output.from_weights:
            continue
        if all(v in steady or v.from_weights or (v.feed and v.feed.fixed) for v in values):
            steady.add(step.output)
        else:
            frontier += [value for value in values if value in steady]
    return frontier

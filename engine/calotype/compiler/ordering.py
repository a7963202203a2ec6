"""Puts steps in order, with the work that need not be repeated at every run first."""

from collections.abc import Callable, Iterable
from operator import attrgetter

from calotype.compiler.hoisting import unchanging, with_weights_apart
from calotype.compiler.schedule import Instruction, Load, Order, Reads, Store
from calotype.compiler.steps import Lowered, Step, Value
from calotype.graph.tensor import FEW_ROWS
from calotype.system.tasks import check_cancelled

_VALUE = attrgetter("value")


def order(lowered: Lowered, *, hoist: bool, scratch_for: Callable[[Step], Value | None]) -> Order:
    """Each value is computed only when needed, so a band passes through many layers at once."""
    reads: Reads = {}
    for step in lowered.steps:
        check_cancelled()
        reads[step] = list(dict.fromkeys(map(_VALUE, step.operands)))
    if hoist:
        reads = with_weights_apart(reads)
    check_cancelled()
    scratch = {step: value for step in reads if (value := scratch_for(step))}
    undone = {step.output: step for step in reads}
    # Weights last: they are decoded just before their use. Modulations too, or those of all blocks
    # would come first, where their weights have no product to arrive behind.
    ranks = {
        value: (value.from_weights, value.rows <= FEW_ROWS, rank)
        for rank, value in enumerate(undone)
    }
    instructions: list[Instruction] = []

    def compute(values: Iterable[Value]) -> None:
        pending = list(values)[::-1]
        while pending:
            step = undone.get(pending[-1])
            if step is None:
                pending.pop()
            elif missing := [value for value in reads[step] if value in undone]:
                pending += sorted(missing, key=ranks.__getitem__, reverse=True)
            else:
                check_cancelled()
                instructions.append(undone.pop(pending.pop()))

    body = 0
    if hoist:
        feeds = {value: value.feed for values in reads.values() for value in values if value.feed}
        instructions += [Load(value) for value, feed in feeds.items() if feed.fixed]
        compute(unchanging(reads))
        body = len(instructions)
        instructions += [Load(value) for value, feed in feeds.items() if not feed.fixed]
    for result in lowered.results:
        compute([result.value])
        instructions.append(Store(result.value, result))
    return Order(instructions, body, reads, scratch)

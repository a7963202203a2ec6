"""Puts steps in order, with the work that depends on fixed inputs alone first, to be done once."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from operator import attrgetter

from calotype.compiler.schedule import Instruction, Load, Order, Reads, Store
from calotype.compiler.steps import Epilogue, Lowered, Step, TwoNorms, Value, View
from calotype.graph.tensor import FEW_ROWS
from calotype.system.tasks import check_cancelled

_VALUE = attrgetter("value")


def unchanging(reads: Reads) -> list[Value]:
    """Those of its results that the changing work reads."""
    steady = _steady(reads)
    changing = (values for step, values in reads.items() if step.output not in steady)
    return [value for values in changing for value in values if value in steady]


def worth_keeping(reads: Reads) -> list[Value]:
    """Values that are computed from weights alone, and that the changing work reads."""
    steady, computed = _steady(reads), {step.output for step in reads if step.output.from_weights}
    changing = (
        values
        for step, values in reads.items()
        if not (step.output in steady or step.output.from_weights)
    )
    return list(dict.fromkeys(v for values in changing for v in values if v in computed))


def with_weights_apart(reads: Reads) -> Reads:
    """Gives the unchanging work its own copy of each weight that the changing work reads too.

    Otherwise that weight, decoded or streamed, would stay in memory from one to the other.
    """
    steady = _steady(reads)
    early: set[Value] = set()  # weights, and values made from them alone
    late: set[Value] = set()
    for step, values in reversed(reads.items()):
        weights = [value for value in values if value.from_weights and not value.feed]
        if step.output in steady or step.output in early:
            early.update(weights)
        if step.output in late or not (step.output in steady or step.output.from_weights):
            late.update(weights)
    twins = {value: value.resized(value.rows) for value in early & late}
    if not twins:
        return reads
    apart: Reads = {}
    for step, values in reads.items():
        is_early = step.output in steady or step.output in early
        if is_early:
            apart[_with_twins(step, twins)] = [twins.get(value, value) for value in values]
        if not is_early or step.output in twins:
            apart[step] = values
    return apart


def _steady(reads: Reads) -> set[Value]:
    steady: set[Value] = set()
    for step, values in reads.items():
        if not step.output.from_weights and all(
            v in steady or v.from_weights or (v.feed and v.feed.fixed) for v in values
        ):
            steady.add(step.output)
    return steady


def _with_twins(step: Step, twins: dict[Value, Value]) -> Step:
    def moved(view: View) -> View:
        return view._replace(value=twins.get(view.value, view.value))

    twin = replace(step, output=twins.get(step.output, step.output))
    for field in fields(step):
        match getattr(step, field.name):
            case View() as view:
                setattr(twin, field.name, moved(view))
            case Epilogue() as epilogue:
                setattr(twin, field.name, epilogue.with_operands(moved))
            case [Step(), *_] as steps:
                setattr(twin, field.name, [_with_twins(each, twins) for each in steps])
            case list() as parts:
                setattr(twin, field.name, [part._replace(view=moved(part.view)) for part in parts])
    return twin


def order(
    lowered: Lowered,
    *,
    hoist: bool,
    scratch_for: Callable[[Step], Value | None],
    keep: bool = False,
) -> Order:
    """Each value is computed only when needed, so a band passes through many layers at once.

    With `keep`, weights are instead decoded, merged and rounded before all else, and stay so.
    """
    reads: Reads = {}
    for step in lowered.steps:
        check_cancelled()
        reads[step] = list(dict.fromkeys(map(_VALUE, step.operands)))
    if hoist and not keep:
        reads = with_weights_apart(reads)
    check_cancelled()
    scratch = {step: value for step in reads if (value := scratch_for(step))}
    scratch |= {step: step.stream for step in reads if isinstance(step, TwoNorms)}
    undone = {step.output: step for step in reads}
    # Weights last: they are decoded just before their use. Modulations too, or those of all blocks
    # would come first, where their weights have no matmul to arrive behind.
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

    prologue = body = 0
    if keep:
        compute(worth_keeping(reads))
        steps = [each for each in instructions if isinstance(each, Step)]
        variables = dict.fromkeys(value for step in steps for value in reads[step] if value.feed)
        instructions[:0] = map(Load, variables)
        prologue = len(instructions)
    if hoist:
        loaded = {each.value for each in instructions if isinstance(each, Load)}
        read = (value for values in reads.values() for value in values if value not in loaded)
        feeds = {value: value.feed for value in read if value.feed}
        instructions += [Load(value) for value, feed in feeds.items() if feed.fixed]
        compute(unchanging(reads))
        body = len(instructions)
        instructions += [Load(value) for value, feed in feeds.items() if not feed.fixed]
    for result in lowered.results:
        compute([result.value])
        instructions.append(Store(result.value, result))
    return Order(instructions, body, reads, scratch, prologue)

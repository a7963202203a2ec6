"""Finds the work that depends on fixed inputs alone, which later runs need not repeat."""

from dataclasses import fields, replace

from calotype.compiler.schedule import Reads
from calotype.compiler.steps import Epilogue, Step, Value, View


def unchanging(reads: Reads) -> list[Value]:
    """Those of its results that the changing work reads."""
    steady = _steady(reads)
    changing = (values for step, values in reads.items() if step.output not in steady)
    return [value for values in changing for value in values if value in steady]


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
            case list() as parts:
                setattr(twin, field.name, [part._replace(view=moved(part.view)) for part in parts])
    return twin

"""Joins steps that have been cut to size, where that spares a GPU a pass through memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from calotype.compiler.steps import (
    Assemble,
    ByProduct,
    DType,
    Epilogue,
    Lowered,
    Norm,
    Rope,
    StackedRopes,
    Step,
    TwoNorms,
    Value,
    needed,
)


def with_joined_steps(lowered: Lowered) -> Lowered:
    if lowered.dtype is DType.F32:
        return lowered
    readers = Counter(view.value for step in lowered.steps for view in step.operands)
    makers: dict[Value, Step] = {}
    unread: dict[Value, Step] = {}  # so far, so that their makers may be put off
    for step in lowered.steps:
        makers[step.output] = unread[step.output] = step
        if isinstance(step, Assemble):
            makers[step.output] = _stacked_ropes(step, makers, readers) or step
        elif isinstance(step, Norm) and (both := _two_norms(unread.get(step.x.value), step)):
            del makers[both.stream]
            makers[both.output] = both
            makers[both.stream] = ByProduct(both.stream, both.output.whole())
        for view in step.operands:
            unread.pop(view.value, None)
    return replace(lowered, steps=needed(list(makers.values()), lowered.results))


def _stacked_ropes(
    step: Assemble, makers: Mapping[Value, Step], readers: Counter[Value]
) -> StackedRopes | None:
    ropes, top = [], 0
    for view, row, _ in step.parts:
        rope = makers.get(view.value)
        is_private = readers[view.value] == 1 and view == view.value.whole()
        if not (isinstance(rope, Rope) and is_private and row == top):
            return None
        ropes.append(rope)
        top += view.rows
    return None if step.rotation else StackedRopes(step.output, ropes)


def _two_norms(first: Step | None, second: Norm) -> TwoNorms | None:
    if not (isinstance(first, Norm) and second.rotation and second.rms_gain):
        return None
    stream, gain, residual = first.output, first.epilogue.gate, first.epilogue.residual
    if not (gain and residual and first.epilogue == Epilogue(gate=gain, residual=residual)):
        return None
    is_rms_of_rows = not first.centre and first.width == gain.columns == stream.columns
    is_sum = stream.dtype is DType.F32 and (gain.rows, residual.rows) == (1, stream.rows)
    if not (is_rms_of_rows and is_sum and second.x == stream.whole() and first.eps == second.eps):
        return None
    gains = gain, second.rms_gain
    return TwoNorms(second.output, stream, first.x, residual, *gains, first.eps, second.rotation)

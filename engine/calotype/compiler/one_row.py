"""Joins the steps of a language model's token into few, since a launch costs as much as its work.

A layer's 12 steps become five: queries, keys and values; attention; its output; the gated layer;
and its output. Whatever does not fit the kernel stays as it was.
"""

from collections import Counter
from dataclasses import replace
from typing import TypeGuard

from calotype.compiler.steps import (
    Assemble,
    CachedAttention,
    DType,
    Epilogue,
    Lowered,
    Matmul,
    Matvec,
    Norm,
    Step,
    Value,
    View,
    needed,
)
from calotype.graph.activations import SILU

_MOST_WEIGHTS, _TALLEST_TILE = 3, 8


def with_matvecs(lowered: Lowered) -> Lowered:
    if lowered.dtype is DType.F32 or not any(isinstance(s, CachedAttention) for s in lowered.steps):
        return lowered
    makers = {step.output: step for step in lowered.steps}
    readers = Counter(view.value for step in lowered.steps for view in step.operands)

    def matmul(view: View, epilogue: Epilogue) -> Matmul | None:
        """What makes the view, if nothing else reads that."""
        step = makers.get(view.value)
        is_private = readers[view.value] == 1 and view == view.value.whole()
        return step if is_private and _fits(step) and step.epilogue == epilogue else None

    def joined(step: Step) -> Step:
        if isinstance(step, Assemble) and not step.rotation and len(step.parts) <= _MOST_WEIGHTS:
            parts = [each for part in step.parts if (each := matmul(part.view, Epilogue()))]
            side_by_side = step.output.rows == 1 and step.output.dtype is DType.F32
            if side_by_side and len(parts) == len(step.parts) and len({p.x for p in parts}) == 1:
                return _normed(Matvec(step.output, parts[0].x, [p.weight for p in parts]), makers)
        if not (isinstance(step, Matmul) and _fits(step)):
            return step
        added, gate = step.epilogue.bias, step.epilogue.gate
        if step.epilogue == Epilogue(added):
            return _normed(Matvec(step.output, step.x, [step.weight], residual=added), makers)
        gates = gate and matmul(gate, Epilogue(first_activation=SILU))
        alike = gates and gates.weight.value.encoding == step.weight.value.encoding
        if gates and alike and gates.x == step.x and step.epilogue == Epilogue(gate=gate):
            both = [step.weight, gates.weight]
            return _normed(Matvec(step.output, step.x, both, gated=True), makers)
        return step

    return replace(lowered, steps=needed(list(map(joined, lowered.steps)), lowered.results))


def _fits(step: Step | None) -> TypeGuard[Matmul]:
    if not (isinstance(step, Matmul) and step.few_rows and step.output.rows == 1):
        return False
    weight, encoding = step.weight, step.weight.value.encoding
    whole_blocks = (
        weight.columns == weight.value.pitch and weight.columns % encoding.block_size == 0
    )
    in_f32 = step.x.value.encoding is step.output.encoding is DType.F32.encoding
    return whole_blocks and in_f32 and not encoding.rotation and weight.rows % _TALLEST_TILE == 0


def _normed(step: Matvec, makers: dict[Value, Step]) -> Matvec:
    norm = makers.get(step.x.value)
    if not (isinstance(norm, Norm) and norm.rms_gain and step.x == norm.output.whole()):
        return step
    is_one_run = norm.width == step.x.columns
    return replace(step, x=norm.x, gain=norm.rms_gain, eps=norm.eps) if is_one_run else step

"""Joins a small group norm's three steps into one, since a launch costs as much as its work."""

from dataclasses import replace

from calotype.compiler.steps import Affine, DType, GroupNorm, Lowered, Map, Moments, Step, needed
from calotype.graph.tensor import OCTET

#: One workgroup reads so many numbers in about the time of the two launches that it saves.
_LARGEST_SLAB = 128 << 10
_WIDEST_SLAB = 32 * OCTET


def with_whole_group_norms(lowered: Lowered) -> Lowered:
    """Those that are large, or cut into bands, stay as they were."""
    if lowered.dtype is DType.F32 or not any(isinstance(s, Affine) for s in lowered.steps):
        return lowered
    makers = {step.output: step for step in lowered.steps}

    def joined(step: Step) -> Step:
        if not (isinstance(step, Map) and (scale := step.epilogue.gate)):
            return step
        affine = makers.get(scale.value)
        if not isinstance(affine, Affine):
            return step
        moments = makers[affine.moments.value]
        if not (isinstance(moments, Moments) and moments.x == step.x and not moments.carry):
            return step
        epilogue = step.epilogue._replace(gate=affine.weight, residual=affine.bias)
        settings = affine.groups, affine.pixels, affine.eps, affine.centre
        norm = GroupNorm(step.output, step.x, *settings, epilogue)
        return norm if _fits(norm) else step

    return replace(lowered, steps=needed(list(map(joined, lowered.steps)), lowered.results))


def _fits(norm: GroupNorm) -> bool:
    """The kernel lets an octet lie in at most two groups."""
    in_octets = norm.x.columns % OCTET == 0 and norm.x.columns >= norm.groups * OCTET
    return in_octets and norm.slab <= min(_WIDEST_SLAB, _LARGEST_SLAB // norm.pixels)

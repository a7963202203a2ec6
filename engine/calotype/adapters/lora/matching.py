"""Finds each of a LoRA's layers in a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from calotype.adapters.lora.adapters import Adapter
from calotype.adapters.lora.dialects import Scope
from calotype.adapters.lora.layers import Layer
from calotype.adapters.lora.targets import Target, targets_of
from calotype.models.base import Part, Role

_ROLES: Mapping[Scope, tuple[Role, ...]] = {
    "denoiser": ("denoiser",),
    "text": ("clip_l", "clip_h", "qwen3", "t5"),
    "second_text": ("clip_g", "t5"),
}
#: Inpainting variants widen this layer alone, and the rest of a LoRA suits them well.
_INPUT_LAYERS = ("input_blocks.0.0.weight", "img_in.weight")


class Base(Protocol):
    """A `Model`, or the `Identity` of a model file."""

    @property
    def family(self) -> str | None: ...

    @property
    def parts(self) -> Mapping[Role, Part]: ...


@dataclass(frozen=True)
class Edit:
    adapter: Adapter
    target: Target


@dataclass
class Match:
    edits: dict[Role, list[Edit]] = field(default_factory=dict)
    unmatched: list[Layer] = field(default_factory=list)
    misfit: str | None = None  # the first layer that the model has in another size


def match_layers(layers: Sequence[Layer], base: Base) -> Match:
    wanted = {role for layer in layers for role in _ROLES[layer.scope]}
    targets = {role: targets_of(part) for role, part in base.parts.items() if role in wanted}
    match = Match()
    taken = set()  # a file may hold one adapter under two names
    for layer in layers:
        placed = 0
        for adapter in layer.adapters:
            key = layer.flat_name, adapter.is_bias
            role = next(
                (role for role in _ROLES[layer.scope] if key in targets.get(role, ())), None
            )
            if role is None or (role, target := targets[role][key], adapter.kind) in taken:
                continue
            if adapter.delta.shape == target.shape:
                match.edits.setdefault(role, []).append(Edit(adapter, target))
                taken.add((role, target, adapter.kind))
                placed += 1
            elif not match.misfit and target.pieces[0].tensor not in _INPUT_LAYERS:
                theirs, ours = ("×".join(map(str, it.shape)) for it in (adapter.delta, target))
                match.misfit = f"its layer {layer.name!r:.120} is {theirs}, the model's {ours}"
        if placed < max(len(layer.adapters), 1):
            match.unmatched.append(layer)
    return match

"""Finds each of a LoRA's layers in a model, and reports how well it fits."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from calotype.adapters.lora.adapters import Adapter, Full
from calotype.adapters.lora.layers import LoraLayer, Scope
from calotype.adapters.lora.targets import LoraTarget, Rows, targets_of
from calotype.models import FAMILIES
from calotype.models.base import Part, Role

#: A layer for a text encoder goes to whichever has its name, but the two CLIPs share their names.
_NOT_FOR: Mapping[Scope, tuple[Role, ...]] = {
    "text": ("denoiser", "vae", "tiny_vae", "clip_g"),
    "second_text": ("denoiser", "vae", "tiny_vae", "clip_l", "clip_h"),
}
#: Inpainting variants widen this layer alone, and the rest of a LoRA suits them well.
_INPUT_LAYERS = ("input_blocks.0.0.weight", "img_in.weight")
_NAMES_SHOWN = 3


class Base(Protocol):
    """A `Model`, or the `Identity` of a model file."""

    @property
    def family(self) -> str | None: ...

    @property
    def parts(self) -> Mapping[Role, Part]: ...


@dataclass(frozen=True)
class WeightEdit:
    adapter: Adapter
    target: LoraTarget


@dataclass
class Match:
    edits: dict[Role, list[WeightEdit]] = field(default_factory=dict)
    unmatched: list[LoraLayer] = field(default_factory=list)
    misfit: str | None = None  # the first layer that the model has in another size


def match_layers(layers: Sequence[LoraLayer], base: Base) -> Match:
    roles = {scope: _roles(scope, base) for scope in {layer.scope for layer in layers}}
    wanted = {role for each in roles.values() for role in each}
    targets = {role: targets_of(base.parts[role]) for role in wanted}
    moved = _moved(layers, base)
    match = Match()
    found: list[tuple[Role, WeightEdit]] = []
    for layer in layers:
        for adapter in layer.adapters:
            key = moved.get(layer.flat_name, layer.flat_name), adapter.is_bias
            role = next((role for role in roles[layer.scope] if key in targets[role]), None)
            if role is None:
                continue
            target = targets[role][key]
            if isinstance(adapter.delta, Full) and adapter.delta.values.shape == target.shape:
                adapter = replace(
                    adapter, delta=replace(adapter.delta, one_row=bool(target.columns))
                )
            if adapter.delta.shape == target.shape:
                found.append((role, WeightEdit(adapter, target)))
            elif not match.misfit and target.pieces[0].tensor not in _INPUT_LAYERS:
                theirs, ours = ("×".join(map(str, it.shape)) for it in (adapter.delta, target))
                match.misfit = f"its layer {layer.name!r:.120} is {theirs}, the model's {ours}"
    placed = _without_repeats(found)
    for role, edit in found:
        if edit.adapter.identity in placed:
            match.edits.setdefault(role, []).append(edit)
    for layer in layers:
        if not layer.adapters or any(each.identity not in placed for each in layer.adapters):
            match.unmatched.append(layer)
    return match


def _roles(scope: Scope, base: Base) -> list[Role]:
    if scope == "denoiser":
        return [role for role in base.parts if role == "denoiser"]
    return [role for role in base.parts if role not in _NOT_FOR[scope]]


def _moved(layers: Sequence[LoraLayer], base: Base) -> Mapping[str, str]:
    if base.family not in FAMILIES or "denoiser" not in base.parts:
        return {}
    names = [layer.flat_name for layer in layers if layer.scope == "denoiser"]
    return FAMILIES[base.family].lora.moved(base.parts["denoiser"], names)


def _without_repeats(found: Sequence[tuple[Role, WeightEdit]]) -> set[Hashable]:
    """The identities of the adapters to apply. A file may hold one under two names, or hold a
    fused `qkv` beside its three parts; like diffusers, this keeps the parts."""
    changed: dict[Hashable, list[Rows]] = defaultdict(list)
    kept = set()
    for role, edit in sorted(found, key=lambda each: each[1].target.shape[0]):
        places = [
            (piece, changed[role, piece.tensor, edit.adapter.kind]) for piece in edit.target.pieces
        ]
        if any(sum(map(piece.overlap, earlier)) < piece.count for piece, earlier in places):
            kept.add(edit.adapter.identity)
            for piece, earlier in places:
                earlier.append(piece)
    return kept


@dataclass(frozen=True, kw_only=True)
class LoraReport:
    name: str
    family: str | None  # None if the file does not show it, or Calotype does not run it
    made_for: str | None  # for people: "FLUX.2 klein 9B", "Qwen-Image"
    kinds: tuple[str, ...]  # commonest first: "LoRA", "LoCon", "LoHa", "LoKr", "DoRA", "full"
    rank: int | None  # the commonest
    layers: int
    layers_matched: int | None  # None without a model to match against
    unmatched: tuple[str, ...]
    trigger_words: tuple[str, ...]
    refusal: str | None  # why it cannot be used, and what to do

    @property
    def summary(self) -> str:
        """Such as "SDXL LoHa, rank 32, 1052 of 1052 layers"."""
        what = " ".join(filter(None, (self.made_for, " + ".join(self.kinds) or "adapter")))
        matched = "" if self.layers_matched is None else f"{self.layers_matched} of "
        layers = f"{matched}{self.layers} layer{'s' * (self.layers != 1)}"
        return ", ".join(filter(None, (what, f"rank {self.rank}" if self.rank else "", layers)))

    @property
    def warning(self) -> str | None:
        """What to tell the user when the LoRA is applied only in part."""
        if self.refusal or not self.unmatched:
            return None
        names = ", ".join(f"{name!r:.120}" for name in self.unmatched[:_NAMES_SHOWN])
        more = len(self.unmatched) - _NAMES_SHOWN
        return (
            f"{self.name}: {self.layers_matched} of {self.layers} layers match this model. "
            f"Left out: {names}{f' and {more} more' if more > 0 else ''}."
        )

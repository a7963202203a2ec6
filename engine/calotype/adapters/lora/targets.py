"""Every name that a LoRA may use for a model's layers, derived from the model's own names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from calotype.adapters.lora.layers import flatten
from calotype.models.base import Part
from calotype.models.loading.registry import lora_aliases
from calotype.models.names import Alias
from calotype.system.arrays import Shape

#: Layers that some programs fuse and we keep apart or cut otherwise: the fused ending, and ours.
_FUSIONS = {
    "to_qkv": ("to_q", "to_k", "to_v"),
    "to_kv": ("to_k", "to_v"),
    "to_added_qkv": ("add_q_proj", "add_k_proj", "add_v_proj"),
    "in_proj": ("q_proj", "k_proj", "v_proj"),
}
#: These tables are read on the host, where no patch reaches.
_LOOK_UPS = re.compile(
    r"(token|position)_embedding|embed_tokens|\.embed\.|^shared\.|relative_attention_bias"
)


@dataclass(frozen=True)
class Rows:
    """Rows of one of the model's matrices, or entries of a vector."""

    tensor: str
    start: int
    count: int

    def overlap(self, other: Rows) -> int:
        end = min(self.start + self.count, other.start + other.count)
        return max(end - max(self.start, other.start), 0)


@dataclass(frozen=True)
class LoraTarget:
    """A tensor as a trainer saw it: where its rows are in the model, first rows first."""

    pieces: tuple[Rows, ...]
    columns: int | None  # None for a vector

    @property
    def shape(self) -> Shape:
        rows = sum(piece.count for piece in self.pieces)
        return (rows,) if self.columns is None else (rows, self.columns)

    def within(self, tensor: str) -> Iterator[tuple[int, Rows]]:
        """The pieces that lie in one tensor, each with its first row as the trainer saw it."""
        first = 0
        for piece in self.pieces:
            if piece.tensor == tensor:
                yield first, piece
            first += piece.count


#: By flat layer name, and whether it is the layer's bias.
Targets = Mapping[tuple[str, bool], LoraTarget]


_known: WeakKeyDictionary[Part, Targets] = WeakKeyDictionary()


def targets_of(part: Part) -> Targets:
    if part not in _known:
        _known[part] = _targets(part)
    return _known[part]


def _targets(part: Part) -> Targets:
    own = {
        name: _whole(name, tensor.shape)
        for name, tensor in part.tensors.items()
        if tensor.shape and not _LOOK_UPS.search(name)
    }
    found = {_key(name): target for name, target in (*_aliases(part, own), *own.items())}
    for (layer, is_bias), _ in list(found.items()):
        for fused, endings in _FUSIONS.items():
            if layer.endswith(endings[0]):
                stem = layer.removesuffix(endings[0])
                members = [found.get((stem + ending, is_bias)) for ending in endings]
                if target := _fused(members):
                    found.setdefault((stem + fused, is_bias), target)
    return found


def _whole(name: str, shape: Shape) -> LoraTarget:
    """As a network hands it to a patch."""
    is_layer = len(shape) == 2 and name.endswith(".weight")  # even with a single output
    if math.prod(shape) == shape[-1] and not is_layer:
        return LoraTarget((Rows(name, 0, shape[-1]),), None)
    return LoraTarget((Rows(name, 0, shape[0]),), math.prod(shape[1:]))


def _key(name: str) -> tuple[str, bool]:
    return flatten(re.sub(r"\.(weight|bias|scale)$", "", name)), name.endswith(".bias")


def _aliases(part: Part, own: Mapping[str, LoraTarget]) -> Iterator[tuple[str, LoraTarget]]:
    for alias in lora_aliases(part):
        if alias.name != alias.target and (whole := own.get(alias.target)):
            is_whole = alias.stop - alias.start == part.tensors[alias.target].shape[0]
            as_it_is = is_whole and not alias.swapped
            yield alias.name, whole if as_it_is else replace(whole, pieces=_pieces(alias))


def _pieces(alias: Alias) -> tuple[Rows, ...]:
    count = alias.stop - alias.start
    if alias.swapped:
        return Rows(alias.target, count // 2, count // 2), Rows(alias.target, 0, count // 2)
    return (Rows(alias.target, alias.start, count),)


def _fused(members: Sequence[LoraTarget | None]) -> LoraTarget | None:
    present = [member for member in members if member]
    if len(present) < len(members) or len({member.columns for member in present}) > 1:
        return None
    return LoraTarget(
        tuple(piece for member in present for piece in member.pieces), present[0].columns
    )

"""Packs a graph's weights into buffers. Graphs over the same weights get the same shards."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from calotype.compiler.sharing import padded
from calotype.compiler.steps import Lowered, Value
from calotype.formats.tensors import StoredTensor

_SHARD_BYTES = 64 << 20
#: Weights below this size are not worth a transfer of their own, so they never stream.
_SMALL_BYTES = 32 << 10
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Shard:
    contents: frozenset[Hashable]  # a frozenset remembers its hash
    nbytes: int = field(compare=False)
    small: bool = field(compare=False)
    tensors: tuple[tuple[int, StoredTensor], ...] = field(compare=False)  # (offset, tensor)


def weights_of(lowered: Lowered) -> dict[Value, StoredTensor]:
    values = (view.value for step in lowered.steps for view in step.operands)
    return {value: value.stored for value in values if value.stored}


def pack(lowered: Lowered, max_buffer: int) -> list[Shard]:
    """Files never share a shard, so a LoRA comes and goes without moving the model."""
    groups: dict[tuple[Hashable, bool], dict[Hashable, StoredTensor]] = defaultdict(dict)
    for stored in weights_of(lowered).values():
        groups[stored.file, stored.nbytes < _SMALL_BYTES][stored.identity] = stored
    shards = []
    for (file, small), group in groups.items():
        tensors = sorted(group.values(), key=lambda stored: stored.offset if file else 0)
        placed: list[tuple[int, StoredTensor]] = []
        end = 0
        for stored in tensors:
            if placed and end + padded(stored.nbytes) > min(_SHARD_BYTES, max_buffer):
                shards.append(_shard(placed, end, small))
                placed, end = [], 0
            placed.append((end, stored))
            end += padded(stored.nbytes)
        shards.append(_shard(placed, end, small))
    return shards


def most_useful(shards: list[Shard], repeated: Counter[Shard], room: int) -> list[Shard]:
    """Those to keep resident, given how many bytes of each would otherwise cross on every run.

    Among equals they are spread evenly over the model, so that the products of resident weights
    give the others time to arrive.
    """
    ranks = {
        shard: (-round(repeated[shard] / shard.nbytes, 1), number * _GOLDEN_RATIO % 1)
        for number, shard in enumerate(shards)
    }
    kept, left = [], []
    for shard in sorted(shards, key=ranks.__getitem__):
        if shard.nbytes <= room:
            kept.append(shard)
            room -= shard.nbytes
        else:
            left.append(shard)
    # Exchanges use up the room that is too small for a whole shard.
    for other in left:
        fitting = (shard for shard in kept if other.nbytes - shard.nbytes <= room)
        least = min(fitting, key=repeated.__getitem__, default=other)
        if repeated[least] < repeated[other]:
            kept[kept.index(least)] = other
            room -= other.nbytes - least.nbytes
    return kept


def _shard(placed: list[tuple[int, StoredTensor]], nbytes: int, small: bool) -> Shard:
    return Shard(frozenset(stored.identity for _, stored in placed), nbytes, small, tuple(placed))

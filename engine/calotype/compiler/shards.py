"""Packs a graph's weights into buffers. Graphs over the same weights get the same shards."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from calotype.compiler.placement import padded
from calotype.compiler.schedule import Order
from calotype.formats.tensors import StoredTensor

_SHARD_BYTES = 64 << 20
#: Weights below this size are not worth a transfer of their own, so they never stream.
_SMALL_BYTES = 32 << 10
#: Weights that only the first run reads get a shard of their own from this size.
_WORTH_PARTING = 4 << 20


@dataclass(frozen=True)
class Shard:
    contents: frozenset[Hashable]  # a frozenset remembers its hash
    nbytes: int = field(compare=False)
    small: bool = field(compare=False)
    tensors: tuple[tuple[int, StoredTensor], ...] = field(compare=False)  # (offset, tensor)


def pack(order: Order, max_buffer: int) -> list[Shard]:
    """Files never share a shard, so a LoRA comes and goes without moving the model."""
    groups: dict[tuple[Hashable, bool], dict[Hashable, StoredTensor]] = defaultdict(dict)
    repeated: set[Hashable] = set()
    for value in dict.fromkeys(value for values in order.reads.values() for value in values):
        if stored := value.stored:
            identity = stored.identity
            groups[stored.file, value.nbytes < _SMALL_BYTES][identity] = stored
            if value in order.repeated:
                repeated.add(identity)
    shards = []
    for (file, small), group in groups.items():
        identities = sorted(group, key=lambda identity: group[identity].offset if file else 0)
        for run in _runs(identities, group, min(_SHARD_BYTES, max_buffer)):
            once = [identity for identity in run if identity not in repeated]
            parts = [run]
            if sum(group[identity].nbytes for identity in once) >= _WORTH_PARTING:
                parts = [once, [identity for identity in run if identity in repeated]]
            shards += [shard_of([group[each] for each in part], small) for part in parts if part]
    return shards


def _runs(
    identities: Iterable[Hashable], tensors: Mapping[Hashable, StoredTensor], limit: int
) -> Iterator[list[Hashable]]:
    run: list[Hashable] = []
    end = 0
    for identity in identities:
        size = padded(tensors[identity].nbytes)
        if run and end + size > limit:
            yield run
            run, end = [], 0
        run.append(identity)
        end += size
    yield run


def shard_of(tensors: Iterable[StoredTensor], small: bool = False) -> Shard:
    placed, end = [], 0
    for tensor in tensors:
        placed.append((end, tensor))
        end += padded(tensor.nbytes)
    return Shard(frozenset(tensor.identity for _, tensor in placed), end, small, tuple(placed))

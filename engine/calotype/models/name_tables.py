"""What other programs, such as diffusers and llama.cpp, call a network's layers.

A table maps each of our layers, with `#` for a block's number, to the layers that hold its rows in
the other dialect, first rows first. Where the endings differ too, it maps whole tensor names.
What both name alike is left out.
"""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from calotype.formats.tensors import Parameter, Stacked, pieces

Table = Mapping[str, tuple[str, ...]]

#: diffusers stores this layer as (scale, shift); BFL as (shift, scale).
SWAPPED = "norm_out.linear"

_BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


@dataclass(frozen=True)
class Alias:
    """The other dialect's tensor `name` holds rows `start:stop` of our tensor `target`."""

    name: str
    target: str
    start: int
    stop: int
    swapped: bool = False  # with its two halves exchanged


def within(ours: str, theirs: str, layers: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Rows of a table below two prefixes. Spaces separate the layers that one of ours joins."""
    return {
        ours + layer: tuple(theirs + name for name in names.split())
        for layer, names in layers.items()
    }


def aliases(table: Table, tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    """Where each of our tensors is found in the table's dialect, be it under the same name."""
    for target, tensor in tensors.items():
        rows = tensor.shape[0] if tensor.shape else 1
        if not (entry := _entry(target, table)):
            yield Alias(target, target, 0, rows)
            continue
        names = [entry.spelt(name) for name in table[entry.key]]
        share = rows // len(names)
        if len(names) > 3:  # square queries, keys and values, then a layer that takes the rest
            share = tensors[f"{target.rpartition('.')[0]}.weight"].shape[-1]
        edges = [index * share for index in range(len(names))] + [rows]
        for name, start, stop in zip(names, edges, edges[1:], strict=False):
            yield Alias(name, target, start, stop, table[entry.key] == (SWAPPED,))


def whole_aliases(tensors: Mapping[str, Parameter], names: Mapping[str, str]) -> Iterator[Alias]:
    """For a dialect that only renames: `names` gives its name for each of ours."""
    for target, name in names.items():
        shape = tensors[target].shape
        yield Alias(name, target, 0, shape[0] if shape else 1)


def canonical(table: Table, tensors: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Tensors in either dialect, under our names. Nothing is read or copied."""
    owners = {name: layer for layer, names in table.items() for name in names}
    tensors = {name: t for name, t in tensors.items() if not is_marker(t)}
    found: dict[str, Parameter] = {}
    for name, tensor in tensors.items():
        if not (entry := _entry(name, owners)):
            found[_scale_restored(name, table)] = tensor
            continue
        ours = owners[entry.key]
        theirs = [entry.spelt(piece) for piece in table[ours]]
        if all(piece in tensors for piece in theirs):
            parts = [part for piece in theirs for part in pieces(tensors[piece])]
            if entry.key == SWAPPED:
                rows = parts[0].shape[0]
                parts = [parts[0].rows(rows // 2, rows), parts[0].rows(0, rows // 2)]
            found[entry.spelt(ours)] = parts[0] if len(parts) == 1 else Stacked(tuple(parts))
    return found


def rows_of(tensor: Parameter, start: int, stop: int) -> Parameter:
    if (start, stop) == (0, tensor.shape[0]):
        return tensor
    found = []
    for piece in pieces(tensor):
        if (first := max(start, 0)) < (last := min(stop, piece.shape[0])):
            found.append(piece.rows(first, last))
        start, stop = start - piece.shape[0], stop - piece.shape[0]
    return found[0] if len(found) == 1 else Stacked(tuple(found))


def is_marker(tensor: Parameter) -> bool:
    return 0 in tensor.shape or all(side == 1 for side in tensor.shape)


@dataclass(frozen=True)
class _Entry:
    """How one tensor's name fits a row of a table."""

    key: str
    number: str
    ending: str

    def spelt(self, pattern: str) -> str:
        return pattern.replace("#", self.number) + self.ending


def _entry(name: str, keys: Container[str]) -> _Entry | None:
    layer, dot, suffix = name.rpartition(".")
    for stem, ending in ((name, ""), (layer, dot + suffix)):
        if stem in keys:
            return _Entry(stem, "", ending)
        if number := _BLOCK_NUMBER.search(stem):
            pattern = f"{stem[: number.start()]}#{stem[number.end() :]}"
            if pattern in keys:
                return _Entry(pattern, number[0], ending)
    return None


def _scale_restored(name: str, table: Table) -> str:
    """Some makers' norms have a `scale`, which recent ComfyUI saves as `weight`."""
    if not name.endswith(".weight"):
        return name
    scale = name.removesuffix("weight") + "scale"
    entry = _entry(scale, table)
    return scale if entry and not entry.ending else name

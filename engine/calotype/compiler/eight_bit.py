"""Chooses the linear layers whose matmuls use 8-bit codes.

Both factors are rotated, which spreads their outliers, and each row is scaled to 127 and rounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from calotype.formats.encodings import Encoding
from calotype.formats.rotation import GROUPS
from calotype.formats.rows import RowEncoding
from calotype.formats.tensors import StoredTensor
from calotype.graph import ops
from calotype.graph.tensor import FEW_ROWS, Graph, Op, Tensor

Precision = Literal["auto", "exact", "fast"]
#: Whether 8 bits are faster on a device for a matmul of these rows, columns and depth.
Pays = Callable[[int, int, int], bool]

#: One workgroup holds a whole row while it finds the row's scale.
_WIDEST_ROW = 24576
#: Weights of this many bits have lost so much more that the rounding adds next to nothing.
_FEW_BITS = 6


class _Layer(NamedTuple):
    """A weight as base + Σ up·down, where only the base is rounded."""

    base: Tensor
    stored: list[StoredTensor]
    loras: list[tuple[Tensor, Tensor]]


def with_eight_bit_matmuls(graph: Graph, precision: Precision, pays: Pays) -> Graph:
    """The same graph, in which the chosen linear ops have a `rotation`."""
    tensors = graph.tensors()
    weights = (tensor.attributes["stored"] for tensor in tensors if tensor.op is Op.WEIGHT)
    if precision == "exact" or not any(_allows(stored, precision) for stored in weights):
        return graph
    chosen: dict[Tensor, tuple[_Layer, int]] = {}
    for tensor in _in_blocks(tensors) if precision == "auto" else _activations(tensors):
        if tensor.op is not Op.LINEAR or tensor.rows <= FEW_ROWS:
            continue
        layer, depth = _layer(tensor.inputs[1]), tensor.inputs[0].channels
        if layer is None or not all(_allows(stored, precision) for stored in layer.stored):
            continue
        if (rotation := _rotation(layer, depth)) and pays(tensor.rows, tensor.channels, depth):
            chosen[tensor] = layer, rotation
    return _rewritten(graph, tensors, chosen) if chosen else graph


def _rewritten(
    graph: Graph, tensors: Sequence[Tensor], chosen: dict[Tensor, tuple[_Layer, int]]
) -> Graph:
    new: dict[Tensor, Tensor] = {}

    def matmul(linear: Tensor, addend: Tensor | None) -> Tensor:
        """The LoRAs and the bias are summed first, and take one place in the epilogue."""
        (layer, rotation), x = chosen[linear], new[linear.inputs[0]]
        for up, down in layer.loras:
            addend = ops.linear(ops.linear(x, down), up, addend)
        rounded = Tensor(Op.LINEAR, linear.shape, (x, layer.base), {"rotation": rotation})
        return rounded if addend is None else rounded + addend

    for tensor in tensors:
        inputs = tuple(new[each] for each in tensor.inputs)
        if tensor in chosen:
            new[tensor] = matmul(tensor, None)
        elif tensor.op is Op.ADD and tensor.inputs[0] in chosen and len(inputs[1].shape) == 1:
            new[tensor] = matmul(tensor.inputs[0], inputs[1])
        elif inputs == tensor.inputs:
            new[tensor] = tensor
        else:
            new[tensor] = Tensor(tensor.op, tensor.shape, inputs, tensor.attributes)
    return replace(graph, outputs={name: new[tensor] for name, tensor in graph.outputs.items()})


def _layer(weight: Tensor) -> _Layer | None:
    """Our own rotation leaves numbers anywhere between two codes, so on average even a faint LoRA
    survives their rounding. A file's rotated numbers lie on codes already, where it would vanish.

    None for such a file's weight if it is changed in another way, such as by a LoKr or a DoRA.
    """
    stored = _stored_in(weight)
    if not stored:
        return None
    if weight.op is Op.WEIGHT or not any(each.encoding.rotation for each in stored):
        return _Layer(weight, stored, [])
    if weight.low_rank:
        base, up, down = weight.low_rank
        inner = _layer(base)
        return inner and inner._replace(loras=[*inner.loras, (up, down)])
    if weight.op is Op.ADD:
        return None
    parts = [part for each in weight.inputs if (part := _layer(each))]
    if len(parts) < len(weight.inputs):
        return None
    if not any(part.loras for part in parts):
        return _Layer(weight, stored, [])
    if weight.op is Op.CONCAT:
        return None
    (whole,), rows = parts, (0, weight.attributes["start"], weight.rows)
    loras = [(up.narrow(*rows), down) for up, down in whole.loras]
    return _Layer(whole.base.narrow(*rows), whole.stored, loras)


def _stored_in(weight: Tensor) -> list[StoredTensor]:
    """The matrices whose rows it takes, perhaps with something added; none for other weights."""
    if weight.op is Op.WEIGHT:
        return [weight.attributes["stored"]]
    if weight.op is Op.ADD:
        return _stored_in(weight.inputs[0])
    if weight.op not in (Op.NARROW, Op.CONCAT) or weight.attributes["axis"] != 0:
        return []
    parts = list(map(_stored_in, weight.inputs))
    return [stored for part in parts for stored in part] if all(parts) else []


def is_int8(encoding: Encoding) -> bool:
    return isinstance(encoding, RowEncoding) and encoding.codes == "I8"


def _allows(stored: StoredTensor, precision: Precision) -> bool:
    coarse = is_int8(stored.encoding) or int(stored.encoding.bits) <= _FEW_BITS
    return not stored.full_precision and (coarse or precision == "fast")


def _rotation(layer: _Layer, depth: int) -> int:
    """The file's own, or else the longest that fits. 0 if there is none."""
    rotations = {stored.encoding.rotation for stored in layer.stored}
    if len(rotations) > 1 or depth > _WIDEST_ROW:
        return 0
    return rotations.pop() or next((group for group in GROUPS if depth % group == 0), 0)


def _activations(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that depend on an input."""
    found: dict[Tensor, None] = {}
    for tensor in tensors:
        if tensor.op is Op.INPUT or any(each in found for each in tensor.inputs):
            found[tensor] = None
    return list(found)


def _in_blocks(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those on a residual branch: between some x and the sum x + f(x).

    That leaves out embedders and last layers, whatever a network calls them. Sets are bits here.
    """
    bits = {tensor: 1 << number for number, tensor in enumerate(_activations(tensors))}
    before, after = dict(bits), dict(bits)
    for tensor in bits:
        for each in tensor.inputs:
            before[tensor] |= before.get(each, 0)
    for tensor in reversed(bits):
        for each in filter(bits.__contains__, tensor.inputs):
            after[each] |= after[tensor]
    inside = 0
    for tensor in bits:
        if tensor.op is Op.ADD and all(each in bits for each in tensor.inputs):
            first, second = sorted(tensor.inputs, key=bits.__getitem__)
            inside |= after[first] & before[second] & ~bits[first]
    return [tensor for tensor, bit in bits.items() if inside & bit]

"""An adapter's change to a weight, as ops that the device runs."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.formats.encodings import F16, F32, Encoding
from calotype.formats.tensors import StoredTensor, computed
from calotype.graph import ops
from calotype.graph.tensor import Tensor, weight
from calotype.lora.adapters import Adapter, Full, Hadamard, Kronecker, Magnitude, Product
from calotype.lora.targets import Rows

_EPSILON = 1e-20  # only keeps an all-zero row finite

#: The first row as the trainer saw it, and where those rows lie in the model's tensor.
Places = Sequence[tuple[int, Rows]]


@dataclass(frozen=True)
class Block:
    """A product, and the rows of a larger matrix that it covers."""

    product: Product
    places: Places


def low_rank(identity: Hashable, blocks: Sequence[Block], shape: Shape) -> Tensor:
    """All blocks in one matrix product: each has its own stretch of the inner dimension."""
    rows, columns = shape
    ends = np.cumsum([block.product.rank for block in blocks]).tolist()
    balances = cache(lambda: [_balance(block.product) for block in blocks])

    def factor(side: int) -> Floats:
        joined = np.zeros((shape[side], ends[-1]), np.float32)
        for block, end, multipliers in zip(blocks, ends, balances(), strict=True):
            values = block.product.factors()[side] * np.float32(multipliers[side])
            own = joined[:, end - block.product.rank : end]
            if side:
                own[:] = values.T
            else:
                _scatter(values, block.places, own)
        return joined

    narrow = all(block.product.up.encoding != F32 for block in blocks)
    encoding = F16 if narrow else F32
    up = _constant((identity, "up"), (rows, ends[-1]), lambda: factor(0), encoding)
    down = _constant((identity, "down"), (columns, ends[-1]), lambda: factor(1), encoding)
    return ops.linear(up, down)


def vector_delta(adapter: Adapter, places: Places, length: int) -> Tensor:
    delta = adapter.delta
    assert isinstance(delta, Full)  # no other kind has a vector's shape

    def values() -> Floats:
        scaled = delta.values.array().reshape(-1) * np.float32(delta.scale.value())
        return _scatter(scaled, places, np.zeros(length, np.float32))

    return _constant((adapter.identity, tuple(places), length), (length,), values)


def matrix_delta(adapter: Adapter, base: Callable[[], Tensor]) -> Tensor:
    """In the trainer's shape, at strength 1. Only DoRA depends on the `base` weight."""
    identity = adapter.identity
    match adapter.delta:
        case Product() as product:
            delta = _matrix(identity, product)
        case Hadamard(left, right):
            delta = _matrix((identity, "left"), left) * _matrix((identity, "right"), right)
        case Kronecker(left, right, scale):
            shape = left.shape[0], math.prod(left.shape[1:])
            small = _constant((identity, "left"), shape, lambda: left.array() * scale.value())
            delta = ops.kron(small, _matrix((identity, "right"), right))
        case Full(values):
            delta = weight(values)
    if adapter.magnitude is None:
        return delta
    original = base()
    return _rescaled(identity, original + delta, adapter.magnitude) - original


def _matrix(identity: Hashable, matrix: Product | StoredTensor) -> Tensor:
    if isinstance(matrix, StoredTensor):
        return weight(matrix)
    whole = Block(matrix, [(0, Rows("", 0, matrix.shape[0]))])
    return low_rank(identity, [whole], matrix.shape)


def _rescaled(identity: Hashable, direction: Tensor, magnitude: Magnitude) -> Tensor:
    """The norm ops divide by a root mean square, which is the length over √count."""
    rows, columns = direction.shape
    groups = magnitude.values.size
    root = math.sqrt(rows * columns / groups)

    def lengths() -> Floats:
        return magnitude.values.array().reshape(-1) / np.float32(root)

    if magnitude.of_rows:
        column = _constant((identity, "lengths"), (rows, 1), lengths)
        return ops.rms_norm(direction, _EPSILON) * column
    row = _constant((identity, "lengths"), (columns,), lambda: lengths().repeat(columns // groups))
    normed = ops.group_norm(
        direction.reshape(1, rows, columns), groups, _EPSILON, row, centre=False
    )
    return normed.reshape(rows, columns)


def _balance(product: Product) -> tuple[float, float]:
    """Multipliers that fold in the scale and bring both factors to one magnitude.

    Trained `up` values can be too small for f16. A power of two moves them without rounding.
    """
    scale = product.scale.value()
    up, down = (float(np.abs(factor).max()) for factor in product.factors())
    ratio = down / abs(up * scale) if up * scale else 0
    shift = 2.0 ** round(math.log2(ratio) / 2) if 0 < ratio < math.inf else 1.0
    return scale * shift, 1 / shift


def _scatter(values: Floats, places: Iterable[tuple[int, Rows]], into: Floats) -> Floats:
    for first, piece in places:
        into[piece.start : piece.start + piece.count] = values[first : first + piece.count]
    return into


def _constant(
    identity: Hashable, shape: Shape, compute: Callable[[], Floats], encoding: Encoding = F32
) -> Tensor:
    return weight(computed(identity, shape, lambda: compute().astype(encoding.dtype), encoding))

"""An adapter's change to a weight, as ops that the device runs."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate, pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np

from calotype.adapters.lora.adapters import Adapter, Full, Hadamard, Kronecker, Magnitude, Product
from calotype.adapters.lora.targets import Rows
from calotype.formats.encodings import F16, F32, Encoding
from calotype.formats.tensors import StoredTensor, computed
from calotype.graph import ops
from calotype.graph.tensor import Tensor, weight
from calotype.system.arrays import Floats, Shape

_EPSILON = 1e-20  # only keeps an all-zero row finite

#: The first row as the trainer saw it, and where those rows lie in the model's tensor.
Places = tuple[tuple[int, Rows], ...]


class Block(NamedTuple):
    """A product, and the rows of a larger matrix that it covers."""

    identity: Hashable
    product: Product
    places: Places

    @property
    def is_f32(self) -> bool:
        return self.product.up.encoding is F32


def factors(blocks: Sequence[Block], shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Up, down, and down transposed. Each block has its own stretch of the inner dimension."""
    rows, columns = shape
    edges = [0, *accumulate(block.product.rank for block in blocks)]
    encoding = F32 if any(block.is_f32 for block in blocks) else F16
    # A frozenset remembers its hash.
    identity = frozenset((n, block.identity, block.places) for n, block in enumerate(blocks)), shape
    joined = _Joined(blocks, edges, shape, encoding)
    up = _constant((identity, "up"), (rows, edges[-1]), joined.up, encoding)
    down = _constant((identity, "down"), (edges[-1], columns), joined.down, encoding)
    turned = _constant((identity, "turned"), (columns, edges[-1]), joined.turned, encoding)
    return up, down, turned


class _Joined:
    """Each factor depends on the other, so they are read together and one waits to be asked for.

    OpenCV converts and transposes f16 several times as fast as numpy.
    """

    def __init__(
        self, blocks: Sequence[Block], edges: Sequence[int], shape: Shape, encoding: Encoding
    ) -> None:
        self._blocks, self._edges, self._shape, self._encoding = blocks, edges, shape, encoding
        self._waiting: dict[str, Floats] = {}
        self._lock = Lock()

    def up(self) -> Floats:
        return self._take("up")

    def down(self) -> Floats:
        return self._take("down")

    def turned(self) -> Floats:
        import cv2

        return np.asarray(cv2.transpose(self.down()))

    def _take(self, name: str) -> Floats:
        with self._lock:
            if name not in self._waiting:
                self._waiting = self._read()
            return self._waiting.pop(name)

    def _read(self) -> dict[str, Floats]:
        import cv2

        (rows, columns), dtype = self._shape, self._encoding.dtype
        ups = np.zeros((rows, self._edges[-1]), dtype)
        downs = np.empty((self._edges[-1], columns), dtype)
        depth = cv2.CV_16F if self._encoding is F16 else cv2.CV_32F

        def scaled(matrix: Floats, factor: float) -> Floats:
            return np.asarray(cv2.addWeighted(matrix, factor, matrix, 0, 0, dtype=depth))

        for (_, product, places), stretch in zip(self._blocks, pairwise(self._edges), strict=True):
            (up, down), scale = product.matrices(), product.scale.value()
            shift = _shift(_largest(up) * abs(scale), _largest(down))
            _scatter(scaled(up, scale * shift), places, ups[:, slice(*stretch)])
            downs[slice(*stretch)] = scaled(down, 1 / shift)
        return {"up": ups, "down": downs}


def vector_delta(adapter: Adapter, places: Places, length: int) -> Tensor:
    delta = adapter.delta
    assert isinstance(delta, Full)  # no other kind has a vector's shape

    def values() -> Floats:
        scaled = delta.values.array().reshape(-1) * np.float32(delta.scale.value())
        return _scatter(scaled, places, np.zeros(length, np.float32))

    return _constant((adapter.identity, places, length), (length,), values)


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
    whole = Block(identity, matrix, ((0, Rows("", 0, matrix.shape[0])),))
    up, _, turned = factors([whole], matrix.shape)
    return ops.linear(up, turned)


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


def _largest(values: Floats) -> float:
    """Without their signs, floats are ordered as their bits are, and those compare faster."""
    bits = values.view(f"u{values.itemsize}")
    return float((bits & np.iinfo(f"i{values.itemsize}").max).max().view(values.dtype))


def _shift(up: float, down: float) -> float:
    """The power of two that, moved from `down` to the scaled `up`, brings both to one magnitude.

    It is given their largest values. Trained `up` values can be too small for f16.
    """
    ratio = down / up if up else 0
    return 2.0 ** round(math.log2(ratio) / 2) if 0 < ratio < math.inf else 1.0


def _scatter(values: Floats, places: Iterable[tuple[int, Rows]], into: Floats) -> Floats:
    for first, piece in places:
        into[piece.start : piece.start + piece.count] = values[first : first + piece.count]
    return into


def _constant(
    identity: Hashable, shape: Shape, compute: Callable[[], Floats], encoding: Encoding = F32
) -> Tensor:
    return weight(
        computed(identity, shape, lambda: np.asarray(compute(), encoding.dtype), encoding)
    )

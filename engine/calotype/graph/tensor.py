"""Symbolic tensors. Calling a network on them records a graph and computes nothing.

Channels come last: images are [batch, height, width, channels] and token sequences
[batch, tokens, channels]. Weights are [outputs, inputs] matrices or [channels] vectors.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from calotype.formats.tensors import Parameter, Stacked, StoredTensor, computed
from calotype.graph.activations import Activation
from calotype.system.arrays import Floats, Shape
from calotype.system.tasks import check_cancelled

#: Kernels move this many channels at a time, so channels are cut and joined at its multiples.
OCTET = 8
#: A matmul with so few rows is bound by reading its weight.
FEW_ROWS = 4

_serials = itertools.count()


class Op(StrEnum):
    INPUT = auto()
    VARIABLE = auto()
    WEIGHT = auto()
    RESHAPE = auto()
    NARROW = auto()
    CONCAT = auto()
    ADD = auto()
    MULTIPLY = auto()
    ACTIVATE = auto()
    LINEAR = auto()
    CONV = auto()
    NORM = auto()
    GROUP_NORM = auto()
    ATTENTION = auto()
    CACHED_ATTENTION = auto()
    ROPE = auto()
    KRON = auto()
    DEPTHWISE = auto()
    POOL = auto()
    SAMPLE = auto()


class Attributes(TypedDict, total=False):
    """What an op is told besides its inputs. The function that makes the op explains them."""

    name: str
    fixed: bool
    array: Floats
    stored: StoredTensor
    axis: int
    start: int
    stream: bool
    function: Activation
    stride: int
    padding: int
    upsample_to: tuple[int, int] | None
    wrap: bool
    rotation: int  # of a linear op that is computed from 8-bit codes
    eps: float
    width: int
    centre: bool
    groups: int
    scale: float
    causal: bool
    biases: tuple[str, ...]
    interleaved: bool
    side: int
    border: bool
    whole: bool
    moves: tuple[str, ...]


class LowRank(NamedTuple):
    """A computed weight as base + up·down, so that a matmul can do without computing it."""

    base: Tensor
    up: Tensor  # [outputs, rank]
    down: Tensor  # [rank, inputs]


def _next_serial() -> int:
    check_cancelled()
    return next(_serials)


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    op: Op
    shape: Shape
    inputs: tuple[Tensor, ...] = ()
    attributes: Attributes = field(default_factory=lambda: Attributes())
    low_rank: LowRank | None = None
    serial: int = field(default_factory=_next_serial)
    rows: int = field(init=False)
    channels: int = field(init=False)

    def __post_init__(self) -> None:
        self.rows, self.channels = math.prod(self.shape[:-1]), self.shape[-1]

    def __repr__(self) -> str:
        return f"<{self.op} {list(self.shape)}>"

    def __add__(self, other: Tensor | float) -> Tensor:
        return _combine(Op.ADD, self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return _combine(Op.MULTIPLY, self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self + other * -1.0

    __radd__ = __add__
    __rmul__ = __mul__

    def reshape(self, *shape: int) -> Tensor:
        """Regroup the leading dimensions. Free; the channels stay as they are."""
        fits = shape[-1] == self.channels and math.prod(shape[:-1]) == self.rows
        require(fits, "cannot view {} as {}", self, shape)
        return Tensor(Op.RESHAPE, shape, (self,))

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        """`length` entries of one axis, from `start`."""
        axis %= len(self.shape)
        require(0 <= start < start + length <= self.shape[axis], "{} has no such range", self)
        if length == self.shape[axis]:
            return self
        if self.op is Op.CONCAT and self.attributes["axis"] == axis:
            return concat(_overlapping(self.inputs, axis, start, length), axis)
        if axis == len(self.shape) - 1:
            require(start % OCTET == length % OCTET == 0, f"channels are cut at {OCTET}s")
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return Tensor(Op.NARROW, shape, (self,), {"axis": axis, "start": start})

    def split(self, sizes: int | Sequence[int], axis: int = -1) -> list[Tensor]:
        """That many equal parts, or parts of the given sizes."""
        lengths = [self.shape[axis] // sizes] * sizes if isinstance(sizes, int) else sizes
        require(sum(lengths) == self.shape[axis], "cannot split {} into {}", self, sizes)
        starts = itertools.accumulate(lengths, initial=0)
        return [self.narrow(axis, *part) for part in zip(starts, lengths, strict=False)]


class ShapeError(ValueError):
    """The sizes of an op's operands do not agree."""


def require(condition: bool, problem: str, *values: object) -> None:
    """`values` fill the problem's braces. Spelling them at every op would slow tracing."""
    if not condition:
        raise ShapeError(problem.format(*values) if values else problem)


def placeholder(name: str, shape: Shape, *, fixed: bool = False) -> Tensor:
    """An input of the graph.

    Work that depends on `fixed` inputs alone is repeated only when another array is given.
    """
    return Tensor(Op.INPUT, shape, attributes={"name": name, "fixed": fixed})


def variable(array: Floats) -> Tensor:
    """An array that is read afresh at every run: change it in place and nothing is re-planned."""
    return Tensor(Op.VARIABLE, array.shape, attributes={"array": array})


def weight(parameter: Parameter) -> Tensor:
    """A stored vector, or a matrix with all but the outermost dimension flattened."""
    if isinstance(parameter, Stacked):
        return concat([weight(part) for part in parameter.parts], axis=0)
    first, *rest = parameter.shape
    shape = (first, math.prod(rest)) if rest else (first,)
    return Tensor(Op.WEIGHT, shape, attributes={"stored": parameter.reshaped(shape)})


def table(values: NDArray[Any]) -> Tensor:
    """A matrix of constants that kernels read in f32. Its rows are padded to whole octets."""
    matrix = np.ascontiguousarray(values, np.float32)
    rows, columns = matrix.shape
    shape = rows, columns + -columns % OCTET
    identity = "table", matrix.shape, hashlib.sha256(matrix.data).digest()
    return weight(
        computed(identity, shape, lambda: np.pad(matrix, [(0, 0), (0, -columns % OCTET)]))
    )


def filled(value: float, channels: int) -> Tensor:
    return _constant(value, (channels,))


def _constant(value: float, shape: Shape) -> Tensor:
    return weight(computed(("filled", value, shape), shape, lambda: np.full(shape, value, "f4")))


def concat(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    first = parts[0].shape
    axis %= len(first)
    if len(parts) == 1:
        return parts[0]
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    require(len(others) == 1, "cannot join {} on axis {}", parts, axis)
    if axis == len(first) - 1:
        require(not any(p.channels % OCTET for p in parts), f"channels are joined at {OCTET}s")
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
    return Tensor(Op.CONCAT, shape, tuple(parts), {"axis": axis})


def _overlapping(parts: Sequence[Tensor], axis: int, start: int, length: int) -> list[Tensor]:
    found = []
    for part in parts:
        first, last = max(start, 0), min(start + length, part.shape[axis])
        if first < last:
            found.append(part.narrow(axis, first, last - first))
        start -= part.shape[axis]
    return found


def _combine(op: Op, left: Tensor, right: Tensor | float) -> Tensor:
    """One side may be a number, one row, one row per batch item, or one column of a matrix."""
    if not isinstance(right, Tensor):
        right = filled(right, left.channels)
    if (right.rows, right.channels) > (left.rows, left.channels):
        left, right = right, left
    if right.channels == 1 < left.channels and right.rows == left.rows:
        right = Tensor(Op.LINEAR, left.shape, (right, _constant(1.0, (left.channels, 1))))
    fits = right.channels == left.channels and right.rows in (1, left.shape[0], left.rows)
    require(fits, "cannot {} {} and {}", op, left, right)
    return Tensor(op, left.shape, (left, right))


@dataclass(frozen=True, eq=False)
class Graph:
    """Everything needed to compute `outputs`. Keep it: plans and kernels are cached by graph."""

    name: str
    outputs: Mapping[str, Tensor]

    def tensors(self) -> Sequence[Tensor]:
        """Every tensor that the outputs depend on, in the order the network made them."""
        return self._tensors

    @cached_property
    def _tensors(self) -> Sequence[Tensor]:
        found = set(self.outputs.values())
        pending = list(found)
        while pending:
            for tensor in pending.pop().inputs:
                if tensor not in found:
                    found.add(tensor)
                    pending.append(tensor)
        return sorted(found, key=attrgetter("serial"))

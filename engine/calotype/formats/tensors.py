"""A tensor that knows where its bytes are and reads them only when asked."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from calotype.formats.encodings import F32, Encoding
from calotype.system.arrays import Bytes, Floats, Shape


class Source(Protocol):
    """Bytes that never change, usually a file's. Several threads may read at once."""

    @property
    def identity(self) -> Hashable:
        """Equal for equal contents, so that weights already on the device are found again."""

    def read(self, offset: int, size: int) -> Bytes: ...

    def release(self, offset: int, size: int) -> None:
        """Say that these bytes need not stay in RAM."""


class DirectSource(ABC):
    """A source that keeps nothing, and puts its bytes straight where they are wanted."""

    identity: Hashable
    file: Hashable | None  # the identity of the file that the bytes come from

    @abstractmethod
    def read_into(self, offset: int, target: Bytes) -> None: ...

    def read(self, offset: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.read_into(offset, data)
        return data

    def release(self, offset: int, size: int) -> None:
        return


@dataclass(frozen=True)
class Span:
    """Bytes that have not been read yet. It is sliced like an array."""

    source: Source
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> Span:
        start, stop, _ = part.indices(self.size)
        return Span(self.source, self.offset + start, max(stop - start, 0))

    def read(self) -> Bytes:
        return self.source.read(self.offset, self.size)

    def copy_to(self, target: Bytes) -> None:
        """Into the start of `target`."""
        if isinstance(self.source, DirectSource):
            self.source.read_into(self.offset, target[: self.size])
        else:
            target[: self.size] = self.read()


@dataclass(frozen=True)
class StoredTensor:
    source: Source
    offset: int
    shape: Shape  # outermost first, as in PyTorch
    encoding: Encoding
    scale: StoredTensor | None = None  # one number that multiplies every value (scaled fp8)
    full_precision: bool = False  # its file asks that what it multiplies is not quantised
    size: int = field(init=False, compare=False)
    nbytes: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        size = math.prod(self.shape)
        vars(self).update(size=size, nbytes=self.encoding.nbytes(size))

    @property
    def identity(self) -> Hashable:
        """Equal for equal bytes."""
        return self.source.identity, self.offset, self.nbytes

    @property
    def file(self) -> Hashable | None:
        """The identity of the file that holds it; None if it is computed."""
        if isinstance(self.source, DirectSource):
            return self.source.file
        return None if isinstance(self.source, _ComputedSource) else self.source.identity

    def span(self) -> Span:
        return Span(self.source, self.offset, self.nbytes)

    def raw(self) -> Bytes:
        return self.span().read()

    def factor(self) -> float:
        return 1.0 if self.scale is None else self.scale.number

    @cached_property
    def number(self) -> float:
        """Its only value, which is read once."""
        return self.array().item()

    def array(self) -> Floats:
        return self.values(0, self.size).reshape(self.shape)

    def values(self, start: int, stop: int) -> Floats:
        """A flat range of values; only the blocks that hold it are read."""
        encoding = self.encoding
        first_block, skipped = divmod(start, encoding.block_size)
        raw = self.source.read(
            self.offset + first_block * encoding.block_bytes,
            encoding.nbytes(skipped + stop - start),
        )
        values = encoding.decode(raw)[skipped : skipped + stop - start]
        return values if self.scale is None else values * np.float32(self.factor())

    def release_values(self, start: int, stop: int) -> None:
        """Let go of the bytes that `values(start, stop)` read."""
        skipped = start // self.encoding.block_size * self.encoding.block_bytes
        self.source.release(self.offset + skipped, self.encoding.nbytes(stop) - skipped)

    def rows(self, start: int, stop: int) -> StoredTensor:
        """A range of the outermost dimension, which must begin on a block."""
        before = start * math.prod(self.shape[1:])
        if before % self.encoding.block_size:
            raise ValueError(f"row {start} begins inside a {self.encoding.name} block")
        offset = self.offset + self.encoding.nbytes(before)
        return replace(self, offset=offset, shape=(stop - start, *self.shape[1:]))

    def reshaped(self, shape: Shape) -> StoredTensor:
        if shape == self.shape:
            return self
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot view {self.shape} as {shape}")
        if self.encoding.by_rows and len(shape) > 1 and shape[0] != self.shape[0]:
            return computed(self.identity, shape, self.array)  # kernels find scales by the row
        return replace(self, shape=shape)


@dataclass(frozen=True)
class Stacked:
    """Tensors that a network reads as one, joined along their outermost dimension."""

    parts: tuple[StoredTensor, ...]

    @property
    def shape(self) -> Shape:
        return (sum(part.shape[0] for part in self.parts), *self.parts[0].shape[1:])

    def array(self) -> Floats:
        return np.concatenate([part.array() for part in self.parts])


Parameter = StoredTensor | Stacked


def pieces(tensor: Parameter) -> tuple[StoredTensor, ...]:
    return tensor.parts if isinstance(tensor, Stacked) else (tensor,)


class _ComputedSource:
    def __init__(self, identity: Hashable, compute: Callable[[], NDArray[Any]]) -> None:
        self.identity = identity
        self._compute = compute
        self._bytes: Bytes | None = None
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> Bytes:
        with self._lock:
            if self._bytes is None:
                self._bytes = np.ascontiguousarray(self._compute()).reshape(-1).view(np.uint8)
            return self._bytes[offset : offset + size]

    def release(self, offset: int, size: int) -> None:
        with self._lock:
            if self._bytes is not None and offset + size >= len(self._bytes):
                self._bytes = None


def computed(
    identity: Hashable, shape: Shape, compute: Callable[[], NDArray[Any]], encoding: Encoding = F32
) -> StoredTensor:
    """A tensor made on first use. `compute` returns its bytes in `encoding`, as any array."""
    return StoredTensor(_ComputedSource(identity, compute), 0, shape, encoding)

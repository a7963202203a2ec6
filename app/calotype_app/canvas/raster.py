"""Pixels in tiles that never change, so that a step of history holds only what it touched.

All tiles lie on one grid over an unbounded plane. Their last channel is straight alpha, which is
all that a mask has.
"""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import count, product

import imagecodecs
import numpy as np
from numpy.typing import DTypeLike

from calotype.images import Photo
from calotype.images.blend import Box, bounds
from calotype.images.photo import Values
from calotype.system.files import cache_folder

SIDE = 256
_COARSEST = 6
Cell = tuple[int, int]  # column and row
_keys = count()


def cells_in(box: Box) -> Iterator[Cell]:
    columns = range(box.left // SIDE, -(-box.right // SIDE))
    rows = range(box.top // SIDE, -(-box.bottom // SIDE))
    return ((column, row) for row, column in product(rows, columns))


def box_of(cell: Cell) -> Box:
    return Box(0, 0, SIDE, SIDE).moved(cell[0] * SIDE, cell[1] * SIDE)


def whole_cells(box: Box) -> Box:
    """Grown to the edges of the cells that it touches."""
    left, top = (edge - edge % SIDE for edge in box[:2])
    right, bottom = (edge + -edge % SIDE for edge in box[2:])
    return Box(left, top, right, bottom)


def overlaps(box: Box) -> Iterator[tuple[Cell, tuple[slice, slice], tuple[slice, slice]]]:
    """Each cell under the box, with what they share as slices of the tile and of the box."""
    for cell in cells_in(box):
        own = box_of(cell)
        if part := own.within(box):
            yield cell, inside(part, own), inside(part, box)


def inside(part: Box, whole: Box) -> tuple[slice, slice]:
    return part.moved(-whole.left, -whole.top).slices


def grown(box: Box, margin: int) -> Box:
    return Box(box.left - margin, box.top - margin, box.right + margin, box.bottom + margin)


def level_for(excess: float) -> int:
    """How often to halve what has that many times the pixels that are needed, each way."""
    return min(max(math.floor(math.log2(excess)), 0), _COARSEST)


def at_level(box: Box, level: int) -> Box:
    return Box(*(edge >> level for edge in box))


def around(boxes: list[Box]) -> Box | None:
    if not boxes:
        return None
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


class Shelf:
    """A file without a name, for the tiles that only the history needs."""

    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, data: bytes) -> int:
        with self._lock:
            start = self._file.seek(0, 2)
            if self._file.write(data) != len(data):
                raise OSError("The disk is full.")
            return start

    def get(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)


class Tile:
    __slots__ = ("_place", "_values", "bounds", "channels", "dtype", "is_solid", "key")

    def __init__(self, values: Values) -> None:
        values.flags.writeable = False
        self.key, self.dtype, self.channels = next(_keys), values.dtype, values.shape[2]
        alpha = np.ascontiguousarray(values[..., -1])
        self.is_solid = bool(alpha.min() >= Photo(values).white)
        self.bounds = Box(0, 0, SIDE, SIDE) if self.is_solid else bounds(alpha)  # of what shows
        self._values: Values | None = values
        self._place: tuple[Shelf, int, int] | None = None

    @classmethod
    def of(cls, values: Values) -> "Tile | None":
        """None if nothing of it shows."""
        return tile if (tile := cls(values)).bounds else None

    @classmethod
    def unpacked(cls, data: bytes, dtype: DTypeLike, channels: int) -> "Tile":
        return cls(_unpacked(data, dtype, channels))

    @property
    def values(self) -> Values:
        if (values := self._values) is None:
            values = self._values = _unpacked(self.packed(), self.dtype, self.channels)
        return values

    def packed(self) -> bytes:
        if self._place:
            return self._place[0].get(*self._place[1:])
        return bytes(imagecodecs.zstd_encode(self.values.tobytes(), 1))

    def shelve(self, shelf: Shelf) -> None:
        """Frees its memory until it is next needed."""
        if self._place is None:
            data = self.packed()
            self._place = shelf, shelf.put(data), len(data)
        self._values = None


def _unpacked(data: bytes, dtype: DTypeLike, channels: int) -> Values:
    return np.frombuffer(imagecodecs.zstd_decode(data), dtype).reshape(SIDE, SIDE, channels)


@cache
def full_mask() -> Tile:
    return Tile(np.full((SIDE, SIDE, 1), 255, np.uint8))


@dataclass(frozen=True, eq=False)
class Raster:
    """False if it is empty."""

    tiles: Mapping[Cell, Tile] = field(default_factory=dict)
    #: What it was scaled from, so that scaling again loses nothing. Any other change drops it.
    unscaled: "Raster | None" = None

    def __bool__(self) -> bool:
        return bool(self.tiles)

    @classmethod
    def of(cls, values: Values, left: int = 0, top: int = 0, *, opaque: bool = False) -> "Raster":
        """With `opaque`, the values have no alpha."""
        height, width, channels = values.shape
        tiles = {}
        for cell, own, given in overlaps(Box(0, 0, width, height).moved(left, top)):
            new = np.zeros((SIDE, SIDE, channels + opaque), values.dtype)
            new[own][..., :channels] = values[given]
            if opaque:
                new[own][..., -1] = Photo(values).white
            tiles[cell] = Tile.of(new)
        return cls().changed(tiles)

    def changed(self, tiles: Mapping[Cell, Tile | None]) -> "Raster":
        merged = {**self.tiles, **tiles}
        return Raster({cell: tile for cell, tile in merged.items() if tile})

    def differences(self, other: "Raster") -> list[Cell]:
        if other is self:
            return []
        cells = self.tiles.keys() | other.tiles.keys()
        return [cell for cell in cells if self.tiles.get(cell) is not other.tiles.get(cell)]

    def read(self, box: Box, dtype: DTypeLike = np.uint8, channels: int = 1) -> Values:
        """Zero where it is empty. The defaults are a mask's."""
        values = np.zeros((*box.size[::-1], channels), dtype)
        for cell, own, wanted in overlaps(box):
            if tile := self.tiles.get(cell):
                values[wanted] = tile.values[own]
        return values

    def covers(self, x: int, y: int) -> bool:
        tile = self.tiles.get((x // SIDE, y // SIDE))
        return bool(tile and tile.values[y % SIDE, x % SIDE, -1])

    @cached_property
    def extent(self) -> Box | None:
        """Of its tiles."""
        if not self.tiles:
            return None
        columns, rows = zip(*self.tiles, strict=True)
        return around([box_of((min(columns), min(rows))), box_of((max(columns), max(rows)))])

    @cached_property
    def bounds(self) -> Box | None:
        """Of what shows."""
        shown = ((tile.bounds, cell) for cell, tile in self.tiles.items())
        return around([box.moved(SIDE * x, SIDE * y) for box, (x, y) in shown if box])

"""What the tools do to pixels and masks. Each costs only as much as the tiles that it touches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from calotype.images import Photo
from calotype.images.blend import Box
from calotype.images.photo import Values
from calotype_app.canvas.document import Layer, Space, State, check_limits, over
from calotype_app.canvas.raster import (
    SIDE,
    Cell,
    Raster,
    Tile,
    box_of,
    full_mask,
    grown,
    overlaps,
)

Point = tuple[float, float]
Combination = Literal["replace", "add", "subtract"]
#: (what was there, how much of it the stroke covers from 0 to 1) -> what is there now
Ink = Callable[[Values, Values], Values]
_SUBPIXEL_BITS = 4


def paint(space: Space, colour: tuple[int, int, int], opacity: float) -> Ink:
    own = space.floats(space.values_of(Photo(np.array([[colour]], np.uint8))))

    def ink(old: Values, covered: Values) -> Values:
        new = np.broadcast_to(own, old.shape).copy()
        new[..., -1:] = covered
        return space.stored(over(space.floats(old), new, opacity))

    return ink


def erase(space: Space, opacity: float = 1) -> Ink:
    def ink(old: Values, covered: Values) -> Values:
        new = old.copy()
        new[..., -1:] = space.stored(space.floats(old[..., -1:]) * (1 - covered * opacity))
        return new * (new[..., -1:] > 0)  # what is erased must not stay in the file, unseen

    return ink


def mark(old: Values, covered: Values) -> Values:
    return np.asarray(np.maximum(old, MASK.stored(covered)))


MASK = Space("uint8", 1)


class Stroke:
    """Where it crosses itself, it grows no stronger."""

    def __init__(
        self, raster: Raster, space: Space, ink: Ink, frame: Box, within: Raster | None = None
    ) -> None:
        self.raster = self._before = raster
        self._space, self._ink, self._frame, self._within = space, ink, frame, within
        self._covered: dict[Cell, Values] = {}
        self._last: tuple[Point, float] | None = None

    def extend(self, end: Point, radius: float, softness: float = 0) -> Raster:
        """`softness` is the share of the radius over which the edge fades."""
        (start, first), self._last = self._last or (end, radius), (end, radius)
        reach = max(first, radius) + 1
        (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
        edges = left - reach, top - reach, right + reach + 1, bottom + reach + 1
        box = Box(*map(math.floor, edges)).within(self._frame)
        tiles = {}
        for cell, own, _ in overlaps(box) if box else ():
            clip = self._within.tiles.get(cell) if self._within else full_mask()
            corner = box_of(cell)
            x, y = (
                np.arange(part.start, part.stop, dtype=np.float32) + np.float32(origin + 0.5 - at)
                for part, origin, at in zip(own[::-1], corner[:2], start, strict=True)
            )
            step = end[0] - start[0], end[1] - start[1]
            covered = _capsule(x[None, :, None], y[:, None, None], step, first, radius, softness)
            if clip and (covered := covered * clip.values[own]).any():
                tiles[cell] = self._inked(cell, own, covered)
        if tiles:
            self.raster = self.raster.changed(tiles)
        return self.raster

    def _inked(self, cell: Cell, own: tuple[slice, slice], covered: Values) -> Tile | None:
        so_far = self._covered.setdefault(cell, np.zeros((SIDE, SIDE, 1), np.uint8))[own]
        np.maximum(so_far, np.rint(covered).astype(np.uint8), out=so_far)
        space, box = self._space, box_of(cell)
        old, new = (space.read(each, box).values for each in (self._before, self.raster))
        new[own] = self._ink(old[own], MASK.floats(so_far))
        return Tile.of(new)


def _capsule(x: Values, y: Values, step: Point, first: float, last: float, soft: float) -> Values:
    """How much a line from the origin covers, whose radius runs from `first` to `last`."""
    along = ((x * step[0] + y * step[1]) / max(step[0] ** 2 + step[1] ** 2, 1e-6)).clip(0, 1)
    distance = np.sqrt((x - along * step[0]) ** 2 + (y - along * step[1]) ** 2)
    radius = first + along * (last - first)
    return np.asarray(((radius + 0.5 - distance) / np.maximum(radius * soft, 1)).clip(0, 1))


def rectangle(box: Box | None) -> Raster:
    tiles = {}
    for cell, own, _ in overlaps(box) if box else ():
        values = np.zeros((SIDE, SIDE, 1), np.uint8)
        values[own] = 255
        tiles[cell] = full_mask() if values[own].size == values.size else Tile(values)
    return Raster(tiles)


def polygon(points: Sequence[Point], frame: Box) -> Raster:
    import cv2

    corners = np.array(points)
    edges = np.concatenate([corners.min(axis=0), corners.max(axis=0) + 1])
    if len(points) < 3 or not (box := Box(*map(math.floor, edges)).within(frame)):
        return Raster()
    mask = np.zeros((*box.size[::-1], 1), np.uint8)
    outline = np.rint((corners - box[:2] - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(mask, [outline], (255,), shift=_SUBPIXEL_BITS)
    return Raster.of(mask, box.left, box.top)


def combined(selection: Raster, mask: Raster, how: Combination) -> Raster:
    if how == "replace":
        return mask
    tiles: dict[Cell, Tile | None] = {}
    for cell, tile in mask.tiles.items():
        old = selection.tiles.get(cell)
        if old is None or tile.is_solid:
            tiles[cell] = tile if how == "add" else None
        elif how == "add":
            tiles[cell] = Tile(np.maximum(old.values, tile.values))
        else:
            tiles[cell] = Tile.of(np.minimum(old.values, 255 - tile.values))
    return selection.changed(tiles)


def inverted(selection: Raster, frame: Box) -> Raster:
    return combined(rectangle(frame), selection, "subtract")


def clipped(selection: Raster, frame: Box) -> Raster:
    return inverted(inverted(selection, frame), frame)


def widened(selection: Raster, pixels: int, frame: Box) -> Raster:
    """Or narrowed, by a negative number. The frame's own edge does not eat into it."""
    import cv2

    if not (selection.bounds and (box := grown(selection.bounds, abs(pixels) + 1).within(frame))):
        return selection
    mask = selection.read(box)[..., 0]
    start = (mask < 128) if pixels > 0 else (mask >= 128)
    distance = cv2.distanceTransform(start.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    near = (distance <= abs(pixels)) * np.uint8(255)
    new = np.maximum(mask, near) if pixels > 0 else np.minimum(mask, 255 - near)
    return Raster.of(new[..., None], box.left, box.top)


def shape_of(raster: Raster, space: Space, frame: Box) -> Raster:
    """Its alpha, as a mask."""
    pairs = raster.tiles.items()
    tiles = {cell: Tile.of(MASK.stored(space.floats(t.values[..., -1:]))) for cell, t in pairs}
    return clipped(Raster().changed(tiles), frame)


def without(raster: Raster, mask: Raster, space: Space) -> Raster:
    ink, shared = erase(space), raster.tiles.keys() & mask.tiles.keys()
    return raster.changed(
        {
            cell: Tile.of(ink(raster.tiles[cell].values, MASK.floats(mask.tiles[cell].values)))
            for cell in shared
        }
    )


def filled(raster: Raster, mask: Raster, space: Space, colour: tuple[int, int, int]) -> Raster:
    ink, tiles = paint(space, colour, 1), {}
    solid = Tile(ink(space.read(Raster(), box_of((0, 0))).values, MASK.floats(full_mask().values)))
    for cell, tile in mask.tiles.items():
        old = space.read(raster, box_of(cell)).values
        tiles[cell] = solid if tile.is_solid else Tile.of(ink(old, MASK.floats(tile.values)))
    return raster.changed(tiles)


def selected(state: State) -> Raster:
    """What shows in the selection."""
    if (box := state.selection.bounds) is None:
        return Raster()
    whole = state.space.raster_of(state.flattened(box), box.left, box.top)
    return without(whole, inverted(state.selection, box), state.space)


def copy_of_selection(state: State) -> State:
    if not state.selection:
        return state
    return replace(state.with_layer(Layer("Copy", selected(state))), selection=Raster())


def turned(turn: Callable[[Values], Values], state: State) -> State:
    """The active layer, flipped or rotated about its centre. The canvas turns with its only one."""

    def mask(raster: Raster) -> Raster:
        return Raster.of(turn(raster.read(state.frame)), *new[:2]) if raster else raster

    if not (state.layer and (box := state.layer.raster.bounds)):
        return state
    values = turn(state.space.read(state.layer.raster, box).values)
    if (unscaled := state.layer.raster.unscaled) and unscaled.bounds:
        unscaled = Raster.of(turn(state.space.read(unscaled, unscaled.bounds).values))
    right = math.trunc((box.size[0] - values.shape[1]) / 2)  # so that four turns undo each other
    down = math.trunc((box.size[1] - values.shape[0]) / 2)
    new = Box(0, 0, values.shape[1], values.shape[0]).moved(box.left + right, box.top + down)
    if len(state.layers) == 1 and box == state.frame:
        regions = tuple(replace(each, raster=mask(each.raster)) for each in state.regions)
        state = replace(state, frame=new, selection=mask(state.selection), regions=regions)
    return state.with_active(raster=replace(Raster.of(values, *new[:2]), unscaled=unscaled))


def placed(raster: Raster, space: Space, box: Box) -> Raster:
    """Moved and scaled, so that its bounds become the box."""
    is_moved = raster.bounds is not None and raster.bounds.size == box.size
    source = raster if is_moved else raster.unscaled or raster
    if source.bounds is None:
        return raster
    check_limits((1, 1), [box.size])
    values = space.read(source, source.bounds).resized(box.size).values
    return replace(Raster.of(values, *box[:2]), unscaled=raster.unscaled if is_moved else source)


def merged_down(state: State) -> State:
    """The active layer and the one below it become one."""
    place = state.layers.index(state.layer) if state.layer else 0
    if place == 0:
        return state
    below, own = state.layers[place - 1 : place + 1]
    space, tiles = state.space, {}
    for cell in below.raster.tiles.keys() | own.raster.tiles.keys():
        under, upper = (space.read(each.raster, box_of(cell)).values for each in (below, own))
        if cell in own.raster.tiles or below.opacity < 1:
            mixed = space.floats(under)
            mixed[..., -1] *= below.opacity
            mixed = over(mixed, space.floats(upper), own.opacity, own.blend)
            tiles[cell] = Tile.of(space.stored(mixed))
    rest = replace(state, layers=tuple(each for each in state.layers if each is not own))
    return rest.with_layer(replace(below, raster=below.raster.changed(tiles), opacity=1.0))


def colour_at(state: State, x: int, y: int) -> tuple[int, int, int] | None:
    """In sRGB. None where nothing shows."""
    box = Box(x, y, x + 1, y + 1)
    pixel = state.flattened(box).srgb().ravel().tolist()
    return None if pixel[3:] == [0] else (pixel[0], pixel[1], pixel[2])

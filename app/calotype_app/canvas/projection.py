"""The part of a document that is in sight, composited at about the screen's resolution."""

import time
from collections.abc import Iterable

import numpy as np
from cachetools import LRUCache
from PySide6.QtCore import QRect, QRectF, Qt
from PySide6.QtGui import QImage, QPainter, QTransform

from calotype.images import Photo
from calotype.images.blend import Box
from calotype.images.photo import Values
from calotype.system.arrays import Bytes
from calotype_app.canvas.document import Layer, Space, State
from calotype_app.canvas.raster import (
    SIDE,
    Cell,
    Raster,
    Tile,
    around,
    at_level,
    box_of,
    cells_in,
    grown,
    level_for,
    whole_cells,
)
from calotype_app.core.pictures import to_qimage

BUDGET_SECONDS = 0.012  # of a frame; the cells that are left show as they were until the next
KEPT_BYTES = 128 << 20
_Mode, _Format = QPainter.CompositionMode, QImage.Format
_MODES = {
    "src-over": _Mode.CompositionMode_SourceOver,
    "multiply": _Mode.CompositionMode_Multiply,
    "screen": _Mode.CompositionMode_Screen,
    "overlay": _Mode.CompositionMode_Overlay,
    "darken": _Mode.CompositionMode_Darken,
    "lighten": _Mode.CompositionMode_Lighten,
}
_SMOOTH = Qt.TransformationMode.SmoothTransformation
_WASH, _ANTS = 0x4819D3FF, (0xFFFFFFFF, 0xFF000000)  # ARGB, which show on a picture of any colour


def rect_of(box: Box) -> QRectF:
    return QRectF(box.left, box.top, *box.size)


def box_around(rectangle: QRectF) -> Box:
    whole = rectangle.toAlignedRect()
    return Box(0, 0, whole.width(), whole.height()).moved(whole.left(), whole.top())


class Projection:
    """At level n, a pixel of `image` stands for 2ⁿ × 2ⁿ of the document's."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.image, self.box, self._level = QImage(), Box(0, 0, 0, 0), 0
        self._selection = np.zeros((0, 0), np.uint8)
        self._fresh: set[Cell] = set()
        self._tiles: LRUCache[tuple[int, int], QImage] = LRUCache(
            KEPT_BYTES, lambda image: image.sizeInBytes() + 512
        )

    def follow(self, state: State) -> Box | None:
        """Returns where it looks different."""
        old, self.state = self.state, state
        stale = set(_changed_cells(old.layers, state.layers))
        stale.update(old.selection.differences(state.selection))
        self._fresh -= stale
        return around([box_of(cell) for cell in stale])

    def refresh(self, visible: Box, zoom: float) -> bool:
        """Whether all that is visible is up to date."""
        level = level_for(1 / zoom)
        if level != self._level or visible.within(self.box) != visible:
            self._move(visible, level)
        until = time.perf_counter() + BUDGET_SECONDS
        with QPainter(self.image) as painter:
            painter.setCompositionMode(_Mode.CompositionMode_Source)
            for cell in cells_in(visible):
                if cell not in self._fresh:
                    if time.perf_counter() > until:
                        return False
                    self._draw(painter, cell)
        return True

    def outline(self, to_screen: QTransform, area: QRect, *, washed: bool) -> QImage:
        """Of the selection, for that area of the screen's pixels."""
        import cv2

        size = 2**self._level
        own = QTransform(size, 0, 0, size, self.box.left, self.box.top) * to_screen
        scale, centring = own.m11(), (own.m11() - 1) / 2 + 1  # with a pixel to spare on each side
        shift = own.dx() - area.left() + centring, own.dy() - area.top() + centring
        matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
        seen = cv2.warpAffine(self._selection, matrix, (area.width() + 2, area.height() + 2))
        inside = (seen >= 128).view(np.uint8)
        kinds = np.ascontiguousarray(inside[1:-1, 1:-1])
        rows, columns = np.nonzero(kinds > cv2.erode(inside, np.ones((3, 3), np.uint8))[1:-1, 1:-1])
        kinds[rows, columns] = 2 + (rows + area.top() + columns + area.left()) // 5 % 2
        image = QImage(
            kinds.data, area.width(), area.height(), area.width(), _Format.Format_Indexed8
        )
        image.setColorTable([0, _WASH if washed else 0, *_ANTS])
        return image.convertToFormat(_Format.Format_ARGB32_Premultiplied)

    def _move(self, visible: Box, level: int) -> None:
        box = whole_cells(grown(visible, SIDE))
        width, height = (side >> level for side in box.size)
        image = QImage(width, height, _Format.Format_ARGB32_Premultiplied)
        image.fill(0)
        old = rect_of(self.box.moved(-box.left, -box.top))
        with QPainter(image) as painter:
            painter.scale(2**-level, 2**-level)
            painter.drawImage(old, self.image)
        self._fresh = self._fresh.intersection(cells_in(box)) if level == self._level else set()
        self.image, self.box, self._level = image, box, level
        self._selection = np.zeros((height, width), np.uint8)
        for cell in self._fresh & self.state.selection.tiles.keys():
            self._draw_selection(cell)

    def _place(self, cell: Cell) -> Box:
        return at_level(box_of(cell).moved(-self.box.left, -self.box.top), self._level)

    def _draw(self, target: QPainter, cell: Cell) -> None:
        space, side = self.state.space, SIDE >> self._level
        image = QImage(side, side, _Format.Format_ARGB32_Premultiplied)
        image.fill(0)
        with QPainter(image) as painter:
            for layer, tile in self.state.showing(cell):
                painter.setOpacity(layer.opacity)
                painter.setCompositionMode(_MODES[layer.blend])
                painter.drawImage(0, 0, self._reduced(tile))
        if space.traits.profile and _fits_bytes(space):
            straight = image.convertToFormat(_Format.Format_RGBA8888)
            values = np.frombuffer(straight.constBits(), np.uint8).reshape(side, side, 4)
            image = to_qimage(Photo(values, space.traits).srgb())
        target.drawImage(*self._place(cell)[:2], image)
        self._draw_selection(cell)
        self._fresh.add(cell)

    def _draw_selection(self, cell: Cell) -> None:
        tile, step = self.state.selection.tiles.get(cell), 2**self._level
        seen = tile.values[step // 2 :: step, step // 2 :: step, 0] if tile else 0
        self._selection[self._place(cell).slices] = seen

    def _reduced(self, tile: Tile) -> QImage:
        key, side = (tile.key, self._level), SIDE >> self._level
        if (image := self._tiles.get(key)) is None:
            image = to_qimage(_as_bytes(tile.values, self.state.space))
            image = self._tiles[key] = image.scaled(side, side, mode=_SMOOTH)
        return image


def glimpse_of_layers(state: State, box: Box, side: int) -> QImage:
    image = glimpse(Raster(), state.space, side, box).convertToFormat(_Format.Format_ARGB32)
    shown = {layer for cell in cells_in(box) for layer, _ in state.showing(cell)}
    with QPainter(image) as painter:
        for layer in filter(shown.__contains__, state.layers):
            painter.setOpacity(layer.opacity)
            painter.setCompositionMode(_MODES[layer.blend])
            painter.drawImage(0, 0, glimpse(layer.raster, state.space, side, box))
    return image


def glimpse(raster: Raster, space: Space, side: int, box: Box | None = None) -> QImage:
    """The box, or else its bounds, within that side, from a sample of its pixels."""
    if (box := box or raster.bounds) is None:
        return QImage()
    extent = whole_cells(box)
    level = level_for(max(box.size) / side / 1.5)
    step = 2**level
    values = np.zeros(
        (extent.size[1] >> level, extent.size[0] >> level, space.channels), space.dtype
    )
    for cell in raster.tiles.keys() & cells_in(box):
        place = at_level(box_of(cell).moved(-extent.left, -extent.top), level)
        values[place.slices] = raster.tiles[cell].values[::step, ::step]
    left, top, right, bottom = at_level(box.moved(-extent.left, -extent.top), level)
    pixels = _as_bytes(values[top : max(bottom, top + 1), left : max(right, left + 1)], space)
    image = to_qimage(Photo(pixels, space.traits).srgb() if _fits_bytes(space) else pixels)
    if max(box.size) <= side:
        return image
    return image.scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio, _SMOOTH)


def _fits_bytes(space: Space) -> bool:
    """Whether it can be composited in its own colours, and converted afterwards."""
    return space.dtype != "float32" and space.channels == 4


def _as_bytes(values: Values, space: Space) -> Bytes:
    if not _fits_bytes(space):
        return Photo(values, space.traits).srgb()
    return np.asarray(values >> 8 if values.dtype == np.uint16 else values, np.uint8)


def _changed_cells(old: tuple[Layer, ...], new: tuple[Layer, ...]) -> Iterable[Cell]:
    before, after = ({each.id: each for each in layers} for layers in (old, new))
    order = [name for name in before if name in after], [name for name in after if name in before]
    moved = {first for first, second in zip(*order, strict=True) if first != second}
    for name in before | after:
        a, b = before.get(name), after.get(name)
        if a and b and name not in moved and _look(a) == _look(b):
            yield from a.raster.differences(b.raster)
        else:
            yield from (cell for each in (a, b) if each for cell in each.raster.tiles)


def _look(layer: Layer) -> tuple[object, ...]:
    return layer.opacity, layer.visible, layer.blend

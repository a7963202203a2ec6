"""The tools that drag a box by its handles: a layer's, and the canvas's own."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter
from PySide6.QtWidgets import QWidget

from calotype.images.blend import Box
from calotype.images.pixels import scaled
from calotype.request.request import MAX_RESULT_SIDE
from calotype_app.canvas import edits
from calotype_app.canvas.document import State
from calotype_app.canvas.painting_tools import grow_selection, select_layer
from calotype_app.canvas.projection import glimpse, rect_of
from calotype_app.canvas.raster import grown
from calotype_app.canvas.tool import CanvasTool, Touch, outlined
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import Button, Label, MenuButton, add_command, frame, row
from calotype_app.core.widgets.fields import NumberBox
from calotype_app.core.widgets.tiles import paint_veil
from calotype_app.session import Session

if TYPE_CHECKING:
    from calotype_app.canvas.view import CanvasView

GRIP = 9  # how near the pointer must be to take an edge
ROOM_TO_EXTEND = 0.15  # of the canvas's longer side, all around it
LIFTED_SIDE = 768  # of the picture that follows the pointer
SHAPES = ((1, 1), (4, 5), (3, 4), (2, 3), (9, 16), (5, 4), (4, 3), (3, 2), (16, 9))
Handle = tuple[int, int]  # -1, 0 or 1 across and down; (0, 0) is the whole box
_Cursor = Qt.CursorShape


class BoxTool(CanvasTool):
    cursor = _Cursor.ArrowCursor
    waits = True
    keeps_shape = False  # at a corner, unless Shift is down

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self.dragged: Box | None = None
        self._grip: tuple[Handle, Box, QPointF] | None = None
        self.sides = [
            NumberBox(name, f"{name} in pixels", partial(self._typed, axis), (1, MAX_RESULT_SIDE))
            for axis, name in enumerate(("Width", "Height"))
        ]

    def box(self, state: State) -> Box | None:
        raise NotImplementedError

    def place(self, box: Box) -> None:
        raise NotImplementedError

    def options(self) -> list[QWidget]:
        for side in self.sides:
            side.setFixedWidth(56)
        return [frame(row(self.sides[0], Label("×", "muted"), self.sides[1], spacing=4))]

    def display(self, state: State) -> None:
        box = self.dragged or self.box(state)
        for field, side in zip(self.sides, box.size if box else (1, 1), strict=True):
            field.setEnabled(box is not None)
            field.display(side)

    def handle_at(self, at: QPointF) -> Handle | None:
        def side(place: float, first: int, last: int) -> int:
            near = min(grip, (last - first) / 3)
            return -1 if place < first + near else 1 if place > last - near else 0

        box, grip = self.box(self.document.state), GRIP / self.scale
        if box is None or not rect_of(box).adjusted(-grip, -grip, grip, grip).contains(at):
            return None
        return side(at.x(), box.left, box.right), side(at.y(), box.top, box.bottom)

    def hover(self, touch: Touch) -> None:
        match self.handle_at(touch.at):
            case None:
                shape = self.cursor
            case (0, 0):
                shape = _Cursor.SizeAllCursor
            case (across, down) if across and down:
                shape = _Cursor.SizeFDiagCursor if across == down else _Cursor.SizeBDiagCursor
            case (across, _):
                shape = _Cursor.SizeHorCursor if across else _Cursor.SizeVerCursor
        self.view.setCursor(shape)

    def press(self, touch: Touch) -> None:
        handle, box = self.handle_at(touch.at), self.box(self.document.state)
        self._grip = (handle, box, touch.at) if handle and box else None

    def drag(self, touch: Touch) -> None:
        if self._grip:
            handle, box, start = self._grip
            shift = touch.at - start
            keeps = self.keeps_shape != touch.shift
            self.dragged = _dragged(box, handle, round(shift.x()), round(shift.y()), keeps)
            self.display(self.document.state)

    def release(self, touch: Touch) -> None:
        if self._grip and self.dragged and self.dragged != self._grip[1]:
            self.place(self.dragged)
        if not self.bench.working.value:
            self.cancel()

    def cancel(self) -> None:
        self.dragged, self._grip, self.lifted = None, None, ""
        self.view.redraw()

    def nudge(self, right: int, down: int, far: bool) -> bool:
        if box := self.dragged or self.box(self.document.state):
            self.place(box.moved(right * (10 if far else 1), down * (10 if far else 1)))
        return True

    def reach(self) -> float | None:
        return None if self._grip else 0

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        if box := self.dragged or self.box(self.document.state):
            area = self.view.to_widget().mapRect(rect_of(box))
            outlined(painter, lambda: painter.drawRect(area))
            painter.setPen(QColor(0, 0, 0, 170))
            painter.setBrush(QColor("white"))
            for across, down in set(product((-1, 0, 1), repeat=2)) - {(0, 0)}:
                at = area.center() + QPointF(across * area.width(), down * area.height()) / 2
                painter.drawRoundedRect(QRectF(at.x() - 4, at.y() - 4, 8, 8), 2, 2)

    def _typed(self, axis: int, side: float) -> None:
        if box := self.box(self.document.state):
            size = [each * side / box.size[axis] if self.keeps_shape else each for each in box.size]
            size[axis] = side
            self.place(_about_centre(box, size[0], size[1]))


class Move(BoxTool):
    name, title, keys = "move", "Move and scale", ("V", "T")
    hint = "Drag a layer, or one of its corners"
    keeps_shape = True

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self._image = QImage()
        self.bench.working.watch(
            lambda working: self.cancel() if self.dragged and not working else None
        )

    def options(self) -> list[QWidget]:
        hint = "Select it with its surroundings, so that Generate repaints them as one"
        self.blend = Button("Select to blend in", self._select, "plain", hint)
        return [*super().options(), self.blend]

    def box(self, state: State) -> Box | None:
        return state.layer.raster.bounds if state.layer and state.layer.visible else None

    def press(self, touch: Touch) -> None:
        """Away from the handles, it takes the uppermost layer under the pointer."""
        state = self.document.state
        is_on_own = state.layer and state.layer.shows and state.layer.raster.covers(*touch.pixel)
        is_background = state.layers and state.layer is state.layers[0]
        if self.handle_at(touch.at) in (None, (0, 0)) and (is_background or not is_on_own):
            under = [x for x in state.layers if x.shows and x.raster.covers(*touch.pixel)]
            if under and under[-1] is not state.layer:
                self.document.activate(under[-1])
        super().press(touch)

    def drag(self, touch: Touch) -> None:
        super().drag(touch)
        state = self.document.state
        if self.dragged and state.layer and not self.lifted:
            self._image = glimpse(state.layer.raster, state.space, LIFTED_SIDE)
            self.lifted = state.layer.id
            self.view.redraw()

    def place(self, box: Box) -> None:
        def edit(state: State) -> State:
            if state.layer is None:
                return state
            return state.with_active(raster=edits.placed(state.layer.raster, state.space, box))

        old = self.box(self.document.state)
        is_nudged, self.dragged = self._grip is None, box
        name = "Move the layer" if old and old.size == box.size else "Scale the layer"
        self.bench.compute(name, edit, merges=is_nudged)

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        if self.lifted and self.dragged and (layer := self.document.state.layer):
            painter.save()
            painter.setClipRect(self.view.picture_rect())
            painter.setOpacity(layer.opacity)
            painter.drawImage(self.view.to_widget().mapRect(rect_of(self.dragged)), self._image)
            painter.restore()
        super().draw(painter, pointer)

    def _select(self) -> None:
        select_layer(self.bench)
        grow_selection(self.bench, 2)
        self.bench.tool.set("select-brush")


class Crop(BoxTool):
    name, title, keys = "crop", "Crop and extend", ("C", "Ctrl+Shift+E")
    hint = "Drag an edge inwards to crop, or outwards to extend"

    def options(self) -> list[QWidget]:
        self.extend_to, self.crop_to = (self._shapes(each) for each in (True, False))
        return [*super().options(), self.extend_to, self.crop_to]

    def extent(self, state: State) -> Box:
        return grown(state.frame, round(ROOM_TO_EXTEND * max(state.frame.size)))

    def box(self, state: State) -> Box:
        return state.frame

    def place(self, box: Box) -> None:
        old = self.document.state.frame
        name = "Crop" if box.within(old) == box else "Extend the canvas"
        if box != old:
            self.bench.apply(
                name,
                lambda state: replace(
                    state, frame=box, selection=edits.clipped(state.selection, box)
                ),
                merges=self._grip is None and box.size == old.size,
            )

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        kept = self.view.to_widget().mapRect(rect_of(self.dragged or self.document.state.frame))
        paint_veil(painter, QRectF(self.view.rect()), kept, theme.colours().backdrop)
        super().draw(painter, pointer)

    def _shapes(self, extends: bool) -> Button:
        def reshape(across: int, down: int) -> None:
            box = self.document.state.frame
            scale = (max if extends else min)(box.size[0] / across, box.size[1] / down)
            self.place(_about_centre(box, across * scale, down * scale))

        button = MenuButton("Extend to…" if extends else "Crop to…")
        for across, down in SHAPES:
            add_command(button.choices, f"{across}:{down}", partial(reshape, across, down))
        return button


def _about_centre(box: Box, width: float, height: float) -> Box:
    size = max(round(width), 1), max(round(height), 1)
    left, top = (box.left + box.right - size[0]) // 2, (box.top + box.bottom - size[1]) // 2
    return Box(0, 0, *size).moved(left, top)


def _dragged(box: Box, handle: Handle, right: int, down: int, keeps_shape: bool) -> Box:
    if handle == (0, 0):
        return box.moved(right, down)
    width, height = max(box.size[0] + handle[0] * right, 1), max(box.size[1] + handle[1] * down, 1)
    if keeps_shape and all(handle):
        scale = math.hypot(width, height) / math.hypot(*box.size)
        width, height = scaled(box.size, scale)
    left = box.right - width if handle[0] < 0 else box.left
    top = box.bottom - height if handle[1] < 0 else box.top
    return Box(left, top, left + width, top + height)

"""The brush, the eraser, the colour picker, and the tools that select."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QIcon, QKeyEvent, QPainter, QPixmap, QPolygonF
from PySide6.QtWidgets import QColorDialog, QToolButton, QWidget

from calotype.images.blend import Box
from calotype_app.canvas import edits
from calotype_app.canvas.document import State
from calotype_app.canvas.edits import MASK, Combination, Stroke
from calotype_app.canvas.raster import Raster
from calotype_app.canvas.tool import CanvasTool, Touch, compact, outlined
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.widgets.basics import Button, IconButton, Label, describe
from calotype_app.core.widgets.fields import ChoiceBox, SliderField
from calotype_app.session import Session

if TYPE_CHECKING:
    from calotype_app.canvas.view import CanvasView

SIZES = (1, 2000)
SIZE_STEP = 1.25
LIGHTEST = 0.15  # of the size, under a pen that barely touches
GROWTH_SHARE = 0.01  # of the canvas's longer side, at each click
_SIZE_KEYS = {Qt.Key.Key_BracketLeft.value: -1, Qt.Key.Key_BracketRight.value: 1}
_COMBINATIONS = {"replace": "New", "add": "Add", "subtract": "Subtract"}


class Swatch(QToolButton):
    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self._colour = bench.colour
        describe(self, "Colour", "Choose the colour. Alt+click takes one from the picture.")
        self.clicked.connect(self._choose)
        bench.colour.watch(self._display)

    def _display(self, colour: tuple[int, int, int]) -> None:
        pixmap = QPixmap(66, 66)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor("grey"))
            painter.setBrush(QColor(*colour))
            painter.drawEllipse(2, 2, 62, 62)
        self.setIcon(QIcon(pixmap))
        self.setIconSize(pixmap.size() / 3)

    def _choose(self) -> None:
        dialog = QColorDialog(QColor(*self._colour.value), self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.colorSelected.connect(lambda x: self._colour.set((x.red(), x.green(), x.blue())))
        dialog.open()


class RoundTool(CanvasTool):
    """Its size, in the picture's pixels, follows the canvas until the user sets one."""

    share = 1 / 24  # of the canvas's longer side
    softness = 0.0
    waits = True

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self._stroke: Stroke | None = None
        self._start: Raster | None = None
        self._is_sized = False
        hint = "In the picture's pixels ([ and ])"
        self.size = SliderField("Size", hint, self._sized, usual=(1, 400), limits=SIZES, caption="")

    def display(self, state: State) -> None:
        if not self._is_sized:
            self.size.display(max(round(max(state.frame.size) * self.share), 2))

    def begin(self, touch: Touch) -> Stroke | None:
        raise NotImplementedError

    def with_raster(self, state: State, raster: Raster) -> State:
        return state.with_active(raster=raster)

    def press(self, touch: Touch) -> None:
        self._stroke = self.begin(touch)
        self._start = self._stroke.raster if self._stroke else None
        self.drag(touch)

    def drag(self, touch: Touch) -> None:
        if self._stroke:
            radius = self.size.box.value() / 2 * (LIGHTEST + (1 - LIGHTEST) * touch.pressure)
            raster = self._stroke.extend(touch.point, radius, self.softness)
            self.document.preview(self.with_raster(self.document.state, raster))

    def release(self, touch: Touch) -> None:
        stroke, self._stroke = self._stroke, None
        if stroke and stroke.raster is not self._start:
            self.bench.apply(self.title, lambda state: self.with_raster(state, stroke.raster))
        else:
            self.cancel()

    def cancel(self) -> None:
        self._stroke = None
        super().cancel()

    def key(self, event: QKeyEvent) -> bool:
        if step := _SIZE_KEYS.get(event.key()):
            self.size.box.setValue(round(self.size.box.value() * SIZE_STEP**step) + step)
        return step is not None

    def reach(self) -> float:
        return self.size.box.value() / 2 * self.scale

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        if pointer is not None:
            outlined(painter, lambda: painter.drawEllipse(pointer, self.reach(), self.reach()))

    def _sized(self, size: float) -> None:
        self._is_sized = True
        self.size.display(size)
        self.view.update()


class Eraser(RoundTool):
    name, title, keys = "eraser", "Erase", ("E",)
    hint = "Erase from the chosen layer"
    softness = 0.2

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self.opacity: SliderField = SliderField(
            "Opacity", "In percent", lambda x: self.opacity.display(x), usual=(1, 100), caption=""
        )
        self.opacity.display(100)

    def options(self) -> list[QWidget]:
        return [compact("Size", self.size), compact("Opacity", self.opacity)]

    def begin(self, touch: Touch) -> Stroke | None:
        state = self.document.state
        if state.layer is None or not state.layer.visible:
            self.session.messages.confirm("Choose a layer that shows, to erase from it.")
            return None
        ink = edits.erase(state.space, self.opacity.box.value() / 100)
        return Stroke(state.layer.raster, state.space, ink, state.frame, state.selection)

    def release(self, touch: Touch) -> None:
        if self._stroke and self._stroke.raster is self._start and self.document.state.selection:
            self.session.messages.confirm("Strokes stay within the selection.")
        super().release(touch)


class Brush(Eraser):
    name, title, keys = "brush", "Paint", ("B",)
    hint = "Paint. A pen's pressure sets the width."
    softness = 0.3

    def options(self) -> list[QWidget]:
        return [Swatch(self.bench), *super().options()]

    def begin(self, touch: Touch) -> Stroke | None:
        if touch.alt:
            self.view.tools[Picker.name].press(touch)
            return None
        state = self.document.state.for_paint()
        assert state.layer
        self.document.preview(state)
        ink = edits.paint(state.space, self.bench.colour.value, self.opacity.box.value() / 100)
        return Stroke(state.layer.raster, state.space, ink, state.frame, state.selection)


class Picker(CanvasTool):
    name, title, keys = "picker", "Pick a colour", ("I", "P")
    hint = "Take the brush's colour from the picture"

    def options(self) -> list[QWidget]:
        return [Swatch(self.bench), Label("Click the colour that you want", "muted")]

    def press(self, touch: Touch) -> None:
        if colour := edits.colour_at(self.document.state, *touch.pixel):
            self.bench.colour.set(colour)

    drag = press


class Selecting(CanvasTool):
    """Shift adds to the selection and Alt subtracts, whatever the bar says."""

    selects = True
    combination: Combination = "replace"

    def options(self) -> list[QWidget]:
        self.mode = ChoiceBox(
            "Selection mode",
            "Shift adds, and Alt subtracts",
            partial(setattr, self, "combination"),
            _COMBINATIONS.items(),
        )
        self.mode.display(self.combination)
        self.mode.setFixedWidth(92)
        bench = self.bench
        return [
            self.mode,
            Button("Grow", partial(grow_selection, bench, 1), "plain"),
            Button("Shrink", partial(grow_selection, bench, -1), "plain"),
            IconButton("invert", "Invert the selection", partial(invert_selection, bench)),
            IconButton("close", "Select nothing", partial(deselect, bench)),
        ]

    def combination_for(self, touch: Touch) -> Combination:
        return "subtract" if touch.alt else "add" if touch.shift else self.combination

    def select(self, mask: Raster, how: Combination) -> None:
        if mask or (how == "replace" and self.document.state.selection):
            self.bench.apply(
                self.title if mask else "Select nothing",
                lambda state: replace(state, selection=edits.combined(state.selection, mask, how)),
            )


class SelectionBrush(RoundTool, Selecting):
    name, title, keys = "select-brush", "Select by brush", ("Q", "Ctrl+M")
    hint = "Brush over what should change"
    combination: Combination = "add"
    share = 1 / 10

    def options(self) -> list[QWidget]:
        return [compact("Size", self.size), *super().options()]

    def begin(self, touch: Touch) -> Stroke:
        state, how = self.document.state, self.combination_for(touch)
        ink = edits.erase(MASK) if how == "subtract" else edits.mark
        return Stroke(Raster() if how == "replace" else state.selection, MASK, ink, state.frame)

    def with_raster(self, state: State, raster: Raster) -> State:
        return replace(state, selection=raster)


class Lasso(Selecting):
    name, title, keys = "lasso", "Select by lasso", ("L",)
    hint = "Draw around what should change"

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self.points: list[QPointF] = []

    def press(self, touch: Touch) -> None:
        self.points, self._how = [touch.at], self.combination_for(touch)

    def drag(self, touch: Touch) -> None:
        self.points.append(touch.at)

    def release(self, touch: Touch) -> None:
        self.select(self.mask(self.document.state.frame), self._how)
        self.cancel()

    def cancel(self) -> None:
        self.points = []

    def mask(self, frame: Box) -> Raster:
        return edits.polygon([(each.x(), each.y()) for each in self.points], frame)

    def outline(self) -> QPolygonF:
        return QPolygonF(self.points)

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        super().draw(painter, pointer)
        if self.points:
            shape = self.view.to_widget().map(self.outline())
            outlined(painter, lambda: painter.drawPolygon(shape))

    def reach(self) -> float | None:
        return None if self.points else 4


class Marquee(Lasso):
    name, title, keys = "marquee", "Select a rectangle", ("M",)
    hint = "Drag a rectangle over what should change"

    def mask(self, frame: Box) -> Raster:
        area = self.outline().boundingRect()
        edges = area.left(), area.top(), area.right(), area.bottom()
        return edits.rectangle(Box(*map(round, edges)).within(frame))

    def outline(self) -> QPolygonF:
        return QPolygonF(QRectF(self.points[0], self.points[-1]).normalized())


def select_all(bench: Workbench) -> None:
    bench.apply("Select all", lambda state: replace(state, selection=edits.rectangle(state.frame)))


def deselect(bench: Workbench) -> None:
    bench.apply("Select nothing", lambda x: replace(x, selection=Raster()) if x.selection else x)


def invert_selection(bench: Workbench) -> None:
    bench.compute(
        "Invert the selection", lambda x: replace(x, selection=edits.inverted(x.selection, x.frame))
    )


def grow_selection(bench: Workbench, sign: int) -> None:
    def edit(state: State) -> State:
        pixels = sign * max(round(GROWTH_SHARE * max(state.frame.size)), 1)
        new = edits.widened(state.selection, pixels, state.frame)
        return replace(state, selection=new) if state.selection else state

    bench.compute("Grow the selection" if sign > 0 else "Shrink the selection", edit)


def select_layer(bench: Workbench) -> None:
    def edit(state: State) -> State:
        if state.layer is None:
            return state
        return replace(
            state, selection=edits.shape_of(state.layer.raster, state.space, state.frame)
        )

    bench.compute("Select the layer", edit)

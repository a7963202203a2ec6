"""The tool that selects the object under a click or in a box."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPainterPath, QPolygonF
from PySide6.QtWidgets import QWidget

from calotype.images.blend import Box
from calotype_app.canvas.document import State
from calotype_app.canvas.objects import Gesture
from calotype_app.canvas.painting_tools import Selecting
from calotype_app.canvas.projection import box_around
from calotype_app.canvas.tool import Touch, outlined
from calotype_app.core.widgets.basics import IconButton
from calotype_app.session import Session

if TYPE_CHECKING:
    from calotype_app.canvas.view import CanvasView

LEAST_DRAG = 6  # pixels of the screen, below which a drag is a click
_TINT = QColor(255, 255, 255, 46)


class ObjectTool(Selecting):
    name, title, keys = "object", "Select an object", ("W",)
    hint = (
        "Click an object, or drag a box around it. Shift adds another, and Alt leaves a part out."
    )

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self._objects, self._shape = session.objects, QPainterPath()
        self._start: Touch | None = None
        self._box: QRectF | None = None
        self._objects.outlined.connect(self._trace)

    def options(self) -> list[QWidget]:
        objects = self._objects
        self.next = IconButton(
            "swap", "Next match", objects.next_reading, "Next match: a part, or the whole (N)"
        )
        subject = IconButton(
            "subject", "Select the subject", lambda: objects.select_subject(self.combination)
        )
        return [self.next, subject, *super().options()]

    def display(self, state: State) -> None:
        self.next.setEnabled(self._objects.can_refine(state))
        self._objects.prepare(self._visible())

    def hover(self, touch: Touch) -> None:
        self._objects.hover(self._gesture(touch))

    def press(self, touch: Touch) -> None:
        self._start, self._box = touch, None

    def drag(self, touch: Touch) -> None:
        if start := self._start:
            if self._box or (touch.at - start.at).manhattanLength() * self.scale >= LEAST_DRAG:
                self._box = QRectF(start.at, touch.at).normalized()
            self._objects.hover(self._gesture(start))

    def release(self, touch: Touch) -> None:
        if self._start:
            self._objects.select(self._gesture(self._start))
        self.cancel()

    def cancel(self) -> None:
        self._start = self._box = None
        self._objects.hover(None)

    def key(self, event: QKeyEvent) -> bool:
        if is_next := (event.key() == Qt.Key.Key_N and not event.modifiers()):
            self._objects.next_reading()
        return is_next

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        super().draw(painter, pointer)
        to_widget = self.view.to_widget()
        if pointer is not None:
            shape = to_widget.map(self._shape)
            painter.fillPath(shape, _TINT)
            outlined(painter, lambda: painter.drawPath(shape))
        if box := self._box:
            outlined(painter, lambda: painter.drawRect(to_widget.mapRect(box)))

    def reach(self) -> float | None:
        return None if self._box else 4

    def _gesture(self, touch: Touch) -> Gesture:
        where = box_around(self._box) if self._box else touch.pixel
        return Gesture(where, self._visible(), self.combination_for(touch))

    def _visible(self) -> Box:
        return box_around(self.view.to_widget().inverted()[0].mapRect(QRectF(self.view.rect())))

    def _trace(self) -> None:
        self._shape = QPainterPath()
        for line in self._objects.outlines:
            self._shape.addPolygon(QPolygonF([QPointF(x, y) for x, y in line.tolist()]))
            self._shape.closeSubpath()
        self.view.update()

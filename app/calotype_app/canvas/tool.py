"""What a tool is. A new one subclasses `CanvasTool`, and joins `TOOLS` in rail.py."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPen
from PySide6.QtWidgets import QWidget

from calotype.images.blend import Box
from calotype_app.canvas.document import Document, State
from calotype_app.core.widgets.basics import Label, frame, row
from calotype_app.core.widgets.fields import SliderField
from calotype_app.session import Session

if TYPE_CHECKING:
    from calotype_app.canvas.view import CanvasView


@dataclass(frozen=True)
class Touch:
    at: QPointF  # on the document's plane
    modifiers: Qt.KeyboardModifier = Qt.KeyboardModifier.NoModifier
    pressure: float = 1

    @property
    def point(self) -> tuple[float, float]:
        return self.at.x(), self.at.y()

    @property
    def pixel(self) -> tuple[int, int]:
        return math.floor(self.at.x()), math.floor(self.at.y())

    @property
    def shift(self) -> bool:
        return bool(self.modifiers & Qt.KeyboardModifier.ShiftModifier)

    @property
    def alt(self) -> bool:
        return bool(self.modifiers & Qt.KeyboardModifier.AltModifier)


class CanvasTool:
    """Mouse, pen and keys all arrive as `press`, `drag` and `release`."""

    name: ClassVar[str]  # also its icon's
    title: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    hint: ClassVar[str]
    cursor = Qt.CursorShape.CrossCursor
    selects = False  # then the selection is tinted
    waits = False  # for edits that are being computed, since it starts from their pixels
    lifted = ""  # the id of a layer that the tool draws itself for now

    def __init__(self, view: CanvasView, session: Session) -> None:
        self.view, self.session, self.bench = view, session, session.bench

    @property
    def document(self) -> Document:
        assert self.view.document
        return self.view.document

    @property
    def scale(self) -> float:
        """Pixels of the widget to one of the document."""
        return self.view.to_widget().m11()

    def options(self) -> list[QWidget]:
        """Made once, for the bar under the picture."""
        return []

    def display(self, state: State) -> None:
        """Brings the options up to date, when the tool is taken and after each step."""

    def extent(self, state: State) -> Box:
        """The part of the plane to show."""
        return state.frame

    def press(self, touch: Touch) -> None: ...

    def drag(self, touch: Touch) -> None: ...

    def release(self, touch: Touch) -> None: ...

    def hover(self, touch: Touch) -> None: ...

    def cancel(self) -> None:
        """In place of `release`."""
        self.document.preview(self.document.committed)

    def key(self, event: QKeyEvent) -> bool:
        """Whether it has taken the key."""
        return False

    def nudge(self, right: int, down: int, far: bool) -> bool:
        """Whether it has taken the arrow key, which otherwise moves the pointer."""
        return False

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        """Over the picture, in the widget's coordinates."""
        if pointer is not None:
            outlined(painter, lambda: painter.drawEllipse(pointer, 2, 2))

    def reach(self) -> float | None:
        """How far from the pointer `draw` changes as it moves. None is anywhere."""
        return None


def outlined(painter: QPainter, draw: Callable[[], object]) -> None:
    """White on dark, which shows on any picture."""
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for colour, width in ((QColor(0, 0, 0, 150), 3), (QColor("white"), 1)):
        painter.setPen(QPen(colour, width))
        draw()


def compact(caption: str, field: SliderField, slider_width: int = 72) -> QWidget:
    field.slider.setFixedWidth(slider_width)
    field.box.setFixedWidth(44)
    return frame(row(Label(caption, "muted"), field, spacing=6))

"""The one view: a picture, a picture against another, or a document with a tool on it."""

import math
from dataclasses import replace

from PySide6.QtCore import QEvent, QPointF, QRect, QRectF, QSize, Qt, Signal
from PySide6.QtGui import (
    QFocusEvent,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPointingDevice,
    QTabletEvent,
    QTransform,
)

from calotype.images.blend import Box
from calotype_app.canvas.comparison import Comparison
from calotype_app.canvas.document import Document
from calotype_app.canvas.projection import Projection, box_around, rect_of
from calotype_app.canvas.tool import CanvasTool, Touch
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.picture_view import CRISP_FROM, PictureView, checkerboard
from calotype_app.session import Session

KEY_PIXELS = 10  # how far an arrow key moves the pointer
_Key, _Button, _Type = Qt.Key, Qt.MouseButton, QEvent.Type
_Modifier = Qt.KeyboardModifier
_NONE = _Modifier.NoModifier
_ARROWS = {
    _Key.Key_Left: (-1, 0),
    _Key.Key_Up: (0, -1),
    _Key.Key_Right: (1, 0),
    _Key.Key_Down: (0, 1),
}
_ENTER, _DELETE = (_Key.Key_Return, _Key.Key_Enter), (_Key.Key_Delete, _Key.Key_Backspace)
_PEEK = _Key.Key_Backslash


class CanvasView(PictureView):
    """Space or the middle button pans. The arrow keys move the tool, and Shift presses it."""

    stepped = Signal(int)  # an arrow key asks for the next picture, or the one before
    cleared = Signal()  # Delete, on a document

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_TabletTracking)
        self.bench, self._viewer = session.bench, session.viewer
        self._candidates = candidates = session.candidates
        self.tools: dict[str, CanvasTool] = {}
        self.tool: CanvasTool | None = None  # None only pans
        self.comparison: Comparison | None = None
        self.document: Document | None = None
        self.extent = Box(0, 0, 1, 1)  # the part of the document's plane that is shown
        self.is_drawn = True  # or some of the document is still to be composited
        self._projection: Projection | None = None
        self._held: CanvasTool | None = None  # the tool whose stroke is under way
        self._last = Touch(QPointF())
        self._is_space_down = self._is_sliding = self._is_keyed = False
        watch_all(self._turn, session.viewer.view, self.bench.document, self.bench.tool)
        for source in (candidates.shown, candidates.peeking, candidates.preview):
            source.changed.connect(self.redraw)

    @property
    def before(self) -> QImage | None:
        return self.comparison.before if self.comparison else None

    @property
    def is_staging(self) -> bool:
        return bool(self._candidates.shown.value or self._candidates.preview.value)

    def to_widget(self) -> QTransform:
        """From the document's plane."""
        area = self.picture_rect()
        scale = area.width() / self.extent.size[0]
        left, top = area.left() - self.extent.left * scale, area.top() - self.extent.top * scale
        return QTransform(scale, 0, 0, scale, left, top)

    def redraw(self) -> None:
        self._follow()
        self.update()

    def pane(self) -> QRectF:
        whole = super().pane()
        return self.comparison.pane(whole) if self.comparison else whole

    def zoom_to(self, zoom: float, anchor: QPointF | None = None) -> None:
        if anchor is not None:
            anchor = QPointF(anchor.x() % self.pane().width(), anchor.y())
        super().zoom_to(zoom, anchor)

    def _turn(self) -> None:
        document, tool = self.bench.document.value, self.tools.get(self.bench.tool.value)
        if document is not self.document or tool is not self.tool:
            self._release()
        if document is not self.document:
            if self.document:
                self.document.changed.disconnect(self._follow)
            self.document = document
            self._projection = Projection(document.state) if document else None
            if document:
                document.changed.connect(self._follow)
                self.setFocus()
        self.tool, was_halved = tool if document else None, self.pane() != super().pane()
        view = None if document else self._viewer.view.value
        if view and view.before:
            split = (
                self.comparison.split if self.comparison and self.before is view.before.image else 0
            )
            self.comparison = Comparison(self, view.before.image, view.labels, view.slider, split)
        else:
            self.comparison = None
        if not document:
            self.display(view.image if view else QImage(), view.size if view else None)
        if was_halved != (self.pane() != super().pane()):
            self.fit()
        self._update_cursor()
        self.redraw()

    def _follow(self) -> None:
        if not (self.document and self._projection):
            return
        state, shown = self.document.state, self._candidates.shown.value
        extent = self.tool.extent(state) if self.tool else state.frame
        if extent != self.extent or not self.image.isNull() or self._size != QSize(*extent.size):
            self.extent = extent
            self.display(QImage(), QSize(*extent.size))
        layers = tuple(
            each for each in state.layers if not self.tool or each.id != self.tool.lifted
        )
        if shown and not self._candidates.peeking.value:
            layers = (*layers, shown)
        changed = self._projection.follow(replace(state, layers=layers))
        if self._held is None:
            self.update()
        elif changed:
            self.update(
                self.to_widget().mapRect(rect_of(changed)).toAlignedRect().adjusted(-2, -2, 2, 2)
            )

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (self.document and self._projection):
            super().paintEvent(event)
            return
        projection, to_widget, area = self._projection, self.to_widget(), self.picture_rect()
        visible = box_around(to_widget.inverted()[0].mapRect(area & QRectF(self.rect())))
        if min(visible.size) < 1:
            return
        was_drawn = self.is_drawn
        self.is_drawn = projection.refresh(visible, self.zoom)
        with QPainter(self) as painter:
            painter.setClipRect(area.toRect())
            frame = to_widget.mapRect(rect_of(self.document.state.frame))
            painter.fillRect(frame.toRect().adjusted(1, 1, -1, -1), checkerboard())
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self.zoom < CRISP_FROM)
            painter.drawImage(to_widget.mapRect(rect_of(projection.box)), projection.image)
            if (preview := self._candidates.preview.value) and not self._candidates.peeking.value:
                painter.drawImage(to_widget.mapRect(rect_of(preview.box)), preview.image)
            if projection.state.selection and (self._held or not self.is_staging):
                self._draw_outline(painter, projection, event.rect() & area.toAlignedRect())
            painter.setClipping(False)
            if self.tool and (self._held or not self.is_staging):
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self.tool.draw(painter, self._pointer)
        if not (was_drawn and self.is_drawn):
            self.update()

    def _draw_outline(self, painter: QPainter, projection: Projection, area: QRect) -> None:
        if not area.isEmpty():
            washed = bool(self.tool and self.tool.selects)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)
            painter.drawImage(
                area.topLeft(), projection.outline(self.to_widget(), area, washed=washed)
            )

    def draw(self, painter: QPainter, area: QRectF) -> None:
        if self.comparison:
            self.comparison.draw(painter, area)
        else:
            super().draw(painter, area)

    def event(self, event: QEvent) -> bool:
        if event.type() == _Type.ShortcutOverride and isinstance(event, QKeyEvent):
            key = _Key(event.key())
            has_escape = self.comparison or self._held or self._candidates.shown.value
            if (key == _Key.Key_Escape and has_escape) or (
                key in _DELETE and self.document and not event.modifiers()
            ):
                event.accept()
                return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, candidates = _Key(event.key()), self._candidates
        if key == _Key.Key_Escape and self._held:
            held, self._held = self._held, None
            held.cancel()
            self.update()
        elif key == _Key.Key_Escape and self.comparison:
            self._viewer.stop_comparing()
        elif key in (_Key.Key_Space, _PEEK):
            self._hold(key, True)
        elif key in _ARROWS:
            self._arrow(*_ARROWS[key], event.modifiers())
        elif candidates.shown.value and key in _ENTER:
            candidates.keep()
        elif candidates.shown.value and key in _DELETE:
            candidates.reject()
        elif candidates.shown.value and key == _Key.Key_Escape:
            candidates.dismiss()
        elif self.document and key in _DELETE:
            self.cleared.emit()
        elif self.tool and key in _ENTER and not candidates.awaited.value:  # or it came early
            self._press(self._touch(self._pointer or self.picture_rect().center()))
            self._release()
        elif not (self.tool and self.tool.key(event)):
            super().keyPressEvent(event)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if event.key() == _Key.Key_Shift and self._is_keyed:
            self._release()
        elif not event.isAutoRepeat():
            self._hold(_Key(event.key()), False)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._release()
        for key in (_Key.Key_Space, _PEEK):
            self._hold(key, False)

    def _hold(self, key: Qt.Key, is_down: bool) -> None:
        if key == _Key.Key_Space:
            self._is_space_down = is_down
            self._update_cursor()
        elif key == _PEEK:
            self._candidates.peeking.set(is_down)

    def _arrow(self, right: int, down: int, modifiers: _Modifier) -> None:
        is_shifted = bool(modifiers & _Modifier.ShiftModifier)
        if self._is_space_down or (self.document and not self.tool and not self.is_staging):
            self._move_to(self._pan - QPointF(right, down) * 4 * KEY_PIXELS)
        elif self._candidates.shown.value:
            self._candidates.step(right + down)
        elif self.comparison and self.comparison.slider:
            self.comparison.nudge(right + down)
        elif self.tool is None:
            self.stepped.emit(right + down)
        elif not self.tool.nudge(right, down, is_shifted):
            start = self._pointer or self.picture_rect().center()
            if is_shifted and not self._held:
                self._press(self._touch(start))
                self._is_keyed = True
            self._point(start + QPointF(right, down) * KEY_PIXELS)

    def tabletEvent(self, event: QTabletEvent) -> None:
        """What is not a stroke comes again as a mouse event."""
        is_tip = event.button() == _Button.LeftButton and not self._is_space_down
        if event.type() == _Type.TabletPress and is_tip and self.tool:
            is_eraser = event.pointerType() == QPointingDevice.PointerType.Eraser
            self.setFocus()
            touch = self._touch(event.position(), event.modifiers(), event.pressure())
            self._press(touch, self.tools["eraser"] if is_eraser else None)
        elif event.type() == _Type.TabletMove and self._held:
            self._point(event.position(), event.modifiers(), event.pressure())
        elif event.type() == _Type.TabletRelease and self._held:
            self._release()
        else:
            event.ignore()
            return
        event.accept()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self.tool:
            self.mousePressEvent(event)
        else:
            super().mouseDoubleClickEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        if event.button() == _Button.LeftButton and not self._is_space_down:
            self._press(self._touch(event.position(), event.modifiers()))
            self._is_sliding = self._takes_slider(event)
            if self._is_sliding:
                self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._is_sliding and self.comparison:
            self.comparison.slide_to(event.position().x())
        elif self._held or (self.tool and not event.buttons()):
            self._point(event.position(), event.modifiers())
        elif self.document and event.buttons() and not self._overflows():
            self._pointer = event.position()  # its file may be behind, so it is not dragged out
        else:
            super().mouseMoveEvent(event)
            self._update_cursor()
            if self._takes_slider(event):
                self.setCursor(Qt.CursorShape.SplitHCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == _Button.LeftButton:
            self._is_sliding = False
            self._release()

    def _takes_slider(self, event: QMouseEvent) -> bool:
        comparison = self.comparison
        if comparison is None or not comparison.slider:
            return False
        return comparison.is_near(event.position().x()) or not self._overflows()

    def _touch(self, place: QPointF, modifiers: _Modifier = _NONE, pressure: float = 1) -> Touch:
        return Touch(self.to_widget().inverted()[0].map(place), modifiers, pressure)

    def _press(self, touch: Touch, tool: CanvasTool | None = None) -> None:
        tool = tool or self.tool
        if tool and not self._held and not (tool.waits and self.bench.working.value):
            self._candidates.put_away()
            self._held, self._last = tool, touch
            self._held.display(self._held.document.state)  # a pen's eraser has not been taken
            self._held.press(touch)
            self.update()

    def _point(self, place: QPointF, modifiers: _Modifier = _NONE, pressure: float = 1) -> None:
        old, self._pointer = self._pointer or place, place
        self._last = self._touch(place, modifiers, pressure)
        if tool := self._held or self.tool:
            (tool.drag if self._held else tool.hover)(self._last)
            if (reach := tool.reach()) is None:
                self.update()
            else:
                margin = math.ceil(reach) + 4
                passed = QRectF(old, place).normalized().toAlignedRect()
                self.update(passed.adjusted(-margin, -margin, margin, margin))

    def _release(self) -> None:
        held, self._held, self._is_keyed = self._held, None, False
        if held:
            held.release(self._last)
            self.redraw()

    def _update_cursor(self) -> None:
        if self.tool and not self._is_space_down:
            self.setCursor(self.tool.cursor)
        else:
            super()._update_cursor()

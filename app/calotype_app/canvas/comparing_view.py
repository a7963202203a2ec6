"""The finished picture, alone or against another: side by side, or under a slider."""

from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QKeyEvent, QMouseEvent, QPainter, QPen

from calotype_app.core.widgets.basics import takes_escape
from calotype_app.core.widgets.picture_view import PictureView

GRIP = 14  # how near the pointer must be to take the slider
KEY_STEP = 0.05
_ARROWS = {Qt.Key.Key_Left: -1, Qt.Key.Key_Up: -1, Qt.Key.Key_Right: 1, Qt.Key.Key_Down: 1}


class ComparingView(PictureView):
    """Both pictures share one zoom and pan. The arrow keys move the slider, if there is one."""

    stepped = Signal(int)  # an arrow key asks for the next picture, or the one before
    escaped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.before: QImage | None = None
        self.slider = False
        self.split = 0.5  # of the part of the picture that is in sight
        self._sliding = False

    def compare_with(self, before: QImage | None, *, slider: bool) -> None:
        was_halved = self._is_halved()
        self.before, self.slider = before, slider and before is not None
        if self._is_halved() != was_halved:
            self.fit()
        self.update()

    def pane(self) -> QRectF:
        whole = super().pane()
        return whole.adjusted(0, 0, -whole.width() / 2, 0) if self._is_halved() else whole

    def zoom_to(self, zoom: float, anchor: QPointF | None = None) -> None:
        if anchor is not None:
            anchor = QPointF(anchor.x() % self.pane().width(), anchor.y())
        super().zoom_to(zoom, anchor)

    def draw(self, painter: QPainter, area: QRectF) -> None:
        if self.before is None:
            super().draw(painter, area)
            return
        fitted = QSizeF(self.before.size()).scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio)
        its_area = QRectF(QPointF(), fitted)
        its_area.moveCenter(area.center())
        pane = self.pane()
        if self.slider:
            left = QRectF(0, 0, self._slider_x(), pane.height())
            right, shift = pane.adjusted(left.width(), 0, 0, 0), 0.0
        else:
            left, shift = pane.adjusted(0, 0, -1, 0), pane.width()
            right = left.translated(shift + 1, 0)
        painter.setClipRect(left)
        self.draw_image(painter, its_area, self.before)
        painter.setClipRect(right)
        self.draw_image(painter, area.translated(shift, 0), self.image)
        painter.setClipping(False)
        if self.slider:
            self._draw_slider(painter, area & pane)

    def event(self, event: QEvent) -> bool:
        is_comparing = isinstance(event, QKeyEvent) and self.before is not None
        if is_comparing and takes_escape(event, self.escaped.emit):
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        step = _ARROWS.get(Qt.Key(event.key()))
        if step is None:
            super().keyPressEvent(event)
        elif self.slider:
            self._slide_to(self.split + step * KEY_STEP)
        else:
            self.stepped.emit(step)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._sliding = event.button() == Qt.MouseButton.LeftButton and self._takes_slider(event)
        if self._sliding:
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._sliding:
            shown = self.picture_rect() & self.pane()
            self._slide_to((event.position().x() - shown.left()) / shown.width())
            return
        super().mouseMoveEvent(event)
        if self._takes_slider(event):
            self.setCursor(Qt.CursorShape.SplitHCursor)
        else:
            self._update_cursor()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._sliding = False

    def _is_halved(self) -> bool:
        return self.before is not None and not self.slider

    def _takes_slider(self, event: QMouseEvent) -> bool:
        is_near = abs(event.position().x() - self._slider_x()) <= GRIP
        return self.slider and (is_near or not self._overflows())

    def _slider_x(self) -> float:
        shown = self.picture_rect() & self.pane()
        return shown.left() + shown.width() * self.split

    def _slide_to(self, split: float) -> None:
        self.split = min(max(split, 0), 1)
        self.update()

    def _draw_slider(self, painter: QPainter, shown: QRectF) -> None:
        x, y = self._slider_x(), shown.center().y()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setBrush(QColor("white"))
        for colour, width in ((QColor(0, 0, 0, 110), 4), (QColor("white"), 2)):
            painter.setPen(QPen(colour, width))
            painter.drawLine(QPointF(x, shown.top()), QPointF(x, shown.bottom()))
            painter.drawEllipse(QPointF(x, y), 11, 11)
        painter.setPen(QPen(QColor("#333333"), 1.5))
        for side in (-1, 1):
            base, tip = x + 3 * side, x + 7 * side
            painter.drawPolyline([QPointF(base, y - 4), QPointF(tip, y), QPointF(base, y + 4)])

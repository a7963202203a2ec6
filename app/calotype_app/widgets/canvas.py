"""The start image, with the brush that paints a mask over it."""

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen

from calotype_app.state.mask import Mask
from calotype_app.widgets.basics import takes_escape
from calotype_app.widgets.picture_view import PictureView

MASK_OPACITY = 0.55


class Canvas(PictureView):
    """The left button paints, the right one erases, and the middle one pans."""

    stroke_ended = Signal()
    escaped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Start image and mask")
        self.painted: Mask | None = None
        self.brush_width = 40.0  # on the screen
        self.erasing = False

    def draw(self, painter: QPainter, area: QRectF) -> None:
        super().draw(painter, area)
        if self.painted:
            painter.setOpacity(MASK_OPACITY)
            painter.drawImage(area, self.painted.overlay)
            painter.setOpacity(1)
            self._draw_brush(painter)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        if self.painted and event.button() != Qt.MouseButton.MiddleButton:
            self.painted.remember()
            self._paint_to(event, self.painted)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() & Qt.MouseButton.MiddleButton:
            super().mouseMoveEvent(event)
        elif event.buttons() and self.painted and self._pointer is not None:
            self._paint_to(event, self.painted)
        self._pointer = event.position()
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.MiddleButton:
            self.stroke_ended.emit()

    def event(self, event: QEvent) -> bool:
        return takes_escape(event, lambda: self.escaped.emit()) or super().event(event)

    def _update_cursor(self) -> None:
        self.setCursor(Qt.CursorShape.CrossCursor)

    def _paint_to(self, event: QMouseEvent, mask: Mask) -> None:
        area = self.picture_rect()
        scale = mask.overlay.width() / area.width()
        start, end = self._pointer or event.position(), event.position()
        mask.paint(
            (start - area.topLeft()) * scale,
            (end - area.topLeft()) * scale,
            self.brush_width * scale,
            erase=self.erasing or bool(event.buttons() & Qt.MouseButton.RightButton),
        )
        self.update()

    def _draw_brush(self, painter: QPainter) -> None:
        if self._pointer is None:
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for colour, width in ((QColor(0, 0, 0, 150), 3), (QColor("white"), 1)):
            painter.setPen(QPen(colour, width))
            painter.drawEllipse(self._pointer, self.brush_width / 2, self.brush_width / 2)

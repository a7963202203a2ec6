"""A picture, with zoom and pan."""

from functools import cache

from cachetools import LRUCache
from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QImage,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QWidget

MARGIN = 10
ZOOM_LIMITS = (0.02, 32.0)
ZOOM_STEP = 1.25
MAX_FITTED_ZOOM = 4.0
CRISP_FROM = 4.0  # beyond this zoom, people want to see the pixels
CHECKER_SIDE = 8


class PictureView(QWidget):
    """`zoom` counts screen pixels per picture pixel, so 1 is sharp at any display scale."""

    zoomed = Signal()
    dragged_out = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Picture")
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setMinimumSize(120, 100)
        self.image = QImage()
        self._reduced: LRUCache[tuple[int, int, int], QImage] = LRUCache(2)
        self._size = QSizeF()
        self._zoom: float | None = None  # None fits the picture to the widget
        self._pan = QPointF()  # from the widget's centre to the picture's
        self._pointer: QPointF | None = None
        self._pressed_at = QPointF()

    def display(self, image: QImage, size: QSize | None = None) -> None:
        """Show `image` stretched to `size`."""
        shown = QSizeF(size or image.size())
        self.image = image
        if shown != self._size:  # pictures of one size keep the view, for comparing details
            self._size = shown
            self.fit()
        self._update_cursor()
        self.update()

    @property
    def zoom(self) -> float:
        if self._zoom is not None or self._size.isEmpty():
            return self._zoom or 1.0
        across = (self.pane().width() - 2 * MARGIN) / self._size.width()
        down = (self.height() - 2 * MARGIN) / self._size.height()
        return min(across, down, MAX_FITTED_ZOOM) * self.devicePixelRatioF()

    def pane(self) -> QRectF:
        """The part of the widget that the picture is fitted into."""
        return QRectF(self.rect())

    def picture_rect(self) -> QRectF:
        area = QRectF(QPointF(), self._size * self.zoom / self.devicePixelRatioF())
        area.moveCenter(self._centre() + self._pan)
        return area

    def fit(self) -> None:
        self._zoom = None
        self._move_to(QPointF())

    def zoom_to(self, zoom: float, anchor: QPointF | None = None) -> None:
        """The point under `anchor` stays where it is."""
        offset = QPointF() if anchor is None else anchor - self._centre()
        zoom = min(max(zoom, ZOOM_LIMITS[0]), ZOOM_LIMITS[1])
        pan = offset + (self._pan - offset) * (zoom / self.zoom)
        self._zoom = zoom
        self._move_to(pan)

    def zoom_by(self, steps: float, anchor: QPointF | None = None) -> None:
        self.zoom_to(self.zoom * ZOOM_STEP**steps, anchor)

    def toggle_zoom(self, anchor: QPointF | None = None) -> None:
        if self._zoom is None:
            self.zoom_to(1.0, anchor)
        else:
            self.fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.image.isNull():
            with QPainter(self) as painter:
                smooth = self._zoom is None or self._zoom < CRISP_FROM
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, smooth)
                self.draw(painter, self.picture_rect())

    def draw(self, painter: QPainter, area: QRectF) -> None:
        self.draw_image(painter, area, self.image)

    def draw_image(self, painter: QPainter, area: QRectF, image: QImage) -> None:
        if image.hasAlphaChannel():
            painter.fillRect(area, checkerboard())
        size = (area.size() * self.devicePixelRatioF()).toSize()
        if size.width() < 0.7 * image.width():
            # QPainter samples only four pixels when it shrinks, which makes fine detail sparkle.
            key = image.cacheKey(), size.width(), size.height()
            if key not in self._reduced:
                self._reduced[key] = image.scaled(
                    size, mode=Qt.TransformationMode.SmoothTransformation
                )
            image = self._reduced[key]
        painter.drawImage(area, image)

    def event(self, event: QEvent) -> bool:
        pinch = Qt.NativeGestureType.ZoomNativeGesture
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == pinch:
            self.zoom_to(self.zoom * (1 + event.value()), event.position())
            return True
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._move_to(self._pan)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.zoom_by(event.angleDelta().y() / 120, event.position())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.toggle_zoom(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pointer = self._pressed_at = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() and self._pointer is not None:
            if self._overflows():
                self._move_to(self._pan + event.position() - self._pointer)
            elif event.buttons() == Qt.MouseButton.LeftButton and self._has_left_press(event):
                self.dragged_out.emit()
        self._pointer = event.position()

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer = None
        self.update()

    def _centre(self) -> QPointF:
        return self.pane().center()

    def _overflows(self) -> bool:
        return not self.pane().contains(self.picture_rect())

    def _has_left_press(self, event: QMouseEvent) -> bool:
        distance = (event.position() - self._pressed_at).manhattanLength()
        return distance >= QApplication.startDragDistance()

    def _move_to(self, pan: QPointF) -> None:
        shown = self.picture_rect()
        spare_x = max(0.0, (shown.width() - self.pane().width()) / 2 + MARGIN)
        spare_y = max(0.0, (shown.height() - self.height()) / 2 + MARGIN)
        self._pan = QPointF(
            min(max(pan.x(), -spare_x), spare_x), min(max(pan.y(), -spare_y), spare_y)
        )
        self._update_cursor()
        self.update()
        self.zoomed.emit()

    def _update_cursor(self) -> None:
        if self._overflows():
            self.setCursor(Qt.CursorShape.OpenHandCursor)
        else:
            self.unsetCursor()


@cache
def checkerboard() -> QPixmap:
    """What shows through a transparent picture, in greys that suit both themes."""
    tile = QPixmap(2 * CHECKER_SIDE, 2 * CHECKER_SIDE)
    tile.fill(QColor("#b4b4b4"))
    with QPainter(tile) as painter:
        for corner in (0, CHECKER_SIDE):
            painter.fillRect(corner, corner, CHECKER_SIDE, CHECKER_SIDE, QColor("#8e8e8e"))
    return tile

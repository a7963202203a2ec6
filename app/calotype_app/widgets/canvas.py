"""The picture, with zoom and pan, and the brush that paints a mask over it."""

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QWidget

from calotype_app.state.mask import Mask

MARGIN = 16
ZOOM_LIMITS = (0.02, 32.0)
ZOOM_STEP = 1.25
MAX_FITTED_ZOOM = 3.0
CRISP_FROM = 4.0  # beyond this zoom, people want to see the pixels
MASK_OPACITY = 0.55


class Canvas(QWidget):
    """`zoom` counts screen pixels per picture pixel, so 1 is sharp at any display scale."""

    zoomed = Signal()
    dragged_out = Signal()
    stroke_ended = Signal()
    escaped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Picture")
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setMinimumSize(200, 120)
        self.image = QImage()
        self.brush_width = 40.0  # on the screen
        self.erasing = False
        self._size = QSizeF()
        self._mask: Mask | None = None
        self._zoom: float | None = None  # None fits the picture to the widget
        self._pan = QPointF()  # from the widget's centre to the picture's
        self._pointer: QPointF | None = None
        self._pressed_at = QPointF()

    def display(self, image: QImage, size: QSize | None = None, mask: Mask | None = None) -> None:
        """Show `image` stretched to `size`. With a mask, the mouse paints."""
        shown = QSizeF(size or image.size())
        self.image, self._mask = image, mask
        if shown != self._size:  # pictures of one size keep the view, for comparing details
            self._size = shown
            self.fit()
        self._update_cursor()
        self.update()

    @property
    def zoom(self) -> float:
        if self._zoom is not None or self._size.isEmpty():
            return self._zoom or 1.0
        across = (self.width() - 2 * MARGIN) / self._size.width()
        down = (self.height() - 2 * MARGIN) / self._size.height()
        return min(across, down, MAX_FITTED_ZOOM) * self.devicePixelRatioF()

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
        if self.image.isNull():
            return
        area = self.picture_rect()
        magnification = area.width() * self.devicePixelRatioF() / self.image.width()
        with QPainter(self) as painter:
            smooth = self._zoom is None or self._zoom < CRISP_FROM
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, smooth)
            painter.drawImage(area, self._reduced(area) if magnification < 0.7 else self.image)
            if self._mask:
                painter.setOpacity(MASK_OPACITY)
                painter.drawImage(area, self._mask.overlay)
                painter.setOpacity(1)
                self._paint_brush(painter)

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
        if self._mask:
            self.mousePressEvent(event)
        else:
            self.toggle_zoom(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pointer = self._pressed_at = event.position()
        if self._mask and event.button() != Qt.MouseButton.MiddleButton:
            self._mask.remember()
            self._paint_to(event, self._mask)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        buttons = event.buttons()
        if buttons and self._pointer is not None:
            if self._mask and not buttons & Qt.MouseButton.MiddleButton:
                self._paint_to(event, self._mask)
            elif self._overflows():
                self._move_to(self._pan + event.position() - self._pointer)
            elif buttons == Qt.MouseButton.LeftButton and self._has_left_press(event):
                self.dragged_out.emit()
        self._pointer = event.position()
        if self._mask:
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._mask and event.button() != Qt.MouseButton.MiddleButton:
            self.stroke_ended.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer = None
        self.update()

    def _centre(self) -> QPointF:
        return QRectF(self.rect()).center()

    def _overflows(self) -> bool:
        return not QRectF(self.rect()).contains(self.picture_rect())

    def _has_left_press(self, event: QMouseEvent) -> bool:
        distance = (event.position() - self._pressed_at).manhattanLength()
        return distance >= QApplication.startDragDistance()

    def _move_to(self, pan: QPointF) -> None:
        shown = self.picture_rect()
        spare_x = max(0.0, (shown.width() - self.width()) / 2 + MARGIN)
        spare_y = max(0.0, (shown.height() - self.height()) / 2 + MARGIN)
        self._pan = QPointF(
            min(max(pan.x(), -spare_x), spare_x), min(max(pan.y(), -spare_y), spare_y)
        )
        self._update_cursor()
        self.update()
        self.zoomed.emit()

    def _update_cursor(self) -> None:
        if self._mask:
            self.setCursor(Qt.CursorShape.CrossCursor)
        elif self._overflows():
            self.setCursor(Qt.CursorShape.OpenHandCursor)
        else:
            self.unsetCursor()

    def _reduced(self, area: QRectF) -> QImage:
        """QPainter samples only four pixels when it shrinks, which makes fine detail sparkle."""
        return self.image.scaled(
            (area.size() * self.devicePixelRatioF()).toSize(),
            mode=Qt.TransformationMode.SmoothTransformation,
        )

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

    def _paint_brush(self, painter: QPainter) -> None:
        if self._pointer is None:
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for colour, width in ((QColor(0, 0, 0, 150), 3), (QColor("white"), 1)):
            painter.setPen(QPen(colour, width))
            painter.drawEllipse(self._pointer, self.brush_width / 2, self.brush_width / 2)

"""The start image with its mask and the tools that paint it, or with its margins."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QKeySequence, QMouseEvent, QPainter, QPen, QShortcut
from PySide6.QtWidgets import QSlider, QStackedWidget, QWidget

from calotype_app.canvas.extend_view import ExtendView
from calotype_app.canvas.mask import MaskImage, Masking, Painting
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    column,
    describe,
    frame,
    row,
    takes_escape,
)
from calotype_app.core.widgets.picture_view import PictureView

MASK_OPACITY = 0.55
BRUSH_WIDTHS = (4, 200)


class Canvas(PictureView):
    """The left button paints, the right one erases, and the middle one pans."""

    stroke_ended = Signal()
    escaped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Start image and mask")
        self.painted: MaskImage | None = None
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

    def _paint_to(self, event: QMouseEvent, mask: MaskImage) -> None:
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


class MaskTools(QWidget):
    def __init__(self, canvas: Canvas, masking: Masking) -> None:
        super().__init__()
        self._canvas, self._masking = canvas, masking
        self.brush = IconButton("brush", "Brush", partial(self._erase, False))
        self.eraser = IconButton(
            "eraser", "Eraser", partial(self._erase, True), "Eraser (or hold the right button)"
        )
        self.brush_width = QSlider(Qt.Orientation.Horizontal)
        describe(self.brush_width, "Brush size", "Brush size ([ and ])")
        self.brush_width.setRange(*BRUSH_WIDTHS)
        self.brush_width.setValue(round(canvas.brush_width))
        self.brush_width.setFixedWidth(110)
        self.brush_width.valueChanged.connect(self._resize_brush)
        self.undo = IconButton(
            "undo", "Undo", partial(self._change, MaskImage.undo), "Undo (Ctrl+Z)"
        )
        self.invert = IconButton(
            "invert", "Invert the mask", partial(self._change, MaskImage.invert)
        )
        self.clear = IconButton("trash", "Clear the mask", partial(self._change, MaskImage.clear))
        self.done = Button("Done", masking.leave)
        hint = ElidedLabel("Paint over what should change", "muted")
        tools = (self.brush, self.eraser, self.brush_width, self.undo, self.invert, self.clear)
        self.setLayout(row(hint, *tools, self.done, spacing=4))
        for button in (self.brush, self.eraser):
            button.setCheckable(True)
        self._erase(False)
        canvas.stroke_ended.connect(masking.keep_mask)
        canvas.escaped.connect(masking.leave)
        self._bind(QKeySequence.StandardKey.Undo, self.undo.click)
        self._bind("[", lambda: self.brush_width.setValue(round(canvas.brush_width / 1.25)))
        self._bind("]", lambda: self.brush_width.setValue(round(canvas.brush_width * 1.25)))

    def _bind(self, keys: QKeySequence.StandardKey | str, action: Callable[[], object]) -> None:
        QShortcut(QKeySequence(keys), self).activated.connect(action)

    def _erase(self, erasing: bool) -> None:
        self._canvas.erasing = erasing
        self.brush.setChecked(not erasing)
        self.eraser.setChecked(erasing)

    def _resize_brush(self, width: int) -> None:
        self._canvas.brush_width = width
        self._canvas.update()

    def _change(self, change: Callable[[MaskImage], None]) -> None:
        if painting := self._masking.painting.value:
            change(painting.mask)
            self._masking.keep_mask()
            self._canvas.update()


class MaskPage(QStackedWidget):
    def __init__(self, masking: Masking) -> None:
        super().__init__()
        self.canvas = Canvas()
        self.tools = MaskTools(self.canvas, masking)
        self.extending = ExtendView(masking)
        layout = column(self.canvas, row(self.tools, margins=(14, 0, 14, 0)), spacing=0)
        layout.setStretch(0, 1)
        self._painting = frame(layout)
        self.addWidget(self._painting)
        self.addWidget(self.extending)
        masking.painting.watch(self._display)

    def _display(self, painting: Painting | None) -> None:
        self.canvas.painted = painting.mask if painting else None
        self.canvas.display(painting.image if painting else QImage())
        is_extending = painting is not None and painting.extending
        self.setCurrentWidget(self.extending if is_extending else self._painting)
        self.setFocusProxy(self.extending if is_extending else self.canvas)
        if painting:
            self.setFocus()

"""The start image with its mask and the tools that paint it, or with its margins."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QKeySequence, QShortcut
from PySide6.QtWidgets import QSlider, QStackedWidget, QWidget

from calotype_app.state.mask import Mask
from calotype_app.state.masking import Masking, Painting
from calotype_app.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    column,
    describe,
    frame,
    row,
)
from calotype_app.widgets.canvas import Canvas
from calotype_app.widgets.extend_view import ExtendView

BRUSH_WIDTHS = (4, 200)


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
        self.undo = IconButton("undo", "Undo", partial(self._change, Mask.undo), "Undo (Ctrl+Z)")
        self.invert = IconButton("invert", "Invert the mask", partial(self._change, Mask.invert))
        self.clear = IconButton("trash", "Clear the mask", partial(self._change, Mask.clear))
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

    def _change(self, change: Callable[[Mask], None]) -> None:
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

"""A picture with the frame that an export keeps, which can be dragged or moved with the arrows."""

from collections.abc import Callable

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import describe
from calotype_app.core.widgets.tiles import paint_tile, paint_veil, rounded, within
from calotype_app.gallery.export import ExportOptions

SIDE = 360
MARGIN = 14
KEY_STEP = 0.05
_KEYS = {Qt.Key.Key_Left: -1, Qt.Key.Key_Up: -1, Qt.Key.Key_Right: 1, Qt.Key.Key_Down: 1}


class CropView(QWidget):
    def __init__(self, image: QImage, moved: Callable[[float], object]) -> None:
        super().__init__()
        describe(self, "Crop", "Drag the frame, or move it with the arrow keys")
        self.setFixedSize(SIDE, SIDE)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._size, self._moved = (image.width(), image.height()), moved
        self._options = ExportOptions()
        self._held = QPointF(), 0.5
        room = QRectF(self.rect()).adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN)
        self._area = within(room, QSizeF(image.size()))
        # Unsmoothed, which takes no time at any size. Painting smooths the rest of the way.
        is_large = max(self._size) > 4 * SIDE
        self._image = image.scaled((self._area.size() * 4).toSize()) if is_large else image

    def display(self, options: ExportOptions) -> None:
        self._options = options
        self.setCursor(
            Qt.CursorShape.OpenHandCursor if self._play() else Qt.CursorShape.ArrowCursor
        )
        self.update()

    def kept(self) -> QRectF:
        if self._image.isNull():
            return self._area
        left, top, right, bottom = self._options.crop_for(self._size)
        scale = self._area.width() / self._size[0]
        corner = self._area.topLeft() + QPointF(left, top) * scale
        return QRectF(corner, QSizeF(right - left, bottom - top) * scale)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.colours()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(rounded(self.rect(), 10), QColor(colours.backdrop))
            if not self._image.isNull():
                paint_tile(painter, self._area.toRect(), self._image, 0)
            if self._play():
                paint_veil(painter, self._area, self.kept(), "black")
            if self._play() or self.hasFocus():
                painter.setPen(QPen(QColor(colours.accent if self.hasFocus() else "white"), 1.5))
                painter.drawRect(self.kept())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._held = event.position(), self._options.crop_at

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if play := self._play():
            moved, is_across = event.position() - self._held[0], self._spare().width() == play
            self._move_to(self._held[1] + (moved.x() if is_across else moved.y()) / play)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if step := _KEYS.get(Qt.Key(event.key())):
            self._move_to(self._options.crop_at + step * KEY_STEP)
        else:
            super().keyPressEvent(event)

    def _spare(self) -> QSizeF:
        return self._area.size() - self.kept().size()

    def _play(self) -> float:
        """How far the frame can move."""
        play = max(self._spare().width(), self._spare().height())
        return play if play > 0.01 else 0

    def _move_to(self, place: float) -> None:
        self._moved(min(max(place, 0.0), 1.0))

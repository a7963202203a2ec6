"""A picture that a job reads, small and whole, with what would be cropped off dimmed."""

from collections.abc import Callable

from PySide6.QtCore import QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QAbstractButton

from calotype_app.widgets import theme
from calotype_app.widgets.basics import describe

_KEEP = Qt.AspectRatioMode.KeepAspectRatio


class Thumbnail(QAbstractButton):
    def __init__(self, side: int, name: str, hint: str, clicked: Callable[[], object]) -> None:
        super().__init__()
        describe(self, name, hint)
        self.setFixedSize(side, side)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.clicked.connect(lambda: clicked())
        self.image = self._reduced = QImage()
        self._crop: tuple[int, int] | None = None

    def display(self, image: QImage) -> None:
        if image.cacheKey() != self.image.cacheKey():
            self.image = self._reduced = image
            if not image.isNull():
                smooth = Qt.TransformationMode.SmoothTransformation
                self._reduced = image.scaled(self.size() * 2, _KEEP, smooth)
            self.update()

    def crop_to(self, shape: tuple[int, int] | None) -> None:
        self._crop = shape
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        whole, colours = QRectF(self.rect()), theme.colours()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            if self.image.isNull():
                painter.fillRect(whole, QColor(colours.hover))
            else:
                area = _within(whole, QSizeF(self.image.size()))
                painter.drawImage(area, self._reduced)
                if self._crop:
                    lost = QPainterPath()
                    lost.addRect(area)
                    lost.addRect(_within(area, QSizeF(*self._crop)))
                    veil = QColor(colours.field)
                    veil.setAlphaF(0.75)
                    painter.fillPath(lost, veil)
            if self.hasFocus():
                painter.setPen(QColor(colours.accent))
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))


def _within(area: QRectF, shape: QSizeF) -> QRectF:
    fitted = QRectF(area.topLeft(), shape.scaled(area.size(), _KEEP))
    fitted.moveCenter(area.center())
    return fitted

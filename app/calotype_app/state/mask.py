"""The area of a start picture that is to be repainted."""

from collections import deque

from PySide6.QtCore import QPointF, QSize, Qt
from PySide6.QtGui import QBrush, QColor, QImage, QLinearGradient, QPainter, QPen

STRIPES = (QColor("#19d3ff"), QColor("#0b6fa8"))  # which show on a picture of any colour
UNDO_STEPS = 30

_Mode = QPainter.CompositionMode


class Mask:
    """`overlay` is striped where the picture is repainted, and transparent elsewhere."""

    def __init__(self, size: QSize, grey: QImage | None = None) -> None:
        self.overlay = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
        self.overlay.fill(Qt.GlobalColor.transparent)
        self._stripes = _stripes(max(size.width(), size.height()) / 80)
        self._history: deque[QImage] = deque(maxlen=UNDO_STEPS)
        if grey is not None:
            coverage = grey.scaled(size).convertToFormat(QImage.Format.Format_Grayscale8)
            coverage.reinterpretAsFormat(QImage.Format.Format_Alpha8)
            self._restore(coverage)

    def grey(self) -> QImage | None:
        """White where the picture is repainted, or None if that is nowhere."""
        coverage = self._coverage()
        blank = QImage(coverage.size(), coverage.format())
        blank.fill(0)
        if coverage == blank:
            return None
        coverage.reinterpretAsFormat(QImage.Format.Format_Grayscale8)
        return coverage

    def remember(self) -> None:
        """Begin a change that `undo` takes back."""
        self._history.append(self._coverage())

    def undo(self) -> None:
        if self._history:
            self._restore(self._history.pop())

    def paint(self, start: QPointF, end: QPointF, width: float, *, erase: bool) -> None:
        with QPainter(self.overlay) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setCompositionMode(
                _Mode.CompositionMode_Clear if erase else _Mode.CompositionMode_SourceOver
            )
            painter.setPen(QPen(self._stripes, width, c=Qt.PenCapStyle.RoundCap))
            painter.drawPoint(end)
            painter.drawLine(start, end)

    def clear(self) -> None:
        self.remember()
        self.overlay.fill(Qt.GlobalColor.transparent)

    def invert(self) -> None:
        self.remember()
        with QPainter(self.overlay) as painter:
            painter.setCompositionMode(_Mode.CompositionMode_SourceOut)
            painter.fillRect(self.overlay.rect(), self._stripes)

    def _coverage(self) -> QImage:
        return self.overlay.convertToFormat(QImage.Format.Format_Alpha8)

    def _restore(self, coverage: QImage) -> None:
        with QPainter(self.overlay) as painter:
            painter.fillRect(self.overlay.rect(), self._stripes)
            painter.setCompositionMode(_Mode.CompositionMode_DestinationIn)
            painter.drawImage(0, 0, coverage)


def _stripes(period: float) -> QBrush:
    gradient = QLinearGradient(0, 0, period, period)
    gradient.setSpread(QLinearGradient.Spread.ReflectSpread)
    gradient.setStops([(0.4, STRIPES[0]), (0.6, STRIPES[1])])
    return QBrush(gradient)

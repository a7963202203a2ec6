"""Painting that thumbnails and cards share."""

import re
import zlib
from collections.abc import Callable

from PySide6.QtCore import QRect, QRectF, QSizeF, Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QImage,
    QLinearGradient,
    QPainter,
    QPainterPath,
    QPaintEvent,
    QTextLayout,
    QTextOption,
)
from PySide6.QtWidgets import QWidget

from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import ElidedLabel, PaintedButton, describe
from calotype_app.core.widgets.picture_view import checkerboard

SHADE = QColor(0, 0, 0, 165)  # behind what is written on a picture
TAG_PADDING = 7
_BREAK = "\u200b"  # a space of no width


def within(area: QRectF, shape: QSizeF) -> QRectF:
    """The largest rectangle of that shape in the middle of `area`."""
    fitted = QRectF(area.topLeft(), shape.scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio))
    fitted.moveCenter(area.center())
    return fitted


def rounded(area: QRect | QRectF, radius: float) -> QPainterPath:
    outline = QPainterPath()
    outline.addRoundedRect(area, radius, radius)
    return outline


def paint_plate(painter: QPainter, widget: QWidget, radius: float, colour: str | None) -> None:
    """The ground of a control that paints itself, with a ring while it has the keyboard."""
    outline = rounded(widget.rect().toRectF().adjusted(0.5, 0.5, -0.5, -0.5), radius)
    if colour:
        painter.fillPath(outline, QColor(colour))
    if widget.hasFocus():
        painter.strokePath(outline, QColor(theme.colours().accent))


def paint_tile(painter: QPainter, area: QRect, image: QImage, radius: float) -> None:
    """The middle of `image`, covering `area`. As a brush, so that the round corners are smooth."""
    scale, outline = painter.device().devicePixelRatioF(), rounded(area, radius)
    size = area.size() * scale
    cover = Qt.AspectRatioMode.KeepAspectRatioByExpanding
    fitted = image.scaled(size, cover, Qt.TransformationMode.SmoothTransformation)
    spare = (fitted.size() - size) / 2
    fitted = fitted.copy(spare.width(), spare.height(), size.width(), size.height())
    fitted.setDevicePixelRatio(scale)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setBrushOrigin(area.topLeft())
    if image.hasAlphaChannel():
        painter.fillPath(outline, checkerboard())
    painter.fillPath(outline, fitted)
    painter.restore()


def paint_veil(painter: QPainter, whole: QRectF, kept: QRectF, colour: str) -> None:
    """Over what a crop leaves out."""
    lost, veil = QPainterPath(), QColor(colour)
    lost.addRect(whole)
    lost.addRect(kept)
    veil.setAlphaF(0.75)
    painter.fillPath(lost, veil)


def fitted_tag(
    painter: QPainter, text: str, room: int, elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight
) -> tuple[QRect, str]:
    """A tag's area, at the origin, and as much of the text as has room."""
    metrics = painter.fontMetrics()
    text = metrics.elidedText(text, elide, room)
    return QRect(
        0, 0, metrics.horizontalAdvance(text) + 2 * TAG_PADDING, metrics.height() + 6
    ), text


def paint_tag(painter: QPainter, area: QRect, text: str, icon: str = "") -> None:
    """Words that can be read on any picture."""
    painter.fillPath(rounded(area, 5), SHADE)
    if icon:
        theme.icon_on_shade(icon).paint(painter, QRect(area.left() + 4, area.top() + 3, 12, 12))
    painter.setPen(QColor("white"))
    painter.drawText(area.adjusted(14 * bool(icon), 0, 0, 0), Qt.AlignmentFlag.AlignCenter, text)


def paint_monogram(painter: QPainter, area: QRect, name: str, radius: float) -> None:
    """For a file with no picture: its initials, on colours that its name decides."""
    hue = zlib.crc32(name.encode(errors="replace")) % 360
    wash = QLinearGradient(area.topLeft(), area.bottomRight())
    wash.setColorAt(0, QColor.fromHsl(hue, 80, 122))
    wash.setColorAt(1, QColor.fromHsl((hue + 40) % 360, 95, 64))
    font = theme.bold(painter.font())
    font.setPixelSize(max(area.height() // 3, 11))
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.fillPath(rounded(area, radius), wash)
    painter.setFont(font)
    painter.setPen(QColor(255, 255, 255, 225))
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) or [name]
    initials = (words[0][0] + words[1][0]).upper() if words[1:] else words[0][:2].capitalize()
    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, initials)
    painter.restore()


def name_lines(name: str, font: QFont, width: int) -> list[str]:
    """A file's name broken to that width, where it can be at an underscore or a capital."""
    pairs = zip(name, f"{name[1:]} ", strict=False)
    text = "".join(a + _BREAK * (a in "_." or (a.islower() and b.isupper())) for a, b in pairs)
    for wrap in (
        QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere,
        QTextOption.WrapMode.WrapAnywhere,
    ):
        layout, option = QTextLayout(text, font), QTextOption()
        option.setWrapMode(wrap)
        layout.setTextOption(option)
        units, lines = text.encode("utf-16-le", "replace"), []  # which Qt's positions count
        layout.beginLayout()
        while (line := layout.createLine()).isValid():
            line.setLineWidth(width)
            part = units[2 * line.textStart() : 2 * (line.textStart() + line.textLength())]
            lines.append(part.decode("utf-16-le", "replace").replace(_BREAK, ""))
        layout.endLayout()
        if len(lines) <= 2:
            break
    return lines


def paint_name(painter: QPainter, area: QRect, name: str) -> int:
    """On two lines at most, from the top of `area`. Returns the height that it took."""
    metrics, lines = painter.fontMetrics(), name_lines(name, painter.font(), area.width())
    if len(lines) > 2:  # the end of a name holds its version
        lines[1:] = [
            metrics.elidedText("".join(lines[1:]), Qt.TextElideMode.ElideLeft, area.width())
        ]
    for place, line in enumerate(lines):
        painter.drawText(
            area.left(), area.top() + metrics.ascent() + place * metrics.height(), line
        )
    return len(lines) * metrics.height()


class Thumbnail(PaintedButton):
    def __init__(self, side: int, name: str, hint: str, clicked: Callable[[], object]) -> None:
        super().__init__()
        describe(self, name, hint)
        self.setFixedSize(side, side)
        self.clicked.connect(lambda: clicked())
        self.image = self._reduced = QImage()
        self._crop: tuple[int, int] | None = None

    def display(self, image: QImage) -> None:
        if image.cacheKey() != self.image.cacheKey():
            self.image = self._reduced = image
            if not image.isNull():
                smooth = Qt.TransformationMode.SmoothTransformation
                self._reduced = image.scaled(
                    self.size() * 2, Qt.AspectRatioMode.KeepAspectRatio, smooth
                )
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
                area = within(whole, QSizeF(self.image.size()))
                painter.drawImage(area, self._reduced)
                if self._crop:
                    paint_veil(painter, area, within(area, QSizeF(*self._crop)), colours.field)
            if self.hasFocus():
                painter.setPen(QColor(colours.accent))
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))


class NameLabel(ElidedLabel):
    """A file's name, on two lines if it needs them."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "heading")

    def resizeEvent(self, event: object) -> None:
        self.setMinimumHeight(self._height())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            top = (self.height() - self._height()) // 2
            paint_name(painter, self.rect().adjusted(0, top, 0, 0), self.text())

    def _height(self) -> int:
        lines = name_lines(self.text(), self.font(), self.width())
        return min(len(lines), 2) * self.fontMetrics().height()

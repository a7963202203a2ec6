"""Before and after, with one zoom and pan: side by side, or under a slider."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen

from calotype_app.core.widgets.picture_view import PictureView
from calotype_app.core.widgets.tiles import TAG_PADDING, fitted_tag, paint_tag, within

GRIP = 14  # how near the pointer must be to take the slider
KEY_STEP = 0.05
_INSET = 8


@dataclass
class Comparison:
    view: PictureView
    before: QImage
    labels: tuple[str, str]
    slider: bool
    split: float = 0  # of the part in sight. At first all of the result shows.

    def pane(self, whole: QRectF) -> QRectF:
        return whole if self.slider else whole.adjusted(0, 0, -whole.width() / 2, 0)

    def is_near(self, x: float) -> bool:
        return abs(x - self._x) <= GRIP

    def slide_to(self, x: float) -> None:
        self.nudge(((x - self._shown.left()) / self._shown.width() - self.split) / KEY_STEP)

    def nudge(self, steps: float) -> None:
        self.split = min(max(self.split + steps * KEY_STEP, 0), 1)
        self.view.update()

    def draw(self, painter: QPainter, area: QRectF) -> None:
        view, pane, shown = self.view, self.view.pane(), self._shown
        if self.slider:
            left = QRectF(0, 0, self._x, pane.height())
            right, shift = pane.adjusted(left.width(), 0, 0, 0), 0.0
        else:
            left, shift = pane.adjusted(0, 0, -1, 0), pane.width()
            right = left.translated(shift + 1, 0)
        painter.setClipRect(left)
        view.draw_image(painter, within(area, QSizeF(self.before.size())), self.before)
        painter.setClipRect(right)
        view.draw_image(painter, area.translated(shift, 0), view.image)
        painter.setClipping(False)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        before, after = self.labels
        is_hidden = self.slider and self.split == 0
        self._draw_label(painter, f"{before}: drag →" if is_hidden else before, shown, at_left=True)
        if not self.slider or self.split < 1:
            self._draw_label(painter, after, shown.translated(shift, 0), at_left=not self.slider)
        if self.slider:
            self._draw_slider(painter, shown)

    @property
    def _shown(self) -> QRectF:
        return self.view.picture_rect() & self.view.pane()

    @property
    def _x(self) -> float:
        return self._shown.left() + self._shown.width() * self.split

    def _draw_label(self, painter: QPainter, text: str, side: QRectF, *, at_left: bool) -> None:
        room = max(round(side.width() / (2 if self.slider else 1)) - 2 * (_INSET + TAG_PADDING), 90)
        tag, text = fitted_tag(painter, text, room, Qt.TextElideMode.ElideMiddle)
        left = side.left() + _INSET if at_left else side.right() - _INSET - tag.width()
        top = side.bottom() - _INSET - tag.height()  # notices float over the top
        paint_tag(painter, tag.translated(round(left), round(top)), text)

    def _draw_slider(self, painter: QPainter, shown: QRectF) -> None:
        x, y = self._x, shown.center().y()
        painter.setBrush(QColor("white"))
        for colour, width in ((QColor(0, 0, 0, 110), 4), (QColor("white"), 2)):
            painter.setPen(QPen(colour, width))
            painter.drawLine(QPointF(x, shown.top()), QPointF(x, shown.bottom()))
            painter.drawEllipse(QPointF(x, y), 11, 11)
        painter.setPen(QPen(QColor("#333333"), 1.5))
        for side in (-1, 1):
            base, tip = x + 3 * side, x + 7 * side
            painter.drawPolyline([QPointF(base, y - 4), QPointF(tip, y), QPointF(base, y + 4)])

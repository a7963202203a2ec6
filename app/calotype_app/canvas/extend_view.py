"""The start image with margins to drag, and the shapes that set them."""

from functools import partial

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from calotype.request.request import MAX_RESULT_SIDE, MAX_SIDE
from calotype_app.canvas.mask import Masking
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import Button, Label, column, row, takes_escape
from calotype_app.core.widgets.fields import NumberBox
from calotype_app.editor.draft import Margins
from calotype_app.editor.sampling_section import SHAPES

SIDES = {"Left": "←", "Top": "↑", "Right": "→", "Bottom": "↓"}
NONE: Margins = (0, 0, 0, 0)
SNAP = 8  # picture pixels
REACH = 14  # screen pixels from an edge within which it is taken hold of
SHOWN_SHARE = 0.7  # of the widget, so that there is room to drag

_Cursor = Qt.CursorShape
_CURSORS: dict[tuple[int, ...], _Cursor] = {
    **dict.fromkeys([(0,), (2,)], _Cursor.SizeHorCursor),
    **dict.fromkeys([(1,), (3,)], _Cursor.SizeVerCursor),
    **dict.fromkeys([(0, 1), (2, 3)], _Cursor.SizeFDiagCursor),
    **dict.fromkeys([(1, 2), (0, 3)], _Cursor.SizeBDiagCursor),
}


def margins_for(size: tuple[int, int], shape: tuple[int, int]) -> Margins:
    """The least that give the picture that shape, with the picture in the middle."""
    wider = max(round(size[1] * shape[0] / shape[1]) - size[0], 0)
    higher = max(round(size[0] * shape[1] / shape[0]) - size[1], 0)
    return wider // 2, higher // 2, wider - wider // 2, higher - higher // 2


def extended(size: tuple[int, int], margins: Margins) -> tuple[int, int]:
    return size[0] + margins[0] + margins[2], size[1] + margins[1] + margins[3]


class ExtendCanvas(QWidget):
    dragged = Signal(object)  # the margins, at each move
    dropped = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Start image and margins")
        self.setMouseTracking(True)
        self.setMinimumSize(200, 80)
        self.margins = NONE
        self._image, self._size = QImage(), (1, 1)
        self._held: tuple[int, ...] = ()  # the sides being dragged
        self._framed = NONE  # the margins that the view was fitted to, so that a drag moves no view

    def display(self, image: QImage, size: tuple[int, int], margins: Margins) -> None:
        self._image, self._size = image, size
        self.margins = self._framed = margins
        self.update()

    def picture_rect(self) -> QRectF:
        width, height = extended(self._size, self._framed)
        scale = SHOWN_SHARE * min(self.width() / width, self.height() / height)
        corner = QPointF(self._framed[0] - width / 2, self._framed[1] - height / 2) * scale
        corner += QRectF(self.rect()).center()
        return QRectF(corner.x(), corner.y(), self._size[0] * scale, self._size[1] * scale)

    def canvas_rect(self) -> QRectF:
        area = self.picture_rect()
        left, top, right, bottom = (each * area.width() / self._size[0] for each in self.margins)
        return area.adjusted(-left, -top, right, bottom)

    def paintEvent(self, event: QPaintEvent) -> None:
        whole, colours = self.canvas_rect(), theme.colours()
        accent, middle = QColor(colours.accent), whole.center()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.fillRect(whole, QColor(colours.accent_wash))
            painter.fillRect(whole, QBrush(QColor(colours.faint), Qt.BrushStyle.BDiagPattern))
            painter.drawImage(self.picture_rect(), self._image)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(accent, 1.5))
            painter.drawRect(whole)
            painter.setPen(QPen(accent, 7, c=Qt.PenCapStyle.RoundCap))
            for x in (whole.left(), whole.right()):
                painter.drawLine(QPointF(x, middle.y() - 14), QPointF(x, middle.y() + 14))
            for y in (whole.top(), whole.bottom()):
                painter.drawLine(QPointF(middle.x() - 14, y), QPointF(middle.x() + 14, y))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._held = self._sides_at(event.position())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not self._held:
            self.setCursor(_CURSORS.get(self._sides_at(event.position()), _Cursor.ArrowCursor))
            return
        area, margins = self.picture_rect(), list(self.margins)
        beyond = _distances_outside(area, event.position())
        for side in self._held:
            wanted = round(beyond[side] * self._size[0] / area.width() / SNAP) * SNAP
            room = min(MAX_RESULT_SIDE - self._size[side % 2] - margins[side - 2], MAX_SIDE)
            margins[side] = max(min(wanted, room), 0)
        self.margins = margins[0], margins[1], margins[2], margins[3]
        self.dragged.emit(self.margins)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._held:
            self._held = ()
            self.dropped.emit(self.margins)

    def _sides_at(self, point: QPointF) -> tuple[int, ...]:
        outside = _distances_outside(self.canvas_rect(), point)
        near = (side for side, distance in enumerate(outside) if abs(distance) <= REACH)
        return tuple(near) if max(outside) <= REACH else ()


class ExtendView(QWidget):
    def __init__(self, masking: Masking) -> None:
        super().__init__()
        self._masking, self._draft = masking, masking.draft
        self.canvas = ExtendCanvas()
        self.canvas.dragged.connect(self._show_numbers)
        self.canvas.dropped.connect(self._draft.set_margins)
        self.shapes = {
            shape: Button("{}:{}".format(*shape), partial(self._choose, shape), "choice")
            for shape in SHAPES
        }
        for button in self.shapes.values():
            button.setFixedWidth(52)
        self.boxes = [
            NumberBox(f"{side} margin", f"{side} margin, in pixels", self._typed, (0, MAX_SIDE), 64)
            for side in SIDES
        ]
        for arrow, box in zip(SIDES.values(), self.boxes, strict=True):
            box.setPrefix(f"{arrow} ")
            box.setFixedWidth(66)
        self.result = Label(tone="muted")
        self.done = Button("Done", masking.leave)
        layout = column(
            row(None, self.result, None),
            self.canvas,
            row(None, *self.shapes.values(), None, spacing=4),
            row(None, *self.boxes, self.done, None, spacing=4),
            spacing=4,
            margins=(14, 8, 14, 0),
        )
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        watch_all(self._display, masking.painting, self._draft.request)

    def event(self, event: QEvent) -> bool:
        return takes_escape(event, lambda: self._masking.leave()) or super().event(event)

    def _display(self) -> None:
        if (painting := self._masking.painting.value) and painting.extending:
            margins = self._draft.request.value.extend or NONE
            self.canvas.display(painting.image, painting.size, margins)
            self._show_numbers(margins)
            for shape, button in self.shapes.items():
                added = margins_for(painting.size, shape)
                size = extended(painting.size, added)
                button.setEnabled(max(size) <= MAX_RESULT_SIDE and max(added) <= MAX_SIDE)

    def _show_numbers(self, margins: Margins) -> None:
        for box, margin in zip(self.boxes, margins, strict=True):
            box.display(margin)
        if painting := self._masking.painting.value:
            size = "{} × {}".format(*extended(painting.size, margins))
            self.result.setText(size if any(margins) else "Drag an edge, or choose a shape")

    def _choose(self, shape: tuple[int, int]) -> None:
        if painting := self._masking.painting.value:
            self._draft.set_margins(margins_for(painting.size, shape))

    def _typed(self, _: float) -> None:
        left, top, right, bottom = (round(box.value()) for box in self.boxes)
        self._draft.set_margins((left, top, right, bottom))


def _distances_outside(area: QRectF, point: QPointF) -> tuple[float, ...]:
    """From each side, in the order of the margins. Negative within."""
    x, y = point.x(), point.y()
    return area.left() - x, area.top() - y, x - area.right(), y - area.bottom()

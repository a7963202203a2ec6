"""The area of the start image that is to be repainted, and the margins that extend it."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QPointF, QSize, Qt
from PySide6.QtGui import QBrush, QColor, QImage, QLinearGradient, QPainter, QPen

from calotype_app.core import pictures
from calotype_app.core.inputs import InputFiles
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft

STRIPES = (QColor("#19d3ff"), QColor("#0b6fa8"))  # which show on a picture of any colour
UNDO_STEPS = 30
_Mode = QPainter.CompositionMode


class MaskImage:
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


@dataclass(frozen=True, eq=False)
class Painting:
    file: object  # the start image, as the draft names it
    image: QImage
    size: tuple[int, int]  # the true one, which `image` may be reduced from
    mask: MaskImage
    extending: bool


class Masking:
    """While there is a `painting`, the window shows it in place of the finished pictures."""

    def __init__(self, draft: Draft, inputs: InputFiles) -> None:
        self.painting = Watched[Painting | None](None)
        self.draft, self._inputs = draft, inputs
        self._unused: Path | None = None  # no job names this mask, so the next stroke may delete it
        self._shown: object = None  # the mask of the painting, as the draft names it
        draft.request.changed.connect(self._leave_if_outdated)

    def paint_mask(self) -> None:
        self._open(extending=False)

    def extend(self) -> None:
        self._open(extending=True)

    def keep_mask(self) -> None:
        if painting := self.painting.value:
            grey = painting.mask.grey()
            outdated, self._unused = self._unused, None
            named = self.draft.request.value.mask
            if outdated and str(outdated) == named and named not in self.draft.earlier_masks:
                self._inputs.discard(outdated)
            if grey is not None:
                self._unused = self._inputs.keep(grey, "mask")
            self._shown = self._unused and str(self._unused)
            self.draft.set_mask(self._unused)

    def remove_mask(self) -> None:
        self.leave()
        self.draft.set_mask(None)

    def leave(self) -> None:
        self.painting.set(None)

    def hand_over(self) -> None:
        """A job is about to name the mask, so its file must stay."""
        self._unused = None
        self.leave()

    def _open(self, *, extending: bool) -> None:
        request = self.draft.request.value
        image, mask = Path(str(request.image)), Path(str(request.mask)) if request.mask else None

        def read() -> Painting:
            picture, size = pictures.reduced(image, pictures.MAX_SHOWN_SIDE)
            painted = MaskImage(picture.size(), pictures.open_mask(mask, image))
            return Painting(request.image, picture, size, painted, extending)

        def begin(painting: Painting) -> None:
            self._shown = request.mask
            self.painting.set(painting)
            self._leave_if_outdated()

        self._inputs.read(read, begin)

    def _leave_if_outdated(self) -> None:
        painting, request = self.painting.value, self.draft.request.value
        if painting is None:
            return
        is_other_mask = not painting.extending and request.mask != self._shown
        if painting.file != request.image or is_other_mask:
            self.leave()

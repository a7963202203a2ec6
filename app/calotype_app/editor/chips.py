"""Chips: one line beside the prompt that shows all else that steers the next job."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from PySide6.QtCore import QEvent, QRect, QSize, Qt
from PySide6.QtGui import QColor, QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QMenu, QSizePolicy, QWidget

from calotype_app.core.inputs import InputPreviews
from calotype_app.core.watched import Watched
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    Button,
    PaintedButton,
    describe,
    open_below,
    without_mnemonics,
)
from calotype_app.core.widgets.tiles import paint_monogram, paint_plate, paint_tile

HEIGHT = 30
GAP = 5
CROSS = 22
WIDEST_TEXT = 300
NARROW = 150  # what a long chip shrinks to, before any loses its text
MORE_WIDTH = 40
_DELETE = (Qt.Key.Key_Delete, Qt.Key.Key_Backspace)


@dataclass(frozen=True, eq=False)
class Chip:
    text: str
    hint: str = ""
    icon: str = "picture"  # until there is a picture; with none, the text's initials
    picture: QImage | Path | None = None
    remove: Callable[[], object] | None = None
    clicked: Callable[[], object] | None = None
    warns: bool = False  # it is set, but cannot be used


class ChipButton(PaintedButton):
    """Space opens what it stands for, and Delete or its cross removes that."""

    def __init__(self, bar: QWidget) -> None:
        super().__init__(bar)
        self.chip, self.image = Chip(""), QImage()
        self.clicked.connect(self._open)

    def display(self, chip: Chip, image: QImage) -> None:
        self.chip, self.image = chip, image
        self.setText(without_mnemonics(chip.text))
        describe(self, chip.text, f"{chip.text}\n{chip.hint}".strip())
        self.update()

    def sizeHint(self) -> QSize:
        text = min(self.fontMetrics().horizontalAdvance(self.chip.text) + 2, WIDEST_TEXT)
        return QSize(HEIGHT + 4 + text + (CROSS if self.chip.remove else 10), HEIGHT)

    def cross(self) -> QRect:
        has_room = self.chip.remove and self.width() > HEIGHT
        return QRect(self.width() - CROSS, 0, CROSS, HEIGHT) if has_room else QRect()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self.chip.remove and self.isDown() and self.cross().contains(event.position().toPoint()):
            self.setDown(False)
            self.chip.remove()
        else:
            super().mouseReleaseEvent(event)

    def event(self, event: QEvent) -> bool:
        is_offer = event.type() == QEvent.Type.ShortcutOverride
        if is_offer and isinstance(event, QKeyEvent) and event.key() in _DELETE:
            event.accept()  # or the window would move the picture to the trash
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.chip.remove and event.key() in _DELETE:
            self.chip.remove()
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, chip = theme.colours(), self.chip
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_plate(painter, self, 7, colours.border if self.underMouse() else colours.hover)
            mark = QRect(3, 3, HEIGHT - 6, HEIGHT - 6)
            if self.image.isNull() and not chip.icon and not chip.warns:
                paint_monogram(painter, mark, chip.text.partition(" · ")[0], 5)
            elif self.image.isNull() or chip.warns:
                icon = theme.icon(*(("alert", "warning") if chip.warns else (chip.icon, "accent")))
                icon.paint(painter, mark.adjusted(4, 4, -4, -4))
            else:
                paint_tile(painter, mark, self.image, 5)
            if self.width() > HEIGHT:
                text = self.rect().adjusted(HEIGHT + 3, 0, -(self.cross().width() or 8), 0)
                words = self.fontMetrics().elidedText(
                    chip.text, Qt.TextElideMode.ElideMiddle, text.width()
                )
                painter.setPen(QColor(colours.warning if chip.warns else colours.text))
                painter.drawText(text, Qt.AlignmentFlag.AlignVCenter, words)
                theme.icon("close", "muted").paint(painter, self.cross().adjusted(4, 9, -6, -9))

    def _open(self) -> None:
        if self.chip.clicked:
            self.chip.clicked()


class ChipBar(QWidget):
    """Its height never changes: short of room, chips keep only their thumbnails, then a menu."""

    def __init__(self, previews: InputPreviews) -> None:
        super().__init__()
        self._previews = previews
        self._sources: list[Callable[[], Iterable[Chip]]] = []
        self._spare: list[ChipButton] = []
        self.buttons: list[ChipButton] = []
        self.more = Button("", self._show_rest, "plain", "The others")
        self.more.setParent(self)
        self.setFixedHeight(HEIGHT)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        previews.changed.connect(self.refresh)

    def add_source(self, chips: Callable[[], Iterable[Chip]], *watched: Watched[Any]) -> None:
        """`chips` is asked again whenever one of `watched` changes."""
        self._sources.append(chips)
        for each in watched:
            each.changed.connect(self.refresh)
        self.refresh()

    def texts(self) -> list[str]:
        return [button.chip.text for button in self.buttons]

    def refresh(self) -> None:
        chips = [chip for source in self._sources for chip in source()]
        pool = self.buttons + self._spare  # kept, since one may be removing itself
        if len(pool) < len(chips):
            pool += [ChipButton(self) for _ in chips[len(pool) :]]
            for before, after in pairwise([self, *pool, self.more]):
                after.setTabOrder(before, after)
        self.buttons, self._spare = pool[: len(chips)], pool[len(chips) :]
        for button, chip in zip(self.buttons, chips, strict=True):
            button.display(chip, self._image(chip.picture))
        self._arrange()

    def resizeEvent(self, event: object) -> None:
        self._arrange()

    def _image(self, picture: QImage | Path | None) -> QImage:
        if isinstance(picture, Path):
            preview = self._previews.get(picture)
            return preview[0] if preview else QImage()
        return QImage() if picture is None else picture

    def _arrange(self) -> None:
        widths = [button.sizeHint().width() + GAP for button in self.buttons]
        for limit, place in product((NARROW, HEIGHT), reversed(range(len(widths)))):
            if sum(widths) > self.width() + GAP:
                widths[place] = min(widths[place], limit + GAP)
        if sum(widths) > self.width() + GAP:
            del widths[max((self.width() - MORE_WIDTH) // (HEIGHT + GAP), 0) :]
        left = 0
        for button, width in zip(self.buttons, widths, strict=False):
            button.setGeometry(left, 0, width - GAP, HEIGHT)
            button.show()
            left += width
        for button in (*self.buttons[len(widths) :], *self._spare):
            button.hide()
        self.more.setText(f"+{len(self.buttons) - len(widths)}")
        self.more.setGeometry(left, 0, MORE_WIDTH, HEIGHT)
        self.more.setVisible(len(widths) < len(self.buttons))

    def _show_rest(self) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for button in self.buttons:
            if button.isHidden():
                menu.addAction(button.text(), button.click)
        open_below(menu, self.more)

"""Small pieces that every panel uses. Text given to them is always shown as plain text."""

import html
from collections.abc import Callable
from textwrap import shorten

from PySide6.QtCore import QEvent, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QAction, QKeyEvent, QKeySequence, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QBoxLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLayoutItem,
    QListWidget,
    QMenu,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from calotype_app.core.phrases import clipped
from calotype_app.core.widgets import theme

TOOLTIP_LENGTH = 700

#: What goes into a row or column; None is stretching space.
Item = QWidget | QLayout | None
Margins = tuple[int, int, int, int]


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup, so make it markup that shows `text` as it is."""
    text = clipped(text, TOOLTIP_LENGTH)
    wrap = "pre" if len(text) < 60 else "pre-wrap"
    return f'<p style="white-space: {wrap}">{html.escape(text)}</p>' if text else ""


def without_mnemonics(text: str) -> str:
    """For buttons and menus, where an ampersand would underline the next letter."""
    return text.replace("&", "&&")


def describe(widget: QWidget, name: str, hint: str = "") -> None:
    """Name a control for screen readers and give it a tooltip."""
    widget.setAccessibleName(name)
    widget.setAccessibleDescription(hint)
    widget.setToolTip(tooltip(hint or name))


def set_tone(widget: QWidget, tone: str) -> None:
    """Choose among the looks that the style sheet has for this widget."""
    if widget.property("tone") != tone:
        widget.setProperty("tone", tone)
        widget.style().polish(widget)
        widget.update()


def show_if(widget: QWidget, wanted: bool) -> None:
    """For a widget that may have no parent yet, which `setVisible` would open as a window."""
    if widget.parentWidget() or not wanted:
        widget.setVisible(wanted)


def takes_escape(event: QEvent, pressed: Callable[[], object]) -> bool:
    """For a widget's `event`: Esc calls `pressed`, where it would else stop the running job."""
    if not isinstance(event, QKeyEvent) or event.key() != Qt.Key.Key_Escape:
        return False
    if event.type() == QEvent.Type.KeyPress:
        pressed()
    event.accept()
    return True


def open_below(menu: QMenu, button: QWidget) -> None:
    menu.popup(button.mapToGlobal(button.rect().bottomLeft()))


class Label(QLabel):
    def __init__(self, text: str = "", tone: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        self.setProperty("tone", tone)
        if wrap:
            self.setWordWrap(True)
            self.setMinimumWidth(1)  # or one long file name would widen the whole pane

    def say(self, text: str, tone: str | None = None) -> None:
        """Show `text`, or take no room if there is none."""
        self.setText(text)
        self.setVisible(bool(text))
        if tone is not None:
            set_tone(self, tone)


class ElidedLabel(Label):
    """One line that gives way to its neighbours, with the whole text as its tooltip.

    With `keeps_width` it gives way only where the window would otherwise have to grow.
    """

    def __init__(self, text: str = "", tone: str = "", *, keeps_width: bool = False) -> None:
        super().__init__(text, tone)
        self.keeps_width = keeps_width
        if keeps_width:
            self.setMinimumWidth(1)
        else:
            self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text[:TOOLTIP_LENGTH].split()))
        self.setToolTip(tooltip(text))

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), text)


class Button(QPushButton):
    def __init__(
        self, text: str, clicked: Callable[[], object], tone: str = "", hint: str = ""
    ) -> None:
        super().__init__(without_mnemonics(text))
        self.setProperty("tone", tone)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip(tooltip(hint))
        self.clicked.connect(lambda: clicked())


class MenuButton(Button):
    def __init__(self, text: str, hint: str = "") -> None:
        super().__init__(text, lambda: open_below(self.choices, self), "plain", hint)
        self.choices: QMenu = QMenu(self)


class PaintedButton(QAbstractButton):
    """For one that paints itself, also as the pointer comes and goes."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)


class IconButton(QToolButton):
    def __init__(
        self, icon: str, name: str, clicked: Callable[[], object] | None = None, hint: str = ""
    ) -> None:
        super().__init__()
        self.setIconSize(QSize(theme.ICON_SIZE, theme.ICON_SIZE))
        self.show_icon(icon)
        describe(self, name, hint)
        if clicked:
            self.clicked.connect(lambda: clicked())

    @classmethod
    def for_menu(cls, icon: str, name: str, menu: QMenu, hint: str = "") -> "IconButton":
        button: IconButton = cls(icon, name, lambda: open_below(menu, button), hint)
        return button

    @classmethod
    def for_action(cls, icon: str, action: QAction) -> "IconButton":
        name = action.iconText().removesuffix("…")
        keys = action.shortcut().toString(action.shortcut().SequenceFormat.NativeText)
        button = cls(icon, name, action.trigger, f"{name} ({keys})" if keys else name)
        button.setEnabled(action.isEnabled())
        action.enabledChanged.connect(button.setEnabled)
        if action.isCheckable():
            lit = "starred" if icon == "star" else icon
            action.toggled.connect(
                lambda on: button.show_icon(*((lit, "accent") if on else (icon,)))
            )
        return button

    def show_icon(self, icon: str, role: str = "text") -> None:
        self._icon = (icon, role)
        self.setIcon(theme.icon(icon, role))

    def show_role(self, role: str) -> None:
        self.show_icon(self._icon[0], role)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self.show_icon(*self._icon)
        super().changeEvent(event)


class NameList(QListWidget):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setUniformItemSizes(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)


class ProgressBar(QProgressBar):
    def __init__(self, name: str) -> None:
        super().__init__(textVisible=False, maximum=1000)
        self.setAccessibleName(name)

    def display(self, fraction: float | None) -> None:
        """With None it shows only that work goes on."""
        self.setMaximum(0 if fraction is None else 1000)
        self.setValue(round((fraction or 0) * self.maximum()))


def row(*items: Item, spacing: int = 8, margins: Margins = (0, 0, 0, 0)) -> QBoxLayout:
    return _filled(QHBoxLayout(), items, spacing, margins)


def column(*items: Item, spacing: int = 8, margins: Margins = (0, 0, 0, 0)) -> QBoxLayout:
    return _filled(QVBoxLayout(), items, spacing, margins)


def frame(layout: QLayout, name: str = "") -> QFrame:
    """A widget around `layout`, with the style sheet's look for `name`."""
    result = QFrame()
    result.setObjectName(name)
    result.setLayout(layout)
    return result


def rule() -> QFrame:
    line = frame(row(), "rule")
    line.setFixedHeight(1)
    return line


def discard(widget: QWidget) -> None:
    widget.hide()
    widget.deleteLater()


def clear(layout: QLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            discard(widget)


def _filled(
    layout: QBoxLayout, items: tuple[Item, ...], spacing: int, margins: Margins
) -> QBoxLayout:
    layout.setSpacing(spacing)
    layout.setContentsMargins(*margins)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item, int(isinstance(item, ElidedLabel) and not item.keeps_width))
    return layout


class FlowLayout(QLayout):
    def __init__(self, spacing: int = 6) -> None:
        super().__init__()
        self._items: list[QLayoutItem] = []
        self.setSpacing(spacing)
        self.setContentsMargins(0, 0, 0, 0)

    def addItem(self, item: QLayoutItem) -> None:
        self._items.append(item)
        self.invalidate()

    def count(self) -> int:
        return len(self._items)

    def itemAt(self, index: int) -> QLayoutItem | None:
        return self._items[index] if index < len(self._items) else None

    def takeAt(self, index: int) -> QLayoutItem | None:
        return self._items.pop(index) if index < len(self._items) else None

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        return max((place.bottom() + 1 for place in self._places(width)), default=0)

    def sizeHint(self) -> QSize:
        return QSize(0, 0)

    def setGeometry(self, area: QRect) -> None:
        super().setGeometry(area)
        for item, place in zip(self._items, self._places(area.width()), strict=True):
            item.setGeometry(place.translated(area.topLeft()))

    def _places(self, width: int) -> list[QRect]:
        places = []
        x = y = 0
        for item in self._items:
            size = item.sizeHint().boundedTo(QSize(width, 1000))
            if x and x + size.width() > width:
                x, y = 0, y + size.height() + self.spacing()
            places.append(QRect(QPoint(x, y), size))
            x += size.width() + self.spacing()
        return places


class MenuSection:
    """A part of a menu, down to a separator, that is filled from elsewhere."""

    def __init__(self, menu: QMenu) -> None:
        self.menu, self.end = menu, menu.addSeparator()


def add_command(
    place: QMenu | MenuSection, text: str, run: Callable[[], object], *keys: str
) -> QAction:
    menu = place.menu if isinstance(place, MenuSection) else place
    action = QAction(text, menu)
    action.setShortcuts([QKeySequence(each) for each in keys])
    action.triggered.connect(lambda: run())
    if isinstance(place, MenuSection):
        menu.insertAction(place.end, action)
    else:
        menu.addAction(action)
    return action


def add_switch(
    place: QMenu | MenuSection, text: str, run: Callable[[], object], *keys: str, on: bool = False
) -> QAction:
    """A command with a tick."""
    action = add_command(place, text, run, *keys)
    action.setCheckable(True)
    action.setChecked(on)
    return action


def offer_step(action: QAction, verb: str, what: str) -> None:
    """Undo or Redo, with what it would do. Without that, it is disabled."""
    action.setEnabled(bool(what))
    action.setText(without_mnemonics(f"{verb}: {shorten(what, 70)}") if what else verb)

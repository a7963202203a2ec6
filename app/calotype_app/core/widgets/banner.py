"""An error or a notice, which floats over the window so that nothing moves."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QAccessible, QAccessibleEvent
from PySide6.QtWidgets import QFrame, QWidget

from calotype_app.core.messages import Messages, Notification
from calotype_app.core.phrases import clipped
from calotype_app.core.watched import Watched
from calotype_app.core.widgets import dialogs, theme
from calotype_app.core.widgets.basics import Button, IconButton, Label, column, row, set_tone

MAX_CHARACTERS = 400
FLEETING_MS = 3500
UNDO_MS = 15_000  # the File menu and Ctrl+Z keep the offer
WIDEST = 620
MARGIN = 12


class Banner(QFrame):
    def __init__(
        self,
        messages: Messages,
        message: Watched[Notification | None],
        copy_diagnostics: Callable[[], object] | None = None,
    ) -> None:
        """Only an error's banner is given `copy_diagnostics`."""
        super().__init__()
        self._messages, self._message = messages, message
        self.setObjectName("banner")
        self.text = Label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.mark = Label()
        self.remedy = Button("", self._apply_remedy)
        self.more = Button("More…", self._show_all, "link")
        dismiss = IconButton("close", "Dismiss", lambda: message.set(None))
        if copy_diagnostics:
            set_tone(self, "danger")
            self.setAccessibleName("Error")
            self.copy = Button("Copy diagnostics", copy_diagnostics, hint="For a bug report")
            buttons = row(self.remedy, self.copy, self.more, None)
            layout = row(column(self.mark, None), column(self.text, buttons), column(dismiss, None))
            layout.setContentsMargins(12, 9, 6, 9)
        else:
            self.setAccessibleName("Notice")
            layout = row(self.mark, self.text, self.more, self.remedy, dismiss)
            layout.setContentsMargins(12, 5, 6, 5)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self._fade = QTimer(self, singleShot=True)
        self._fade.timeout.connect(
            lambda: self._fade.start() if self.underMouse() else message.set(None)
        )
        self.hide()
        message.changed.connect(self.refresh)

    def showEvent(self, event: object) -> None:
        QAccessible.updateAccessibility(QAccessibleEvent(self, QAccessible.Event.Alert))

    def refresh(self) -> None:
        message = self._message.value
        self._fade.stop()
        if message:
            is_good_news = message.fleeting or self._messages.offers_undo(message)
            if is_good_news:
                self._fade.start(FLEETING_MS if message.fleeting else UNDO_MS)
            mark = ("check", "good") if is_good_news else ("info", "accent")
            if self._message is self._messages.error:
                mark = ("alert", "danger")
            self.mark.setPixmap(theme.icon(*mark).pixmap(theme.ICON_SIZE))
            self.text.setText(clipped(message.text, MAX_CHARACTERS))
            self.more.setVisible(len(message.text) > MAX_CHARACTERS)
            self.remedy.setText(message.action.label if message.action else "")
            self.remedy.setVisible(message.action is not None)
        self.setVisible(message is not None)

    def natural_width(self) -> int:
        """With its text on one line."""
        beside = self.sizeHint().width() - self.text.sizeHint().width()
        words = self.text.fontMetrics().horizontalAdvance(self.text.text())
        return max(beside + words + 8, self.sizeHint().width())

    def _show_all(self) -> None:
        if message := self._message.value:
            dialogs.show_text(self.window(), self.accessibleName(), message.text)

    def _apply_remedy(self) -> None:
        message = self._message.value
        if message and message.action:
            self._message.set(None)
            message.action.run()


class Banners(QObject):
    """Keeps the error and the notice at the top of whatever they float over."""

    def __init__(
        self, window: QWidget, messages: Messages, copy_diagnostics: Callable[[], object]
    ) -> None:
        super().__init__(window)
        self._window = self._below = window
        self.error = Banner(messages, messages.error, copy_diagnostics)
        self.notice = Banner(messages, messages.notice)
        for banner in (self.error, self.notice):
            banner.setParent(window)
            banner.refresh()
            banner.installEventFilter(self)
        for message in (messages.error, messages.notice):
            message.changed.connect(self._place)

    def float_over(self, widget: QWidget) -> None:
        self._below = widget
        widget.installEventFilter(self)
        self._place()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        moves = (QEvent.Type.Resize, QEvent.Type.Move) if watched is self._below else ()
        if event.type() in (QEvent.Type.Show, QEvent.Type.LayoutRequest, *moves):
            self._place()
        return False

    def _place(self) -> None:
        corner, room = self._below.mapTo(self._window, QPoint()), self._below.width()
        top = corner.y() + MARGIN
        for banner in (self.error, self.notice):
            if not banner.isHidden():
                width = min(banner.natural_width(), WIDEST, room - 2 * MARGIN)
                left, height = corner.x() + (room - width) // 2, banner.heightForWidth(width)
                banner.setGeometry(left, top, width, height)
                banner.raise_()
                top += height + 6

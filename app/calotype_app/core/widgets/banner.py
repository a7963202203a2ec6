"""An error or a notice, shown in place instead of in a dialog."""

from collections.abc import Callable

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAccessible, QAccessibleEvent
from PySide6.QtWidgets import QFrame

from calotype_app.core.messages import Notification
from calotype_app.core.watched import Watched
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, IconButton, Label, column, row, set_tone

MAX_CHARACTERS = 400
FLEETING_MS = 3500


class Banner(QFrame):
    def __init__(
        self,
        message: Watched[Notification | None],
        copy_diagnostics: Callable[[], object] | None = None,
    ) -> None:
        """Only an error's banner is given `copy_diagnostics`."""
        super().__init__()
        self._message = message
        self.setObjectName("banner")
        self.text = Label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.remedy = Button("", self._apply_remedy)
        self.more = Button("More…", self._show_all, "link")
        dismiss = IconButton("close", "Dismiss", lambda: message.set(None))
        if copy_diagnostics:
            set_tone(self, "danger")
            self.setAccessibleName("Error")
            self.copy = Button("Copy diagnostics", copy_diagnostics, hint="For a bug report")
            buttons = row(self.remedy, self.copy, self.more, None)
            layout = row(column(self.text, buttons), column(dismiss, None))
            layout.setContentsMargins(12, 9, 6, 9)
        else:
            self.setAccessibleName("Notice")
            layout = row(self.text, self.more, self.remedy, dismiss, margins=(12, 5, 6, 5))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self._fade = QTimer(self, singleShot=True, interval=FLEETING_MS)
        self._fade.timeout.connect(lambda: message.set(None))
        self.hide()
        message.changed.connect(self.refresh)

    def showEvent(self, event: object) -> None:
        QAccessible.updateAccessibility(QAccessibleEvent(self, QAccessible.Event.Alert))

    def refresh(self) -> None:
        message = self._message.value
        self._fade.stop()
        if message and message.fleeting:
            self._fade.start()
        if message:
            cut = "…" if len(message.text) > MAX_CHARACTERS else ""
            self.text.setText(message.text[:MAX_CHARACTERS] + cut)
            self.more.setVisible(bool(cut))
            self.remedy.setText(message.action.label if message.action else "")
            self.remedy.setVisible(message.action is not None)
        self.setVisible(message is not None)

    def _show_all(self) -> None:
        if message := self._message.value:
            dialogs.show_text(self.window(), self.accessibleName(), message.text)

    def _apply_remedy(self) -> None:
        message = self._message.value
        if message and message.action:
            self._message.set(None)
            message.action.run()

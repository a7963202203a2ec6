"""The buttons for Improve and Describe, and the words as they are written."""

from collections.abc import Iterator
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QFrame, QMenu, QPlainTextEdit

from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import IconButton, column, open_below, row, rule
from calotype_app.editor.chips import Chip
from calotype_app.session import Session

SHOWN_LINES = 3


class WritingTools(QFrame):
    """The line below the prompt. Its owner places the two buttons."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._writer = session, session.editor.writer
        hint = "Improve: have a language model write the idea out (Ctrl+Shift+P)"
        self.improve = IconButton("improve", "Improve", self._writer.improve, hint)
        hint = "Describe a picture, or improve the prompt for each picture"
        self.more = IconButton("caption", "Describe", self._open_menu, hint)
        self.words = QPlainTextEdit(readOnly=True)
        self.words.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.words.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.words.setFixedHeight(SHOWN_LINES * self.fontMetrics().lineSpacing() + 14)
        self.words.setAccessibleName("The prompt as it is written")
        self.stop = IconButton("stop", "Stop writing", self._writer.stop, "Stop writing (Esc)")
        line = row(self.words, self.stop, margins=(0, 0, 0, 2))
        line.setStretch(0, 1)
        self.setLayout(column(rule(), line, spacing=3))

        self.menu = QMenu(self)
        self.shown = self.menu.addAction("Describe the picture that is shown")
        self.shown.triggered.connect(self.describe_shown)
        self.menu.addAction("Describe a file…").triggered.connect(self._describe_file)
        self.menu.addSeparator()
        self.for_each = self.menu.addAction("Improve the prompt for each picture")
        self.for_each.setCheckable(True)
        self.for_each.triggered.connect(self._writer.switch_for_each)
        self.hide()
        self._writer.progress.changed.connect(self._display)

    def chips(self) -> Iterator[Chip]:
        if self._session.draft.request.value.write_prompt:
            remove = partial(self._session.draft.reset, "write_prompt")
            hint = "A language model writes a prompt for each picture"
            yield Chip("Improve each", hint, "improve", remove=remove, clicked=self._open_menu)

    def describe_shown(self) -> None:
        if picture := self._session.viewer.path:
            self._writer.describe(picture)
        else:
            self._describe_file()

    def _describe_file(self) -> None:
        if picture := dialogs.choose_picture(self.more, "Describe a picture"):
            self._writer.describe(picture)

    def _open_menu(self) -> None:
        self.shown.setEnabled(self._session.viewer.path is not None)
        self.for_each.setChecked(self._session.draft.request.value.write_prompt)
        open_below(self.menu, self.more)

    def _display(self) -> None:
        text = self._writer.progress.value
        self.setVisible(text is not None)
        if text:
            self.words.setPlainText(text)
            self.words.moveCursor(QTextCursor.MoveOperation.End)

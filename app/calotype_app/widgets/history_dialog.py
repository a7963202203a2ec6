"""The searchable list of earlier prompts."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QListWidget, QWidget

from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import Button, Label, column, row

SHOWN_CHARACTERS = 200


class HistoryDialog(dialogs.Dialog):
    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent, "Earlier prompts", (680, 420))
        self._draft, self._history = session.draft, session.editor.history
        self._found: list[str] = []
        self.search = QLineEdit(placeholderText="Search your earlier prompts")
        self.search.setAccessibleName("Search")
        self.prompts = QListWidget()
        self.prompts.setAccessibleName("Earlier prompts")
        self.prompts.setUniformItemSizes(True)
        self.prompts.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.note = Label(tone="muted")
        self.use = Button("Use this prompt", self._use, "primary")
        self.clear = Button("Clear the history", self._clear)
        buttons = row(self.clear, self.note, None, Button("Close", self.reject), self.use)
        self.setLayout(column(self.search, self.prompts, buttons, margins=(14, 12, 14, 12)))
        self.use.setDefault(True)
        self.search.textChanged.connect(self._list)
        self.prompts.itemDoubleClicked.connect(self._use)
        self._list("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down) and self.search.hasFocus():
            self.prompts.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def _list(self, query: str) -> None:
        words, known = query.casefold().split(), self._history.prompts.value
        self._found = [each for each in known if all(word in each.casefold() for word in words)]
        self.prompts.clear()
        self.prompts.addItems([" ".join(each[:SHOWN_CHARACTERS].split()) for each in self._found])
        self.prompts.setCurrentRow(0)
        self.use.setEnabled(bool(self._found))
        self.clear.setEnabled(bool(known))
        self.note.setText("" if self._found else "None match." if known else "There are none yet.")

    def _use(self, *_: object) -> None:
        self._draft.edit(prompt=self._found[self.prompts.currentRow()])
        self.accept()

    def _clear(self) -> None:
        self._history.clear()
        self.reject()

"""The prompt, the negative prompt, and the buttons that start and stop a job."""

import math
from collections.abc import Callable

from PySide6.QtCore import QMimeData, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QFocusEvent, QFontMetricsF, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QPlainTextEdit

from calotype_app.state.session import Session
from calotype_app.state.watched import watch_all
from calotype_app.widgets.basics import (
    Button,
    IconButton,
    Label,
    column,
    frame,
    row,
    rule,
    set_tone,
)
from calotype_app.wording import counted


class PromptEdit(QPlainTextEdit):
    focus_changed = Signal(bool)
    submitted = Signal()

    def __init__(
        self, name: str, hint: str, lines: tuple[int, int], edited: Callable[[str], object]
    ) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setPlaceholderText(hint)
        self.setTabChangesFocus(True)
        self._lines = lines
        self._grow()
        self.document().documentLayout().documentSizeChanged.connect(self._grow)
        self.setAcceptDrops(False)  # files belong to the window
        self._shown = ""
        self._edited = edited
        self.textChanged.connect(self._changed)

    def display(self, text: str) -> None:
        """Qt respells some line breaks, so `text` is handed on only once the user edits it."""
        if text != self._shown:
            self._shown = text
            with QSignalBlocker(self):
                cursor = self.textCursor()
                cursor.select(QTextCursor.SelectionType.Document)
                cursor.insertText(text)  # unlike setPlainText, this can be undone

    def insert_phrase(self, phrase: str) -> None:
        cursor = self.textCursor()
        if not self.hasFocus():
            cursor.movePosition(QTextCursor.MoveOperation.End)
        before = cursor.block().text()[: cursor.positionInBlock()]
        if before.strip() and not before.rstrip().endswith(","):
            phrase = f", {phrase}"
        elif before.endswith(","):
            phrase = f" {phrase}"
        cursor.insertText(phrase)
        self.setTextCursor(cursor)

    def insertFromMimeData(self, source: QMimeData) -> None:
        self.insertPlainText(source.text())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if enter and event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.submitted.emit()
        else:
            super().keyPressEvent(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self.focus_changed.emit(True)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self.focus_changed.emit(False)

    def _grow(self) -> None:
        fewest, most = self._lines
        lines = min(max(round(self.document().size().height()), fewest), most)
        self.setFixedHeight(lines * math.ceil(QFontMetricsF(self.font()).lineSpacing()) + 12)

    def _changed(self) -> None:
        self._shown = self.document().toRawText().replace("\u2029", "\n").replace("\u2028", "\n")
        self._edited(self._shown)


class Composer(QFrame):
    def __init__(self, session: Session, generate: Callable[[], object]) -> None:
        super().__init__()
        self._session = session
        self.setObjectName("composer")
        self.prompt = PromptEdit(
            "Prompt", "Describe the picture", (3, 8), lambda text: self._edit(prompt=text)
        )
        self.negative = PromptEdit(
            "Negative prompt",
            "Negative prompt: what to avoid",
            (1, 3),
            lambda text: self._edit(negative=text),
        )
        self.example = IconButton("dice", "Another example prompt", session.draft.next_example)
        self.tokens = Label(tone="muted")
        self.negative_tokens = Label(tone="muted")
        self.generate = Button(
            "Generate", generate, "primary", "Add a job to the queue (Ctrl+Enter)"
        )
        self.stop = Button("Stop", session.runner.stop, hint="Stop the running job (Esc)")
        self.generate.setFixedSize(108, 34)
        self.stop.setFixedWidth(108)

        self._negative_row = frame(
            column(rule(), row(self.negative, self.negative_tokens), spacing=3)
        )
        corner = column(self.example, None, self.tokens, spacing=0, margins=(0, 4, 0, 4))
        corner.setAlignment(self.example, Qt.AlignmentFlag.AlignRight)
        texts = column(row(self.prompt, corner), self._negative_row, spacing=2)
        buttons = column(self.generate, self.stop, None, spacing=6, margins=(0, 4, 0, 0))
        self.setLayout(row(texts, buttons, spacing=12, margins=(8, 6, 10, 5)))
        self.setSizePolicy(self.sizePolicy().horizontalPolicy(), self.sizePolicy().Policy.Fixed)

        for edit in (self.prompt, self.negative):
            edit.focus_changed.connect(lambda focus: set_tone(self, "focus" if focus else ""))
            edit.submitted.connect(generate)
        watch_all(self._display, session.draft.request, session.editor.forecaster.facts)
        session.runner.progress.watch(
            lambda progress: self.stop.setEnabled(bool(progress and not progress.stopping))
        )

    def _edit(self, **fields: str) -> None:
        self._session.draft.edit(**fields)
        self._display()  # text that was refused as too long goes again

    def _display(self) -> None:
        request, facts = (
            self._session.draft.request.value,
            self._session.editor.forecaster.facts.value,
        )
        self.prompt.display(request.prompt)
        self.negative.display(request.negative)
        self.prompt.setPlaceholderText(
            "Say what to change"
            if request.references and facts.heeds("references")
            else "Describe the picture"
        )
        self.example.setVisible(request.model is None)
        if facts.description:
            self._negative_row.setVisible(facts.heeds("negative"))
        description = facts.description
        for label, tokens in (
            (self.tokens, description and description.tokens),
            (self.negative_tokens, description and description.negative_tokens),
        ):
            label.setText(counted(tokens, "token") if tokens else "")

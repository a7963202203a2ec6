"""The prompt and its history, the negative prompt, and the buttons that start and stop a job."""

import math
from collections.abc import Callable

from PySide6.QtCore import QMimeData, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QFocusEvent, QFontMetricsF, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QLineEdit, QPlainTextEdit, QWidget

from calotype import demo
from calotype.explore import has_wildcards
from calotype_app.core.messages import Action
from calotype_app.core.phrases import counted
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import (
    Button,
    IconButton,
    Label,
    NameList,
    column,
    frame,
    row,
    rule,
    set_tone,
)
from calotype_app.core.widgets.fields import SwitchBox
from calotype_app.editor.batch_dialog import WILDCARDS_HINT, BatchDialog
from calotype_app.editor.chips import ChipBar
from calotype_app.editor.prompt_text import reweighted
from calotype_app.editor.request_chips import RequestChips
from calotype_app.editor.style_dialog import StyleButton
from calotype_app.editor.writing_tools import WritingTools
from calotype_app.queue.runner import JobProgress
from calotype_app.session import Session

LIST_LINES = 3  # a pasted text with this many may be meant as a list
_WEIGHT_KEYS = {Qt.Key.Key_Up.value: 1, Qt.Key.Key_Down.value: -1}
SHOWN_CHARACTERS = 200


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
        #: Says whether it has taken a pasted text, which then stays out of the prompt.
        self.take_paste: Callable[[str], bool] = lambda text: False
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
        if not self.take_paste(source.text()):
            self.insertPlainText(source.text())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        control = event.modifiers() & Qt.KeyboardModifier.ControlModifier
        if enter and control:
            self.submitted.emit()
        elif event.key() in _WEIGHT_KEYS and control:
            self._reweigh(_WEIGHT_KEYS[event.key()])
        else:
            super().keyPressEvent(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self.focus_changed.emit(True)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self.focus_changed.emit(False)

    def _reweigh(self, steps: int) -> None:
        cursor, text = self.textCursor(), self.document().toRawText()
        units = text.encode("utf-16-le")  # which Qt's positions count
        ends = cursor.selectionStart(), cursor.selectionEnd()
        start, end = (len(units[: 2 * each].decode("utf-16-le")) for each in ends)
        new, start, end = reweighted(text, start, end, steps)
        cursor.select(QTextCursor.SelectionType.Document)
        cursor.insertText(new)
        first, last = (len(new[:each].encode("utf-16-le")) // 2 for each in (start, end))
        cursor.setPosition(first)
        cursor.setPosition(last, QTextCursor.MoveMode.KeepAnchor)
        self.setTextCursor(cursor)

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
            "Prompt", "Describe the picture", (2, 8), lambda text: self._edit(prompt=text)
        )
        self.negative = PromptEdit(
            "Negative prompt",
            "Negative prompt: what to avoid",
            (1, 3),
            lambda text: self._edit(negative=text),
        )
        self.prompt.take_paste = self._take_paste
        self.history = IconButton(
            "clock", "Earlier prompts", self.show_history, "Earlier prompts (Ctrl+Shift+T)"
        )
        self.many = IconButton(
            "stack", "Many pictures", self.show_batch, "A list of prompts, or a grid (Ctrl+G)"
        )
        self.example = IconButton("dice", "Another example", session.draft.next_example)
        self.avoid = IconButton(
            "avoid", "Negative prompt", self._toggle_negative, "Negative prompt: say what to avoid"
        )
        self.avoid.setCheckable(True)
        self.chips = ChipBar(session.editor.inputs.previews)
        self.request_chips = RequestChips(session, self.chips)
        self.writing = WritingTools(session)
        self.chips.add_source(self.writing.chips, session.draft.request)
        self.wildcards = SwitchBox("Wildcards", WILDCARDS_HINT, session.draft.wildcards.set)
        self.tokens = Label(tone="muted")
        self.negative_tokens = Label(tone="muted")
        self.generate = Button(
            "Generate", generate, "primary", "Add a job to the queue (Ctrl+Enter)"
        )
        self.stop = IconButton("stop", "Stop", session.runner.stop, "Stop the running job (Esc)")
        self.stop.setProperty("tone", "filled")
        self.generate.setMinimumSize(116, 36)
        self.stop.setFixedSize(36, 36)
        keeps_room = self.stop.sizePolicy()
        keeps_room.setRetainSizeWhenHidden(True)
        self.stop.setSizePolicy(keeps_room)

        self._negative_row = frame(
            column(rule(), row(self.negative, self.negative_tokens), spacing=3)
        )
        self.styles = StyleButton(session, self.chips)
        tools = [self.writing.improve, self.writing.more, self.styles]
        tools += [self.example, self.avoid, self.history, self.many]
        for tool in tools:
            tool.show_role("muted")
        buttons = column(row(self.stop, self.generate, spacing=6), None, margins=(0, 2, 0, 0))
        above = row(
            column(self.prompt, self.writing, self._negative_row, spacing=0), buttons, spacing=12
        )
        small = row(*tools, spacing=0)
        below = row(self.chips, self.wildcards, self.tokens, small, margins=(2, 0, 0, 0))
        for line in (above, below):
            line.setStretch(0, 1)
        self.setLayout(column(above, below, spacing=2, margins=(8, 6, 8, 7)))
        self.setSizePolicy(self.sizePolicy().horizontalPolicy(), self.sizePolicy().Policy.Fixed)

        for edit in (self.prompt, self.negative):
            edit.focus_changed.connect(lambda focus: set_tone(self, "focus" if focus else ""))
            edit.submitted.connect(generate)
        draft = session.draft
        watch_all(self._display, draft.request, draft.wildcards, session.editor.forecaster.facts)
        session.editor.history.prompts.watch(lambda known: self.history.setEnabled(bool(known)))
        session.editor.batches.wanted.connect(self.show_batch)
        session.runner.progress.watch(self._display_stop)

    def show_history(self) -> None:
        HistoryDialog(self._session, self).open()

    def show_batch(self) -> None:
        if not any(dialog.isVisible() for dialog in self.findChildren(BatchDialog)):
            self._session.page.set("studio")
            BatchDialog(self._session, self).open()

    def _display_stop(self, progress: JobProgress | None) -> None:
        self.stop.setEnabled(bool(progress and not progress.stopping))
        self.stop.setVisible(progress is not None)

    def _toggle_negative(self) -> None:
        """One that holds words stays in sight, since it steers the job."""
        wanted = self.avoid.isChecked() or bool(self.negative.toPlainText())
        self.avoid.setChecked(wanted)
        self._display()
        (self.negative if wanted else self.prompt).setFocus()

    def _take_paste(self, text: str) -> bool:
        editor, before = self._session.editor, self._session.draft.request.value.prompt

        def as_list() -> None:
            editor.draft.edit(prompt=before)
            editor.batches.open_with(text)

        if editor.opener.take_text(text):
            return True
        if (lines := sum(bool(line.strip()) for line in text.splitlines())) >= LIST_LINES:
            action = Action("One picture for each…", as_list)
            self._session.messages.tell(f"These {lines:,} lines are one prompt.", action)
        return False

    def _edit(self, **fields: str) -> None:
        self._session.draft.edit(**fields)
        self._display()  # text that was refused as too long goes again

    def _display(self) -> None:
        request = self._session.draft.request.value
        facts = self._session.editor.forecaster.facts.value
        self.prompt.display(request.prompt)
        self.negative.display(request.negative)
        self.prompt.setPlaceholderText(
            "Say what to change"
            if request.references and facts.heeds("references")
            else "Describe the picture"
        )
        is_own = request.prompt not in ("", *demo.EXAMPLE_PROMPTS)  # and so not to be replaced
        self.example.setVisible(request.model is None and not is_own)
        self.wildcards.setVisible(has_wildcards(request))
        self.wildcards.setChecked(self._session.draft.wildcards.value)
        if request.negative:
            self.avoid.setChecked(True)
        if facts.description:
            self.avoid.setVisible(facts.heeds("negative"))
        self._negative_row.setVisible(self.avoid.isChecked() and not self.avoid.isHidden())
        description = facts.description
        for label, tokens in (
            (self.tokens, description and description.tokens),
            (self.negative_tokens, description and description.negative_tokens),
        ):
            label.setText(counted(tokens, "token") if tokens else "")


class HistoryDialog(dialogs.Dialog):
    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent, "Earlier prompts", (680, 420))
        self._draft, self._history = session.draft, session.editor.history
        self._found: list[str] = []
        self.search = QLineEdit(placeholderText="Search your earlier prompts")
        self.search.setAccessibleName("Search")
        self.prompts = NameList("Earlier prompts")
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

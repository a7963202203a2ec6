"""Choosing, writing and importing styles, and their chips beside the prompt."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QLineEdit, QListWidgetItem, QPlainTextEdit, QWidget

from calotype import InputError, Style, explore
from calotype_app.core.messages import explain
from calotype_app.core.phrases import clipped
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, IconButton, Label, NameList, column, frame, row
from calotype_app.editor.chips import Chip, ChipBar
from calotype_app.session import Session

STYLE_FILES = "Styles (*.csv);;All files (*)"
SHOWN_CHARACTERS = 400
_HINT = "{prompt} stands for what you type. Without it, the text follows yours."


class StyleButton(IconButton):
    """Opens the dialog, and keeps a chip in the bar for each style in use."""

    def __init__(self, session: Session, bar: ChipBar) -> None:
        super().__init__("palette", "Styles", self.show_dialog, "Styles: words around your prompt")
        self._session = session
        bar.add_source(self._chips, session.draft.request)

    def show_dialog(self, name: str = "") -> None:
        StyleDialog(self._session, self.window(), name).open()

    def _chips(self) -> Iterator[Chip]:
        for style in self._session.editor.styles.chosen:
            hint = f"{style.prompt}\nNegative: {style.negative}" if style.negative else style.prompt
            remove, show = partial(self._remove, style), partial(self.show_dialog, style.name)
            yield Chip(style.name, hint, "palette", remove=remove, clicked=show)

    def _remove(self, style: Style) -> None:
        switch_off = partial(self._session.editor.styles.switch, style, on=False)
        self._session.draft.undoably(f"Removed the style {style.name}.", switch_off)


class StyleDialog(dialogs.Dialog):
    """A tick takes effect at once. An edit is saved also when the user moves on from it."""

    def __init__(self, session: Session, parent: QWidget, name: str = "") -> None:
        super().__init__(parent, "Styles", (780, 500))
        self._draft, self._styles = session.draft, session.editor.styles
        self._messages = session.messages
        self._listed: dict[str, Style] = {}
        self._shown: Style | None = None  # as it was before any edit; None for a new one
        self._wanted: str | None = name  # the row to show; None while a new style is written
        self._unedited = ("", "", "")

        self.search = QLineEdit(placeholderText="Search the styles")
        self.search.setAccessibleName("Search")
        self.names = NameList("Styles")
        self.name = QLineEdit(placeholderText="Its name", maxLength=200)
        self.name.setAccessibleName("Name")
        self.prompt, self.negative = (QPlainTextEdit(tabChangesFocus=True) for _ in range(2))
        self.prompt.setAccessibleName("The style's prompt")
        self.negative.setAccessibleName("The style's negative prompt")
        self.negative.setPlaceholderText("What to avoid, where CFG is above 1")
        self.preview, self.note = Label(tone="muted", wrap=True), Label(wrap=True)
        self.new = Button("New", self._begin, hint="From the window's prompts")
        self.load = Button("Import…", self._import, hint="A styles.csv from A1111 or Forge")
        self.delete = Button("Delete", self._delete)
        self.save = Button("Save", partial(self._save, is_asked=True))
        self.done_button = Button("Done", self.accept, "primary")

        left = frame(column(self.search, self.names, row(self.new, self.load, None)))
        left.setFixedWidth(240)
        boxes = [frame(row(each, margins=(4,) * 4), "row") for each in (self.prompt, self.negative)]
        right = column(
            self.name,
            *(Label("Prompt", "heading"), boxes[0], Label(_HINT, "muted", wrap=True)),
            *(Label("Negative prompt", "heading"), boxes[1], self.preview, self.note),
            row(self.delete, self.save, None, self.done_button),
        )
        right.setStretchFactor(boxes[0], 2)
        right.setStretchFactor(boxes[1], 1)
        self.setLayout(row(left, right, spacing=16, margins=(14, 12, 14, 12)))
        self.done_button.setDefault(True)

        self.search.textChanged.connect(self._search)
        self.names.currentTextChanged.connect(self._pick)
        self.names.itemChanged.connect(self._tick)
        self.names.itemDoubleClicked.connect(self._toggle)
        for edit in (self.name, self.prompt, self.negative):
            edit.textChanged.connect(self._edited)
        for each in (self._styles.known, self._draft.request):
            each.changed.connect(self._list)
        for said in (self._messages.error, self._messages.notice):
            said.changed.connect(self._show_message)
        self._list()
        self.note.hide()
        self._styles.refresh()

    def done(self, result: int) -> None:
        if self._save():
            super().done(result)

    def _typed(self) -> tuple[str, str, str]:
        name = " ".join(self.name.text().split())
        return name, self.prompt.toPlainText().strip(), self.negative.toPlainText().strip()

    def _list(self) -> None:
        """The draft's own text stands in for the saved one, as after restoring a picture."""
        chosen = {style.name: style for style in self._styles.chosen}
        listed = {**self._styles.known.value.styles, **chosen}
        wanted = next(iter(chosen or listed), "") if self._wanted == "" else self._wanted
        with QSignalBlocker(self.names):
            if list(listed) != list(self._listed):
                self.names.clear()
                self.names.addItems(list(listed))
            self._listed = listed
            for item in self._items():
                state = Qt.CheckState.Checked if item.text() in chosen else Qt.CheckState.Unchecked
                item.setCheckState(state)
                if item.text() == wanted:
                    self.names.setCurrentItem(item)
                    if self._typed() == self._unedited:
                        self._display(listed[item.text()])
        self._search()
        self._edited()

    def _items(self) -> list[QListWidgetItem]:
        return [self.names.item(place) for place in range(self.names.count())]

    def _search(self) -> None:
        words = self.search.text().casefold().split()
        for item, style in zip(self._items(), self._listed.values(), strict=True):
            text = f"{style.name} {style.prompt}".casefold()
            item.setHidden(not all(word in text for word in words))

    def _pick(self, name: str) -> None:
        if name in self._listed and self._save():
            self._wanted = name
            self._display(self._listed[name])

    def _tick(self, item: QListWidgetItem) -> None:
        name, on = item.text(), item.checkState() == Qt.CheckState.Checked
        self.names.setCurrentItem(item)
        self._styles.switch(self._listed[name], on=on)
        self._list()  # one too many is refused

    def _toggle(self, item: QListWidgetItem) -> None:
        self._styles.switch(
            self._listed[item.text()], on=item.checkState() != Qt.CheckState.Checked
        )

    def _display(self, style: Style | None, prompt: str = "", negative: str = "") -> None:
        if style is None or style != self._shown:
            self._shown = style
            self.name.setText(style.name if style else "")
            self.prompt.setPlainText(style.prompt if style else prompt)
            self.negative.setPlainText(style.negative if style else negative)
            self._unedited = self._typed()
        self._edited()

    def _edited(self) -> None:
        name, prompt, negative = typed = self._typed()
        known, shown = self._styles.known.value, self._shown
        saved = shown and known.styles.get(shown.name)
        self.save.setEnabled(
            bool(prompt or negative) and (typed != self._unedited or saved != shown)
        )
        self.delete.setEnabled(bool(shown and shown.name in known.own))
        try:
            styles = [Style(name or "new", prompt, negative)]
            result = explore.styled(replace(self._draft.request.value, styles=tuple(styles)))[0]
        except InputError as error:
            self.preview.say(explain(error), "danger")
            return
        lines = [f"With your prompt: {clipped(' '.join(result.split()), SHOWN_CHARACTERS)}"]
        if saved and saved != shown:
            lines.append("This is an earlier text. Switch it off and on to use the saved one.")
        self.preview.say("\n".join([*lines, *known.problems[:2]]), "muted")

    def _show_message(self) -> None:
        """The window's own banner is behind this dialog."""
        error, notice = self._messages.error.value, self._messages.notice.value
        said = error or notice
        self.note.say(said.text[:SHOWN_CHARACTERS] if said else "", "danger" if error else "")

    def _begin(self) -> None:
        if self._save():
            request, self._wanted = self._draft.request.value, None
            with QSignalBlocker(self.names):
                self.names.setCurrentRow(-1)
            has_place = "{prompt}" in request.prompt or not request.prompt
            prompt = request.prompt if has_place else f"{{prompt}}, {request.prompt}"
            self._display(None, prompt, request.negative)
            self.name.setFocus()

    def _save(self, *, is_asked: bool = False) -> bool:
        """False if there is an edit that cannot be saved."""
        name, prompt, negative = typed = self._typed()
        if not (prompt or negative) or (typed == self._unedited and not is_asked):
            return True
        try:
            style = Style(name or self._unused_name(), prompt, negative)
            explore.check_style(style)
        except InputError as error:
            self.note.say(explain(error), "danger")
            return False
        before, self._shown, self._wanted = self._shown, style, style.name
        self.name.setText(style.name)
        self._unedited = self._typed()
        self._messages.clear()
        self._styles.save(style, instead_of=before.name if before else "", use=before is None)
        return True

    def _unused_name(self) -> str:
        names = (f"Style {number}" for number in range(1, len(self._listed) + 2))
        return next(name for name in names if name not in self._listed)

    def _delete(self) -> None:
        if self._shown:
            self._styles.delete(self._shown)
            self._wanted = ""
            self._display(None)

    def _import(self) -> None:
        if file := dialogs.choose_file(self, "Import styles", STYLE_FILES):
            self._messages.clear()
            self._styles.import_file(file)

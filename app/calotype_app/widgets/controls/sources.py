"""The pictures that a job starts from: the start image with its mask, and references."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import QFrame, QLabel

from calotype import Request
from calotype_app.state.forecaster import Facts
from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    clear,
    column,
    frame,
    row,
    show_if,
)
from calotype_app.widgets.controls.section import Section
from calotype_app.widgets.fields import SliderField

THUMBNAIL_SIDE = 40


class SourceRow(QFrame):
    """A picture file's thumbnail and name, and a button that removes it."""

    def __init__(self, session: Session, remove: Callable[[], object], *below: Button) -> None:
        super().__init__()
        self._session, self._file = session, ""
        self.thumbnail = QLabel(scaledContents=True)
        self.thumbnail.setFixedSize(THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        self.name = ElidedLabel()
        self.remove = IconButton("close", "Remove this picture", remove)
        texts = column(None, row(self.name), row(*below, None), None, spacing=1)
        self.setLayout(row(self.thumbnail, texts, self.remove))

    def display(self, file: str) -> None:
        if file != self._file:
            self._file = file
            self.name.setText(Path(file).name)
            self.thumbnail.clear()
            self._session.editor.inputs.thumbnail(
                Path(file), 3 * THUMBNAIL_SIDE, partial(self._set, file)
            )

    def retire(self) -> None:
        self._file = ""

    def _set(self, file: str, image: QImage) -> None:
        if file == self._file:
            self.thumbnail.setPixmap(QPixmap.fromImage(image))


class StartImageSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.add = IconButton(
            "add", "Choose a start image", self._choose, "Redraw a picture, or a part of it"
        )
        self.paint = Button(
            "", session.editor.masking.paint_mask, "link", "Repaint only a part (Ctrl+M)"
        )
        self.unmask = Button("Remove mask", session.editor.masking.remove_mask, "link")
        self.source = SourceRow(
            session, lambda: self.draft.set_start_image(None), self.paint, self.unmask
        )
        self.strength = SliderField(
            "Strength",
            "How much is redrawn: 0 keeps the picture and 1 replaces it",
            self.setter("strength"),
            usual=(0, 1),
            step=0.05,
        )
        self._card = frame(column(self.source, self.strength, margins=(8, 8, 8, 8)), "row")
        header = row(Label("Start image", "heading"), None, self.add)
        self.setLayout(column(header, self._card, spacing=4))
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
        self._card.setVisible(request.image is not None)
        if request.image is not None:
            self.source.display(str(request.image))
            self.paint.setText("Edit mask" if request.mask else "Paint a mask")
            self.unmask.setVisible(request.mask is not None)
            strength = facts.strength if request.strength is None else request.strength
            if strength is not None:
                self.strength.display(strength)

    def _choose(self) -> None:
        for file in dialogs.choose_pictures(self, "Choose a start image")[:1]:
            self.session.editor.opener.start_from(file)


class ReferencesSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.add = IconButton(
            "add",
            "Add a reference picture",
            self._choose,
            "Add a picture, and say in the prompt what to do with it",
        )
        self.rows: dict[str, SourceRow] = {}
        self._list = column(margins=(8, 8, 8, 8))
        self._card = frame(self._list, "row")
        header = row(Label("Pictures to edit", "heading"), None, self.add)
        self.setLayout(column(header, self._card, spacing=4))
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
        show_if(self, facts.heeds("references"))
        files = [str(file) for file in request.references]
        self._card.setVisible(bool(files))
        if files != list(self.rows):
            for old in self.rows.values():
                old.retire()
            clear(self._list)
            self.rows = {file: self._add_row(file) for file in files}

    def _add_row(self, file: str) -> SourceRow:
        source = SourceRow(self.session, partial(self.draft.remove_reference, file))
        source.display(file)
        self._list.addWidget(source, alignment=Qt.AlignmentFlag.AlignTop)
        return source

    def _choose(self) -> None:
        for file in dialogs.choose_pictures(self, "Choose pictures to edit"):
            self.session.editor.opener.refer_to(file)

"""The pictures that a job starts from: the start image with its mask, and references."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFrame, QLayout

from calotype import Request
from calotype_app.core.watched import Watched
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import (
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
from calotype_app.editor.drop_overlay import Zone, accept_drops
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import OptionField, PaneSection, Thumbnail
from calotype_app.session import Session

THUMBNAIL_SIDE = 56


class SourceRow(QFrame):
    """A picture file's thumbnail and name, and a button that removes it."""

    def __init__(self, session: Session, remove: Callable[[], object], *below: QLayout) -> None:
        super().__init__()
        self._session, self._file = session, ""
        self.true_size = Watched[tuple[int, int] | None](None)
        self.thumbnail = Thumbnail(THUMBNAIL_SIDE, "The picture", "Show it large", self._show_large)
        self.name = ElidedLabel()
        self.remove = IconButton("close", "Remove this picture", remove)
        texts = column(None, row(self.name, self.remove), *below, None, spacing=0)
        self.setLayout(row(self.thumbnail, texts))

    def display(self, file: str) -> None:
        if file != self._file:
            self._file = file
            self.name.setText(Path(file).name)
            self.thumbnail.display(QImage())
            self.true_size.set(None)
            self._session.editor.inputs.thumbnail(
                Path(file), 2 * THUMBNAIL_SIDE, partial(self._set, file)
            )

    def retire(self) -> None:
        self._file = ""

    def _set(self, file: str, image: QImage, size: tuple[int, int]) -> None:
        if file == self._file:
            self.thumbnail.display(image)
            self.true_size.set(size)

    def _show_large(self) -> None:
        self._session.viewer.browse(Path(self._file))


class StartImageSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        masking = session.editor.masking
        self.add = IconButton(
            "add", "Choose a start image", self._choose, "Redraw a picture, or a part of it"
        )
        self.paint = Button("", masking.paint_mask, "link", "Repaint only a part (Ctrl+M)")
        self.unmask = Button("Remove", masking.remove_mask, "link", "Remove the mask")
        self.extend = Button("", masking.extend, "link", "Paint beyond its edges (Ctrl+Shift+E)")
        self.unextend = Button("Remove", self._unextend, "link", "Remove the margins")
        self.source = SourceRow(
            session,
            lambda: self.draft.set_start_image(None),
            row(self.paint, self.unmask, None),
            row(self.extend, self.unextend, None),
        )
        self.note = Label(tone="muted", wrap=True)
        self.strength = OptionField(
            session,
            "strength",
            "Strength",
            "How much is redrawn: 0 keeps the picture and 1 replaces it",
            when=lambda request: not request.upscale,
        )
        self.only_masked = OptionField(
            session,
            "only_masked",
            "Only the masked part",
            "Repaint just that part, in full detail. The result keeps the picture's size.",
            when=lambda request: bool(request.mask or request.extend),
            stays_when_set=False,
        )
        self.mask_blur = OptionField(
            session,
            "mask_blur",
            "Soft edge",
            "Over how many pixels the new part fades into the old",
            usual=(0, 64),
            when=lambda request: bool(request.mask or request.extend),
        )
        fields = (self.source, self.note, self.strength, self.mask_blur, self.only_masked)
        self._card = frame(column(*fields, spacing=6, margins=(8, 8, 8, 8)), "row")
        header = row(Label("Start image", "heading"), None, self.add)
        self.setLayout(column(header, self._card, spacing=4))
        accept_drops(self, Zone.START)
        self.follow(self.source.true_size)

    def display(self, request: Request, facts: ModelStatus) -> None:
        if request.image is not None and self._card.isHidden():
            self.grown.emit(self)
        self._card.setVisible(request.image is not None)
        if request.image is None:
            return
        self.source.display(str(request.image))
        self.paint.setText("Edit mask" if request.mask else "Paint a mask")
        self.unmask.setVisible(request.mask is not None)
        self.extend.setText("Edit margins" if request.extend else "Extend the canvas")
        self.unextend.setVisible(request.extend is not None)

        own, made = self.source.true_size.value, facts.final.size if facts.final else None
        is_cropped = False
        if own and made and not request.extend:
            is_cropped = not math.isclose(own[0] / own[1], made[0] / made[1], rel_tol=0.01)
        self.source.thumbnail.crop_to(made if is_cropped else None)
        if made and is_cropped:
            self.note.say("Cropped to the shape of {} × {}.".format(*made))
        else:
            self.note.say("Becomes {} × {}.".format(*made) if made and request.extend else "")

    def _unextend(self) -> None:
        self.draft.reset("extend")

    def _choose(self) -> None:
        if file := dialogs.choose_picture(self, "Choose a start image"):
            self.session.editor.opener.start_from(file)


class ReferencesSection(PaneSection):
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
        accept_drops(self, Zone.REFERENCE)
        self.follow()

    def display(self, request: Request, facts: ModelStatus) -> None:
        show_if(self, facts.heeds("references"))
        files = [str(file) for file in request.references]
        self._card.setVisible(bool(files))
        if files != list(self.rows):
            for old in self.rows.values():
                old.retire()
            clear(self._list)
            self.rows = {file: self._add_row(file) for file in files}
            self.grown.emit(self)

    def _add_row(self, file: str) -> SourceRow:
        source = SourceRow(self.session, partial(self.draft.remove_reference, file))
        source.display(file)
        self._list.addWidget(source, alignment=Qt.AlignmentFlag.AlignTop)
        return source

    def _choose(self) -> None:
        for file in dialogs.choose_pictures(self, "Choose pictures to edit"):
            self.session.editor.opener.refer_to(file)

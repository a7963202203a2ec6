"""The pictures that a job starts from: the start image with its mask, and references."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFrame, QLayout

from calotype import Request
from calotype.images.pixels import same_shape
from calotype_app.canvas.generating import WIDEST_EDGE, Task
from calotype_app.core.phrases import size_text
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
from calotype_app.core.widgets.fields import SliderField
from calotype_app.core.widgets.tiles import Thumbnail
from calotype_app.editor.drop_overlay import Zone, accept_drops
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import OptionField, PaneSection
from calotype_app.session import Session

THUMBNAIL_SIDE = 56
_STRENGTH = "How much is redrawn: 0 keeps the picture and 1 replaces it"
_SOFT_EDGE = "Over how many pixels the new part fades into the old"
_INSTRUCTION = "Say in the prompt what to change."
_TASKS = {
    Task.GENERATE: "The canvas is empty, so all is new.",
    Task.REFINE: "The whole picture is redrawn.",
    Task.REPAINT: "Only the selection changes.",
    Task.FILL: "Only the empty part is painted.",
}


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
        session.editor.inputs.previews.changed.connect(self._refresh)

    def display(self, file: str) -> None:
        if file != self._file:
            self._file = file
            self.name.setText(Path(file).name)
            self._refresh()

    def _refresh(self) -> None:
        preview = self._session.editor.inputs.previews.get(Path(self._file)) if self._file else None
        image, size = preview or (QImage(), None)
        self.thumbnail.display(image)
        self.true_size.set(size)

    def _show_large(self) -> None:
        self._session.viewer.browse(Path(self._file))


class CanvasCard(QFrame):
    """What the job on a document needs, in place of the start image."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("row")
        self._candidates = candidates = session.candidates
        self.task = Label(tone="muted", wrap=True)
        self.strength = SliderField(
            "Strength", _STRENGTH, candidates.set_strength, usual=(0, 1), step=0.05
        )
        self.soft_edge = SliderField(
            "Soft edge",
            _SOFT_EDGE,
            lambda pixels: candidates.soft_edge.set(round(pixels)),
            usual=(0, 64),
            limits=(0, WIDEST_EDGE),
        )
        fields = (self.task, self.strength, self.soft_edge)
        self.setLayout(column(*fields, spacing=6, margins=(10, 8, 8, 8)))

    def display(self, facts: ModelStatus) -> None:
        if scope := self._candidates.scope.value:
            job, described = self._candidates.job(scope, facts), facts.final or facts.description
            usual = described.request.strength if described else None
            self.task.setText(_INSTRUCTION if job.is_instructed else _TASKS[scope.task])
            self.strength.setEnabled(scope.task is not Task.GENERATE)
            self.strength.display((usual or 1) if job.strength is None else job.strength)
            self.soft_edge.setEnabled(bool(scope.mask))
            self.soft_edge.display(job.soft_edge)


class StartImageSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.add = IconButton(
            "add", "Choose a start image", self._choose, "Redraw a picture, or a part of it"
        )
        self.paint = Button("", partial(self._open, "select-brush"), "link", "On the canvas")
        self.unmask = Button("Remove", self.draft.remove_mask, "link", "Remove the mask")
        self.extend = Button("", partial(self._open, "crop"), "link", "On the canvas")
        unextend = partial(self.draft.reset, "extend")
        self.unextend = Button("Remove", unextend, "link", "Remove the margins")
        self.source = SourceRow(
            session,
            lambda: self.draft.set_start_image(None),
            row(self.paint, self.unmask, None),
            row(self.extend, self.unextend, None),
        )
        self.note = Label(tone="muted", wrap=True)
        self.strength = OptionField(
            session, "strength", "Strength", _STRENGTH, when=lambda request: not request.upscale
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
            _SOFT_EDGE,
            usual=(0, 64),
            when=lambda request: bool(request.mask or request.extend),
        )
        fields = (self.source, self.note, self.strength, self.mask_blur, self.only_masked)
        self._card = frame(column(*fields, spacing=6, margins=(8, 8, 8, 8)), "row")
        self.canvas, self._title = CanvasCard(session), Label(tone="heading")
        header = row(self._title, None, self.add)
        self.setLayout(column(header, self._card, self.canvas, spacing=4))
        accept_drops(self, Zone.START)
        candidates = session.candidates
        canvas = candidates.scope, candidates.strengths, candidates.soft_edge
        self.follow(self.source.true_size, session.bench.document, *canvas)

    def display(self, request: Request, facts: ModelStatus) -> None:
        on_canvas = self.session.bench.document.value is not None
        self.in_use.set(on_canvas or request.image is not None)
        self._title.setText("Canvas" if on_canvas else "Start image")
        self.add.setEnabled(not on_canvas)
        self.canvas.setVisible(on_canvas)
        if on_canvas:
            self._card.hide()
            self.canvas.display(facts)
            return
        if request.image is not None and self._card.isHidden():
            self.grown.emit(self)
        self._card.setVisible(request.image is not None)
        if request.image is None:
            return
        self.source.display(str(request.image))
        self.paint.setText("Edit mask" if request.mask else "Repaint a part")
        self.unmask.setVisible(request.mask is not None)
        self.extend.setText("Edit margins" if request.extend else "Extend the canvas")
        self.unextend.setVisible(request.extend is not None)

        own, made = self.source.true_size.value, facts.final.size if facts.final else None
        is_cropped = False
        if own and made and not request.extend:
            is_cropped = not same_shape(own, made, 0.01)
        self.source.thumbnail.crop_to(made if is_cropped else None)
        if made and is_cropped:
            self.note.say(f"Cropped to the shape of {size_text(made)}.")
        else:
            self.note.say(f"Becomes {size_text(made)}." if made and request.extend else "")

    def _open(self, tool: str) -> None:
        request = self.draft.request.value
        self.session.bench.open(Path(str(request.image)), tool, request)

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
        self.in_use.set(bool(files))
        if files != list(self.rows):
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

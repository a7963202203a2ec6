"""Which document is on the canvas, how one begins and ends, and the way to change it."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from calotype import InputError, Request, images, provenance
from calotype.images import Photo
from calotype.images.blend import Box
from calotype.request.picture_data import located
from calotype_app.canvas import guides, openraster, saving
from calotype_app.canvas.document import Document, Layer, Snapshot, Space, State
from calotype_app.canvas.pasting import Clipping, centred
from calotype_app.canvas.raster import Raster
from calotype_app.canvas.saving import Autosave
from calotype_app.canvas.viewer import Viewer, ViewState
from calotype_app.core import pictures
from calotype_app.core.messages import Action
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.queue.jobs import Queue
from calotype_app.queue.output import Output

LOOK = "hand"  # the tool that changes nothing
FETCHING_SECONDS = 60
_GREY = "a grey document"  # a notice's topic
Edit = Callable[[State], State]
_Loaded = tuple[Snapshot, bool, list[str]]  # as `openraster.read` gives it


class Workbench(QObject):
    """The document that was left last keeps its history, as do those that wait for a job."""

    saved = Signal(object)  # a document's Path

    def __init__(self, services: Services, viewer: Viewer, queue: Queue, output: Output) -> None:
        super().__init__()
        self.document = Watched[Document | None](None)
        self.committed = Watched[State | None](None)  # that document's, after each step
        self.tool = Watched(LOOK)
        self.colour = Watched((250, 204, 21))  # of the brush, in sRGB
        self.working = Watched(False)  # an edit is being computed, and the pointer must wait
        self.blank_size: Callable[[], tuple[int, int]] = lambda: (1024, 1024)
        self.draft: Callable[[], Request] = Request
        self._messages, self._writer = services.messages, services.writer
        self._viewer, self._queue, self._output = viewer, queue, output
        self._worker = services.new_worker("canvas")
        self._savers = services.new_worker("journal"), services.new_worker("documents")
        self._open: dict[Document, Autosave] = {}
        self._edits: deque[tuple[Document, str, Edit, bool]] = deque()
        self._after_edits: list[Callable[[], object]] = []
        self._clipping: Clipping | None = None
        self._fetching: set[str] = set()  # the ids of documents that are being read for a job
        queue.arrivals.changed.connect(self._mind_jobs)
        viewer.view.changed.connect(self._leave_if_replaced)
        viewer.browsed.connect(self._leave_if_replaced)
        viewer.browsed.connect(lambda: self._worker.forget("open"))

    @property
    def pending(self) -> bool:
        return any(each.pending for each in self._open.values())

    @property
    def file(self) -> Path | None:
        return self._open[self.document.value].file if self.document.value else None

    def find(self, document_id: str | None) -> Document | None:
        if document_id in self._fetching:  # its job has been quicker than the disk
            self._savers[1].finish(FETCHING_SECONDS)
        return next((each for each in reversed(self._open) if each.id == document_id), None)

    def turn_to(self, document: Document) -> None:
        if document in self._open:
            self._show(document, LOOK)
        else:
            locate = partial(saving.locate, document.id, document.source, self._output)
            self._worker.submit(locate, lambda file: self.open(file, LOOK) if file else None)

    def start(self) -> None:
        """Finishes the saving that a crash cut short, and goes on with that document."""

        def recover(journal: Path) -> None:
            self._savers[1].submit(lambda: saving.recover(journal, self._output), recovered)

        def recovered(file: Path | None) -> None:
            if file:
                self.saved.emit(file)
                self._messages.tell_also(f"The last changes to {file.name} are recovered.")
                if self.document.value is None:
                    self.open(file)

        for journal in sorted(saving.journal_folder().glob("*.sqlite"), key=_modified):
            recover(journal)

    def close(self, timeout: float) -> None:
        """What takes longer is in the journal."""
        self._worker.finish(timeout)
        for autosave in self._open.values():
            autosave.save()
        for worker in (*self._savers, self._savers[0]):
            worker.finish(timeout)

    def take(self, tool: str) -> None:
        """Begins a document from the picture that is shown, or a blank one."""
        view = self._viewer.view.value
        if self.document.value or tool == LOOK:
            self.tool.set(tool)
        elif self._viewer.path:
            self.open(self._viewer.path, tool)
        elif view:
            self._messages.confirm("The picture is not finished yet.")
        else:
            self.begin_blank(tool=tool)

    def begin_blank(self, tool: str = "brush") -> None:
        self._worker.forget("open")
        frame = Box(0, 0, *self.blank_size())
        self._begin((Snapshot(State(Space(), frame)), False, []), None, tool)

    def open(
        self,
        path: Path,
        tool: str = "move",
        marked: Request | None = None,
        then: Callable[[], object] = lambda: None,
        *,
        in_colour: bool = False,
    ) -> None:
        """The mask and the margins of `marked` become its selection and its frame."""

        def begin(loaded: _Loaded) -> None:
            self._begin(loaded, path, tool)
            if loaded[0].state.space.channels == 2 and not openraster.is_document(path):
                again = partial(self.open, path, tool, marked, then, in_colour=True)
                said = f"{path.name} is a greyscale file, so it is painted in greys."
                self._messages.tell(said, Action("Work in colour", again), topic=_GREY)
            then()

        def load() -> _Loaded:
            self._writer.flush()  # a picture that was pasted just now
            return (
                openraster.read(path)
                if openraster.is_document(path)
                else _from_picture(path, marked, in_colour)
            )

        if document := self._held_at(path):
            self._show(document, tool)
            then()
        else:
            self._worker.submit(load, begin, key="open")

    def add_pictures(self, paths: Sequence[Path]) -> None:
        """Each as a layer, in the middle."""

        def add(path: Path) -> None:
            def edit(state: State) -> State:
                self._writer.flush()
                photo, notices = images.load_photo_with_notices(path)
                for notice in notices:
                    self._worker.post(self._messages.tell_also, notice)
                name = "Pasted" if path.stem.startswith("pasted-") else path.stem
                raster = centred(photo, state)
                return state.with_layer(Layer(name, raster, fields=images.all_fields(path)))

            self.compute("Add a picture", edit)

        for path in paths:
            add(path)
            self.tool.set("move")

    def copy(self, deliver: Callable[[QImage], object]) -> None:
        def keep(clipping: Clipping) -> None:
            self._clipping = clipping
            deliver(clipping.image)

        if state := self.committed.value:
            self._worker.submit(partial(Clipping.of, state), keep)

    def paste(self, image: object) -> bool:
        """Whether it is what was last copied, which then loses no depth or colour."""
        if not (self.document.value and self._clipping and self._clipping.image == image):
            return False
        self.compute("Paste", self._clipping.pasted)
        self.tool.set("move")
        return True

    def leave(self) -> None:
        """Back to looking at the picture."""
        self._present_saved(lambda: self._show(None, LOOK))

    def once_saved(self, run: Callable[[], object]) -> None:
        """For what acts on the picture's file. The viewer then holds that file as it is now."""
        if self.working.value:
            self._after_edits.append(run)
        else:
            self._present_saved(run)

    def _present_saved(self, run: Callable[[], object]) -> None:
        def read() -> None:
            if file := autosave.file:
                self._worker.submit(partial(ViewState.read, file), present)
            else:
                run()

        def present(view: ViewState) -> None:
            if self.document.value is document:
                self._viewer.present(view)
                run()

        if document := self.document.value:
            autosave = self._open[document]
            if not (autosave.is_saved or self._messages.notice.value):
                self._messages.confirm("Saving the document…")  # a large one takes seconds
            autosave.save(read, restores=True)
        else:
            run()

    def apply(self, name: str, edit: Edit, *, merges: bool = False) -> None:
        """One step of history, for an edit that takes no time."""
        if self.working.value:
            self.compute(name, edit, merges=merges)
        elif document := self.document.value:
            self._commit(document, name, edit(document.state), merges)

    def compute(self, name: str, edit: Edit, *, merges: bool = False) -> None:
        """As `apply`, in the background. Edits take effect in the order in which they came."""
        if document := self.document.value:
            self._edits.append((document, name, edit, merges))
            if not self.working.value:
                self._compute_next()

    def _compute_next(self) -> None:
        def done(new: State) -> None:
            if document.committed is start:  # or else it is done again, on what Undo has left
                self._edits.popleft()
                self._commit(document, name, new, merges)
            self._compute_next()

        def failed(error: BaseException) -> None:
            self._edits.popleft()
            self._messages.fail(error, topic=self)
            self._compute_next()

        self.working.set(bool(self._edits))
        if self._edits:
            document, name, edit, merges = self._edits[0]
            start = document.committed
            self._worker.submit(lambda: edit(start), done, failed)
        while self._after_edits and not self._edits:
            self._present_saved(self._after_edits.pop(0))

    def _commit(self, document: Document, name: str, state: State, merges: bool) -> None:
        if document is self.document.value:
            self._viewer.following = False  # no job's picture takes it from under the hand
        if state.frame != document.committed.frame:
            state = guides.pinned(state, document.committed.frame, self.draft())
        try:
            document.commit(name, state, merges=merges)
        except InputError as error:
            self._messages.fail(error, topic=self)
        else:
            self._messages.withdraw(self)

    def _held_at(self, path: Path | None) -> Document | None:
        return next((each for each, at in self._open.items() if path and at.claim(path)), None)

    def _begin(self, loaded: _Loaded, path: Path | None, tool: str) -> None:
        self._show(self._hold(loaded, path), tool)
        for notice in loaded[2]:
            self._messages.tell_also(notice)

    def _hold(self, loaded: _Loaded, path: Path | None) -> Document:
        """A new one's file goes on the board of its original, or else on the open one."""
        if document := self._held_at(path):
            return document
        (snapshot, is_own, _), folder = loaded, self._output.folder.value
        board = self._queue.board.value
        if path and path.is_relative_to(folder):
            board = path.parent.relative_to(folder).as_posix()
        document = Document(snapshot, path.stem if path else "canvas", path)
        autosave = self._open[document] = Autosave(
            document,
            path if is_own else None,
            self._output,
            board,
            self._savers,
            self._messages,
            lambda file: bool(self._jobs_on(file)),
        )
        document.stepped.connect(self._note_state)
        autosave.written.connect(lambda: self._written(document))
        return document

    def _awaited(self) -> dict[str, str | None]:
        """The documents that wait for a job: by id, where the file was."""
        notes = (job.notes for job in self._queue.jobs.value if "document" in job.notes)
        return {each["document"]: each.get("document_file") for each in notes}

    def _mind_jobs(self) -> None:
        """Each job's document is on disk and at hand, also after a restart."""
        for name, last in self._awaited().items():
            if name in self._fetching:
                continue
            if document := self.find(name):
                self._open[document].insist()
            else:
                self._fetch(name, Path(last) if last else None)

    def _fetch(self, name: str, last: Path | None) -> None:
        def load() -> tuple[_Loaded, Path] | None:
            file = saving.locate(name, last, self._output)
            return (openraster.read(file), file) if file else None

        self._fetching.add(name)
        self._savers[1].submit(load, lambda found: self._hold(*found) if found else None)
        self._savers[1].after(partial(self._fetching.discard, name))

    def _show(self, document: Document | None, tool: str) -> None:
        left = self.document.value
        self._after_edits.clear()
        self._messages.withdraw(_GREY)
        if left and left is not document:
            self._open[left].save(self._drop_idle)
            self._open[left] = self._open.pop(left)  # the latest is last
        self.document.set(None)
        self._note_state()
        if document:
            self._viewer.following = False
            self._name_in_viewer(self._open[document].file or document.source)
        self.document.set(document)
        self.tool.set(tool)
        self._note_state()

    def _note_state(self) -> None:
        self.committed.set(self.document.value.committed if self.document.value else None)

    def _drop_idle(self) -> None:
        awaited = self._awaited()
        for each in [each for each in self._open if each is not self.document.value][:-1]:
            if self._open[each].is_saved and each.id not in awaited:
                self._open.pop(each).deleteLater()
                each.deleteLater()

    def _jobs_on(self, file: Path | None) -> list[int]:
        return [job.id for job in self._queue.jobs.value if job.request.image == str(file)]

    def _written(self, document: Document) -> None:
        if autosave := self._open.get(document):
            if jobs := self._jobs_on(autosave.file):  # which could never have the old one back
                self._queue.change(jobs, inputs=None)
                self._messages.tell_also(f"Waiting jobs take {document.name} as it is now.")
            if document is self.document.value:
                self._name_in_viewer(autosave.file)
            elif autosave.file == self._viewer.path:
                self._viewer.open(autosave.file)
            self.saved.emit(autosave.file)

    def _describe(self, file: Path) -> None:
        """For the details, which would otherwise stay those of the picture before."""

        def read() -> tuple[provenance.Settings | None, os.stat_result] | None:
            with suppress(OSError):
                return pictures.settings_of(file), file.stat()
            return None

        def show(found: tuple[provenance.Settings | None, os.stat_result] | None) -> None:
            if found and self.document.value and self._viewer.path == file:
                self._viewer.view.update(settings=found[0], status=found[1])

        self._savers[1].submit(read, show)

    def _name_in_viewer(self, path: Path | None) -> None:
        """So that the gallery and the commands know which picture this is."""
        view = self._viewer.view.value
        if path is None:
            self._viewer.present(None)
        else:
            self._viewer.present(
                replace(view or ViewState(QImage()), path=path, before=None, size=None)
            )
            self._describe(path)

    def _leave_if_replaced(self) -> None:
        if document := self.document.value:
            view = self._viewer.view.value
            is_other = view is not None and (view.path is None or view.before is not None)
            path = self._viewer.path
            is_own = path == (self.file or document.source) or (
                path is not None and self._open[document].claim(path)
            )
            if is_other or not is_own:
                self._show(None, LOOK)


def _modified(path: Path) -> float:
    return path.stat().st_mtime


def _from_picture(path: Path, marked: Request | None, in_colour: bool) -> _Loaded:
    photo, notices = images.load_photo_with_notices(path)
    photo = photo.in_colour() if in_colour else photo
    space, fields = Space.of(photo), images.all_fields(path)
    layer = Layer("Picture", space.raster_of(photo), fields=fields)
    left, top, right, bottom = (marked and marked.extend) or (0, 0, 0, 0)
    frame = Box(-left, -top, photo.size[0] + right, photo.size[1] + bottom)
    state = State(space, frame).with_layer(layer)
    if marked and marked.mask:
        amounts = images.read_mask(located(marked.mask), path).amounts
        state = replace(
            state, selection=Raster.of(Photo(amounts[..., None]).fitted(photo.size).values)
        )
    try:
        state.check()
    except InputError as error:
        raise InputError(f"{path} is too large to work on. {error}") from None
    original = str(provenance.content_of(path) or "")
    return Snapshot(state, fields=fields, original=original), False, notices

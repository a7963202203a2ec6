"""Decides what becomes of a file that is dropped, pasted or opened."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from PySide6.QtCore import QMimeData
from PySide6.QtGui import QImage

from calotype import demo, images, provenance
from calotype.library import Entry
from calotype.provenance import Restored, restore
from calotype.request import rules
from calotype.system.files import read_text
from calotype_app.canvas.openraster import is_document
from calotype_app.canvas.viewer import Viewer
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.inputs import InputFiles
from calotype_app.core.messages import Action, in_window_terms
from calotype_app.core.services import Services
from calotype_app.editor.batches import Batches
from calotype_app.editor.controls import ControlChooser
from calotype_app.editor.draft import Draft
from calotype_app.editor.styles import Styles
from calotype_app.models.library import Library, examine

MAX_TEXT_BYTES = 16 << 20
USUAL_ENLARGEMENT = 1.5


def local_files(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in images.SUFFIXES


class FileOpener:
    """Files are read in the background, and take effect in the order in which they came."""

    def __init__(
        self,
        services: Services,
        draft: Draft,
        library: Library,
        inputs: InputFiles,
        viewer: Viewer,
        controls: ControlChooser,
        batches: Batches,
        styles: Styles,
        bench: Workbench,
    ) -> None:
        self._draft, self._library, self._viewer, self._bench = draft, library, viewer, bench
        self._worker, self._messages = services.new_worker("opener"), services.messages
        self._inputs, self._controls, self._batches = inputs, controls, batches
        self._styles = styles

    def files_of(self, data: QMimeData) -> list[Path]:
        """A picture that comes without a file, as from a browser, is given one."""
        files = local_files(data)
        if not files and isinstance(image := data.imageData(), QImage) and not image.isNull():
            return [self._inputs.keep(image)]
        return files

    def paste(self, data: QMimeData) -> None:
        if self._bench.paste(data.imageData()):
            return
        if files := self.files_of(data):
            self.take(files)
        elif not self.take_text(data.text()):
            self._messages.confirm("The clipboard holds no picture and no generation settings.")

    def take_text(self, text: str) -> bool:
        """Whether it is a picture's settings, as Civitai and other programs show them."""
        if not provenance.is_generation_text(text):
            return False
        onto = self._draft.request.value
        self._worker.submit(
            lambda: provenance.restore_text(text, onto),
            lambda found: self._restored(found) if found else None,
        )
        return True

    def take(self, files: Sequence[Path]) -> None:
        """A picture gives its settings, or is the start image if it has none, or else a layer."""
        self._messages.clear()
        for file in files:
            if file.suffix.lower() == ".txt":
                self._take_text_file(file)
            elif file.suffix.lower() == ".csv":
                self._styles.import_file(file)
            elif not is_picture(file):
                self._take_model_file(file)
        if pictures := list(filter(is_picture, files)):
            self._take_first_picture(pictures)

    def open_picture(self, picture: Path, *unused: Path) -> None:
        """A document goes on the canvas, and another gives its settings or is the start image."""

        def use(has_settings: bool) -> None:
            (self.restore if has_settings else self.start_from)(picture)
            self.tell_of_unused([picture, *unused])

        if is_document(picture):
            self._bench.open(picture)
        else:
            self._worker.submit(lambda: self._has_settings(picture), use)

    def restore(self, picture: Path) -> None:
        onto = self._draft.request.value
        self._worker.submit(
            lambda: restore(picture, onto), lambda found: self._restored(found, picture)
        )

    def restore_layer(self, fields: Mapping[str, str]) -> None:
        """Its size and its pictures were cut from the canvas, so the present ones stay."""

        def read() -> Restored | None:
            if (settings := provenance.settings_in_fields(fields)) is None:
                return None
            found = provenance.restore_settings(settings, onto).without_missing()
            own = rules.values_of(onto, ("size", "controls", "references", "regions"))
            return replace(found, request=rules.edited(found.request, {"image": None, **own}))

        onto = self._draft.request.value
        self._worker.submit(read, lambda found: self._restored(found) if found else None)

    def start_from(self, picture: Path) -> None:
        def start(_: object) -> None:
            if self._bench.document.value:  # which would stand in for it
                self._bench.leave()
            self._draft.set_start_image(str(picture))
            self._viewer.open(picture)

        self._worker.submit(lambda: self._check(picture), start)

    def start_from_first(self, pictures: Sequence[Path]) -> None:
        if pictures:
            self.start_from(pictures[0])
            self.tell_of_unused(pictures)

    def put_on_canvas(self, pictures: Sequence[Path]) -> None:
        """As layers. The first begins a document if none is open, or if it is one."""
        if self._bench.document.value and not any(map(is_document, pictures[:1])):
            self._bench.add_pictures(pictures)
        elif pictures:
            self._bench.open(pictures[0], then=lambda: self._bench.add_pictures(pictures[1:]))

    def refer_to(self, picture: Path) -> None:
        self._worker.submit(
            lambda: self._check(picture), lambda _: self._draft.add_reference(str(picture))
        )

    def choose_model(self, model: str | None) -> None:
        new, old = map(self._library.entry, (model, self._draft.request.value.model))
        alike = new and old and (new.family, new.variant) == (old.family, old.variant)
        self._draft.choose_model(model, same_kind=bool(alike))

    def _take_first_picture(self, pictures: Sequence[Path]) -> None:
        if self._controls.waiting.value:
            self._controls.add(pictures[0])
            self.tell_of_unused(pictures)
        elif self._bench.document.value or is_document(pictures[0]):
            self.put_on_canvas(pictures)
        else:
            self.open_picture(*pictures)

    def tell_of_unused(self, pictures: Sequence[Path]) -> None:
        """By way of the worker, so that it follows what is said of the first picture."""
        if len(pictures) > 1:
            said = f"Of the {len(pictures):,} pictures, only {pictures[0].name} is used."
            self._worker.after(lambda: self._messages.tell_also(said))

    def _has_settings(self, picture: Path) -> bool:
        self._inputs.wait()
        return provenance.read_settings(picture) is not None

    def _check(self, picture: Path) -> None:
        self._inputs.wait()
        images.load_image(picture)

    def _restored(self, restored: Restored, picture: Path | None = None) -> None:
        undo, request = self._draft.snapshot(), replace(restored.request, count=1)
        self._draft.restore(request)
        if picture:
            self._viewer.open(picture)
        said = "Settings restored" + ("." if request.seed is None else ", with the seed locked.")
        self._messages.offer_undo(f"{said} {in_window_terms(restored.notice)}".strip(), undo)

    def _take_text_file(self, file: Path) -> None:
        def read() -> Restored | None:
            return provenance.restore_text(read_text(file, MAX_TEXT_BYTES), onto)

        onto = self._draft.request.value
        self._worker.submit(
            read, lambda found: self._restored(found) if found else self._batches.open_file(file)
        )

    def _take_model_file(self, file: Path) -> None:
        self._worker.submit(lambda: examine(file), lambda entry: self._use(file, entry))

    def _use(self, file: Path, entry: Entry | None) -> None:
        if entry is None:
            self._library.add_folder(file)
            self._messages.confirm(f"Added {file.name} to your model folders.")
            return
        if demo.is_demo(file):
            self.choose_model(None)
            return
        self._library.note(entry)
        match entry.kind:
            case "checkpoint" | "denoiser":
                self.choose_model(str(entry.path))
            case "lora":
                self._draft.add_lora(str(entry.path), entry.strength)
            case "controlnet" | "ip-adapter":
                self._controls.use_file(entry)
            case "upscaler":
                self._use_upscaler(entry)
            case "detector":
                self._use_part(entry)
                self._draft.edit(fix_faces=True)
            case "selector" | "background-remover":
                self._offer_folder(entry)
            case "embedding":
                self._messages.tell(
                    f"{file.name} is an embedding. Keep it in one of your model folders, "
                    f"and write {entry.name} in the prompt."
                )
            case _:
                self._use_part(entry)

    def _offer_folder(self, entry: Entry) -> None:
        """For a network that the canvas finds in the library, and that is no part of a request."""
        folder = entry.path.parent
        add = Action("Add its folder", lambda: self._library.add_folder(folder))
        where = "The canvas uses it once it is in one of your model folders."
        self._messages.tell(f"{entry.path.name} is {entry.variant}. {where}", add)

    def _use_upscaler(self, entry: Entry) -> None:
        request, undo = self._draft.request.value, self._draft.snapshot()
        hires = None if request.upscale else request.hires or USUAL_ENLARGEMENT
        self._draft.edit(upscaler=entry.path, hires=hires)
        said = f"{'High resolution' if hires else 'Upscaling'} now uses {entry.name}."
        if request.mask or request.extend:
            said += " It redraws the whole picture, so the mask and the margins are gone."
        self._messages.offer_undo(said, undo)

    def _use_part(self, entry: Entry) -> None:
        def is_replaced(part: object) -> bool:
            old = self._library.entry(part)
            # Only tiny autoencoders come in halves that work together.
            halves = old and "tiny_vae" in old.roles and old.variant != entry.variant
            return old is None or (
                (old.kind, old.roles) == (entry.kind, entry.roles) and not halves
            )

        parts = self._draft.request.value.parts
        self._draft.edit(parts=[*filterfalse(is_replaced, parts), entry.path])
        gone = [Path(part).name for part in filter(is_replaced, parts) if Path(part) != entry.path]
        instead = f", in place of {' and '.join(gone)}" if gone else ""
        self._messages.tell(f"{entry.name} is now used{instead}. It is listed under Advanced.")

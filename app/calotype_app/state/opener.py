"""Decides what becomes of a file that is dropped, pasted or opened."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from PySide6.QtCore import QMimeData
from PySide6.QtGui import QImage

from calotype import demo, images, provenance
from calotype.library import Entry
from calotype.provenance import Restored, restore
from calotype_app.state.draft import Draft
from calotype_app.state.inputs import Inputs
from calotype_app.state.library import Library
from calotype_app.state.messages import Messages, in_window_terms
from calotype_app.state.viewer import Viewer
from calotype_app.worker.listing import examine
from calotype_app.worker.serial import SerialWorker

PICTURE_SUFFIXES = (*images.SUFFIXES, ".heic", ".heif")  # these two get a message of their own


def local_files(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in PICTURE_SUFFIXES


class FileOpener:
    """Files are read in the background, and take effect in the order in which they came."""

    def __init__(
        self,
        draft: Draft,
        library: Library,
        inputs: Inputs,
        viewer: Viewer,
        worker: SerialWorker,
        messages: Messages,
    ) -> None:
        self._draft, self._library, self._viewer = draft, library, viewer
        self._worker, self._messages = worker, messages
        self._inputs = inputs

    def files_of(self, data: QMimeData) -> list[Path]:
        """A picture that comes without a file, as from a browser, is given one."""
        files = local_files(data)
        if not files and isinstance(image := data.imageData(), QImage) and not image.isNull():
            return [self._inputs.keep(image, "pasted")]
        return files

    def paste(self, data: QMimeData) -> None:
        self.take(self.files_of(data))

    def take(self, files: Sequence[Path]) -> None:
        """A picture gives its settings, or is the start image if it has none."""
        self._messages.clear()
        for file in files:
            if not is_picture(file):
                self._take_model_file(file)
        if picture := next(filter(is_picture, files), None):
            self._worker.submit(
                lambda: self._has_settings(picture),
                lambda has: self.restore(picture) if has else self.start_from(picture),
            )

    def restore(self, picture: Path) -> None:
        self._worker.submit(lambda: restore(picture), lambda found: self._restored(picture, found))

    def start_from(self, picture: Path) -> None:
        def start(_: object) -> None:
            self._draft.set_start_image(str(picture))
            self._viewer.open(picture)

        self._worker.submit(lambda: self._check(picture), start)

    def refer_to(self, picture: Path) -> None:
        self._worker.submit(
            lambda: self._check(picture), lambda _: self._draft.add_reference(str(picture))
        )

    def choose_model(self, model: str | None) -> None:
        new, old = map(self._library.entry, (model, self._draft.request.value.model))
        alike = new and old and (new.family, new.variant) == (old.family, old.variant)
        self._draft.choose_model(model, same_kind=bool(alike))

    def _has_settings(self, picture: Path) -> bool:
        self._inputs.wait()
        return provenance.read_settings(picture) is not None

    def _check(self, picture: Path) -> None:
        self._inputs.wait()
        images.load_image(picture)

    def _restored(self, picture: Path, restored: Restored) -> None:
        replaced = self._draft.request.value
        request = restored.request
        if request.model is None:  # not found here, as a notice says
            request = replace(request, model=replaced.model, parts=replaced.parts)
        elif demo.is_demo(Path(request.model)):
            request = replace(request, model=None)
        self._draft.restore(request)
        self._viewer.open(picture)
        said = "Settings restored" + ("." if request.seed is None else ", with the seed locked.")
        notices = map(in_window_terms, restored.notices)
        self._messages.offer_undo(" ".join([said, *notices]), lambda: self._draft.restore(replaced))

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
                self._draft.add_lora(str(entry.path))
            case "vae" | "text-encoder":
                self._use_part(entry)
            case "embedding":
                self._messages.tell(
                    f"{file.name} is an embedding. Keep it in one of your model folders, "
                    f"and write {entry.name} in the prompt."
                )

    def _use_part(self, entry: Entry) -> None:
        def is_replaced(part: object) -> bool:
            old = self._library.entry(part)
            # Only tiny autoencoders come in halves that work together.
            halves = old and "tiny_vae" in old.roles and old.variant != entry.variant
            return old is None or (old.roles == entry.roles and not halves)

        parts = self._draft.request.value.parts
        self._draft.edit(parts=[*filterfalse(is_replaced, parts), entry.path])
        self._messages.tell(f"The model now uses {entry.name}. It is listed under Advanced.")

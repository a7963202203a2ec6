"""What the canvas shows: a file, a picture in the making, or the start image with its mask."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QSize
from PySide6.QtGui import QImage

from calotype.provenance import Settings
from calotype_app.state.draft import Draft
from calotype_app.state.mask import Mask
from calotype_app.state.messages import Messages
from calotype_app.state.observable import Observable
from calotype_app.worker import pictures
from calotype_app.worker.lane import Lane


@dataclass(frozen=True, eq=False)
class View:
    image: QImage
    path: Path | None = None
    settings: Settings | None = None
    size: QSize | None = None  # a preview's, when it is finished
    mask: Mask | None = None


class Viewer:
    def __init__(
        self, draft: Draft, inputs: Path, reader: Lane, writer: Lane, messages: Messages
    ) -> None:
        self.view = Observable[View | None](None)
        self.following = True  # new pictures take the canvas until the user turns to another
        self.untouched = True  # nothing has been shown or asked for yet
        self._draft, self._inputs, self._messages = draft, inputs, messages
        self._reader, self._writer = reader, writer
        self._last_file: Path | None = None
        self._loading: Path | None = None
        self._masked_file: object = None
        self._unused_mask: Path | None = None  # no job names it, so the next stroke may delete it
        draft.request.on_change(lambda request: self._leave_mask_unless_for(request.image))

    @property
    def path(self) -> Path | None:
        """The file that commands act on, from the moment that it is asked for."""
        return self._loading or (self.view.value.path if self.view.value else None)

    @property
    def mask(self) -> Mask | None:
        return self.view.value.mask if self.view.value else None

    def open(self, path: Path | None) -> None:
        self._last_file, self.untouched = path, False
        if path is None:
            self._replace(None)
        else:
            self._loading = path
            self._reader.submit(
                lambda: pictures.open_picture(path), self._opened, self._unreadable, key="view"
            )

    def follow(self) -> None:
        """Give the canvas to the job that is about to run."""
        self.leave_mask()
        self.following, self._unused_mask = True, None

    def browse(self, path: Path) -> None:
        self.following = False
        self.open(path)

    def show_preview(self, image: QImage, size: QSize) -> None:
        if self.following:
            self._replace(View(image, size=size))

    def show_result(self, image: QImage, path: Path | None) -> None:
        if self.following:
            self._replace(View(image))
            if path:
                self.open(path)

    def drop_preview(self) -> None:
        if self.view.value and self.view.value.size:
            self.open(self._last_file)

    def paint_mask(self) -> None:
        request = self._draft.request.value
        image, mask = Path(request.image or ""), Path(request.mask) if request.mask else None
        self.following, self._masked_file = False, request.image

        def load() -> tuple[QImage, QImage | None]:
            self._writer.flush()
            return pictures.open_for_masking(image, mask)

        self._reader.submit(load, lambda pair: self._begin_mask(*pair), key="view")

    def keep_mask(self) -> None:
        if self.mask:
            grey = self.mask.grey()
            outdated, self._unused_mask = self._unused_mask, None
            if outdated and str(outdated) == self._draft.request.value.mask:
                self._writer.submit(lambda: outdated.unlink(missing_ok=True))
            if grey is not None:
                self._unused_mask = self.keep_input(grey, "mask")
            self._draft.set_mask(self._unused_mask)

    def remove_mask(self) -> None:
        self.leave_mask()
        self._draft.set_mask(None)

    def thumbnail(self, path: Path, side: int, done: Callable[[QImage], object]) -> None:
        def load() -> QImage:
            self._writer.flush()
            return pictures.thumbnail(path, side)

        self._reader.submit(load, done, lambda _: None)  # the forecast says what is wrong with it

    def leave_mask(self) -> None:
        if self.mask:
            self.following = True
            self._replace(View(self.view.value.image) if self.view.value else None)
            self.open(self._last_file)

    def keep_input(self, image: QImage, purpose: str) -> Path:
        """Each version gets a file of its own, since a queued job may still need the last."""
        path = self._inputs / f"{purpose}-{uuid.uuid4().hex[:12]}.png"
        self._writer.submit(lambda: pictures.write_input(image, path))
        return path

    def wait_for_inputs(self) -> None:
        """From another thread: block until everything given to the writer is on disk."""
        self._writer.flush()

    def _replace(self, view: View | None) -> None:
        self._loading, self.untouched = None, False
        self._reader.forget("view")  # a file that is still loading must not come after it
        self.view.set(view)

    def _opened(self, opened: pictures.Opened) -> None:
        self._replace(View(opened.image, opened.path, opened.settings))

    def _unreadable(self, error: Exception) -> None:
        self._replace(View(QImage(), self._loading))
        self._messages.fail(error)

    def _begin_mask(self, image: QImage, grey: QImage | None) -> None:
        self._replace(View(image, mask=Mask(image.size(), grey)))

    def _leave_mask_unless_for(self, image: object) -> None:
        if image != self._masked_file:
            self.leave_mask()

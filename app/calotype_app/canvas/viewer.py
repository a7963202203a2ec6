"""What the canvas shows: a file, or a picture in the making."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from PySide6.QtCore import QObject, QSize, Signal
from PySide6.QtGui import QImage

from calotype import images
from calotype.provenance import Settings
from calotype_app.core import pictures
from calotype_app.core.messages import Messages
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker


@dataclass(frozen=True, eq=False)
class ViewState:
    image: QImage
    path: Path | None = None
    settings: Settings | None = None
    status: os.stat_result | None = None
    size: QSize | None = None  # a preview's, when it is finished
    before: "ViewState | None" = None  # the picture that it is compared with
    slider: bool = False  # one over the other, or else side by side
    labels: tuple[str, str] = ("Before", "After")

    @classmethod
    def read(cls, path: Path) -> "ViewState":
        image = pictures.to_qimage(images.load_image(path, keep_alpha=True).pixels)
        return cls(image, path, pictures.settings_of(path), path.stat())

    @property
    def seed(self) -> int | None:
        return self.settings.seed if self.settings else None


class Viewer(QObject):
    browsed = Signal()  # the user has turned to a picture

    def __init__(self, reader: SerialWorker, messages: Messages) -> None:
        super().__init__()
        self.view = Watched[ViewState | None](None)
        self.following = True  # new pictures take the canvas until the user turns to another
        self.untouched = True  # nothing has been shown or asked for yet
        self._reader, self._messages = reader, messages
        self._last_file: Path | None = None
        self._loading: Path | None = None

    @property
    def path(self) -> Path | None:
        """The file that commands act on, from the moment that it is asked for."""
        return self._loading or (self.view.value.path if self.view.value else None)

    def open(self, path: Path | None) -> None:
        self._last_file, self.untouched = path, False
        if path is None:
            self._replace(None)
        else:
            self._load(path, lambda: ViewState.read(path))

    def compare(self, before: Path, after: Path, *, slider: bool) -> None:
        def load() -> ViewState:
            old, new = map(ViewState.read, (before, after))
            labels = ViewState.labels if slider else (before.stem, after.stem)
            return replace(new, before=old, slider=slider, labels=labels)

        self._last_file = after
        self._load(after, load)

    def present(self, view: ViewState | None) -> None:
        """One that has been read already."""
        self._last_file = view.path if view else None
        self._replace(view)

    def stop_comparing(self) -> None:
        self.view.update(before=None)

    def toggle_slider(self) -> None:
        if view := self.view.value:
            self.view.update(slider=not view.slider)

    def follow(self) -> None:
        """Give the canvas to the job that is about to run."""
        self.following = True

    def browse(self, path: Path) -> None:
        self.following = False
        self.open(path)
        self.browsed.emit()

    def show_preview(self, image: QImage, size: QSize) -> None:
        if self.following:
            self._replace(ViewState(image, size=size))

    def show_result(self, image: QImage) -> None:
        if self.following:
            self._replace(ViewState(image))

    def name_result(self, image: QImage, path: Path) -> None:
        """It has been saved. By now the next picture's preview may have taken its place."""
        if self.view.value and self.view.value.image is image and not self._loading:
            self.open(path)
        elif self.following:
            self._last_file = path

    def drop_preview(self) -> None:
        if self.view.value and self.view.value.size:
            self.open(self._last_file)

    def _replace(self, view: ViewState | None) -> None:
        self._loading, self.untouched = None, False
        self._reader.forget("view")  # a file that is still loading must not come after it
        self.view.set(view)

    def _load(self, path: Path, load: Callable[[], ViewState]) -> None:
        self._loading = path
        self._reader.submit(load, self._opened, self._unreadable, key="view")

    def _opened(self, view: ViewState) -> None:
        self._messages.withdraw(self)
        self._replace(view)

    def _unreadable(self, error: BaseException) -> None:
        self._replace(ViewState(QImage(), self._loading))
        self._messages.fail(error, topic=self)

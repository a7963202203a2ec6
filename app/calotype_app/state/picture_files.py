"""Exporting and discarding finished pictures."""

from pathlib import Path

from calotype import images
from calotype_app.state.gallery import Gallery
from calotype_app.state.messages import Messages
from calotype_app.state.viewer import Viewer
from calotype_app.worker import pictures
from calotype_app.worker.serial import SerialWorker


class PictureFiles:
    def __init__(
        self, gallery: Gallery, viewer: Viewer, worker: SerialWorker, messages: Messages
    ) -> None:
        self._gallery, self._viewer, self._worker, self._messages = (
            gallery,
            viewer,
            worker,
            messages,
        )

    def export(self, picture: Path, target: Path, *, keep_metadata: bool) -> None:
        self._worker.submit(
            lambda: images.export(picture, target, keep_metadata=keep_metadata),
            lambda _: self._messages.confirm(f"Exported {target.name}."),
        )

    def trash(self, picture: Path) -> None:
        self._worker.submit(lambda: pictures.move_to_trash(picture), lambda _: self._gone(picture))

    def _gone(self, picture: Path) -> None:
        if self._viewer.path == picture:
            self._viewer.open(self._gallery.neighbour(picture))
        self._gallery.refresh()
        self._messages.confirm(f"Moved {picture.name} to the trash.")

"""The picture files that jobs start from, among them those that are pasted."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache
from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QImage

from calotype.system.files import Stamp, data_folder, stamp_of
from calotype_app.core import pictures
from calotype_app.core.worker import SerialWorker

T = TypeVar("T")
Preview = tuple[QImage, tuple[int, int]]  # with the picture's true size
PREVIEW_SIDE = 160
KEPT_PREVIEWS = 128
POLL_MS = 1000


class InputFiles:
    def __init__(self, reader: SerialWorker, writer: SerialWorker) -> None:
        self._reader, self._writer = reader, writer
        self.previews = InputPreviews(self)

    def keep(self, image: QImage) -> Path:
        """Each gets a file of its own, since a queued job may still need the last."""
        path = data_folder() / "inputs" / f"pasted-{uuid.uuid4().hex[:12]}.png"
        self._writer.submit(lambda: pictures.write(image, path))
        return path

    def wait(self) -> None:
        """From another thread: block until everything that was kept is on disk."""
        self._writer.flush()

    def read(
        self,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[BaseException], object] | None = None,
    ) -> None:
        def once_written() -> T:
            self.wait()
            return work()

        self._reader.submit(once_written, done, failed)


class InputPreviews(QObject):
    """Small copies of input pictures, which are made again when another program saves over one.

    The files are polled, since Windows cannot rename a folder in which something is watched.
    """

    changed = Signal()
    rewritten = Signal(object)  # the Path

    def __init__(self, files: InputFiles) -> None:
        super().__init__()
        self._files = files
        self._kept: LRUCache[Path, Preview | None] = LRUCache(KEPT_PREVIEWS)
        self._stamps: dict[Path, Stamp | None] = {}
        self._followed: list[Path] = []
        self._polling = QTimer(self, interval=POLL_MS)
        self._polling.timeout.connect(self._poll)

    def get(self, path: Path) -> Preview | None:
        """None until it is made, or if it cannot be: the forecast says what is wrong."""
        if path not in self._kept:
            self._kept[path] = None
            self._make(path)
        return self._kept[path]

    def follow(self, paths: list[Path]) -> None:
        if paths != self._followed:
            for gone in set(self._followed) - set(paths):
                self._kept.pop(gone, None)
                self._stamps.pop(gone, None)
            self._followed = paths
            self._poll()
            if paths:
                self._polling.start()
            else:
                self._polling.stop()

    def _make(self, path: Path) -> None:
        def keep(preview: Preview | None) -> None:
            self._kept[path] = preview
            self.changed.emit()

        self._files.read(lambda: pictures.reduced(path, PREVIEW_SIDE), keep, lambda _: keep(None))

    def _poll(self) -> None:
        def compare(stamps: dict[Path, Stamp | None]) -> None:
            before, self._stamps = self._stamps, stamps
            for path, stamp in stamps.items():
                if before.get(path, stamp) != stamp:
                    self._make(path)
                    self.rewritten.emit(path)

        paths = self._followed
        self._files.read(lambda: {path: stamp_of(path) for path in paths}, compare)

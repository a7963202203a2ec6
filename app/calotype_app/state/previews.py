"""What the browser shows of a model beyond its listing: its picture and its notes."""

from collections.abc import Callable
from pathlib import Path

from cachetools import LRUCache
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from calotype.library import Sidecar, read_sidecar
from calotype_app.worker import pictures
from calotype_app.worker.serial import SerialWorker

KEPT_PREVIEWS = 200


class Previews(QObject):
    """Pictures are made only when they come into sight."""

    made = Signal()

    def __init__(self, worker: SerialWorker) -> None:
        super().__init__()
        self._worker = worker
        self._kept: LRUCache[tuple[Path, int], QImage] = LRUCache(KEPT_PREVIEWS)
        self._wanted: dict[tuple[Path, int], None] = {}
        self._making = False

    def get(self, file: Path, side: int) -> QImage | None:
        """None until it is made; a null image if it cannot be."""
        if (file, side) not in self._kept:
            self._wanted[file, side] = None
            self._make_next()
        return self._kept.get((file, side))

    def forget_wanted(self) -> None:
        """Those that have scrolled away are not worth making."""
        self._wanted.clear()

    def forget_all(self) -> None:
        self._kept.clear()

    def read_notes(self, model: Path, done: Callable[[Path, Sidecar], object]) -> None:
        self._worker.submit(lambda: read_sidecar(model), lambda s: done(model, s), key="notes")

    def drop_notes(self) -> None:
        self._worker.forget("notes")

    def _make_next(self) -> None:
        if self._wanted and not self._making:
            key, self._making = next(iter(self._wanted)), True
            self._worker.submit(
                lambda: pictures.thumbnail(*key),
                lambda image: self._keep(key, image),
                lambda _: self._keep(key, QImage()),
            )

    def _keep(self, key: tuple[Path, int], image: QImage) -> None:
        self._kept[key], self._making = image, False
        self._wanted.pop(key, None)
        self._make_next()
        self.made.emit()

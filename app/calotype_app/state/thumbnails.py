"""Thumbnails of the gallery's pictures, made only when they come into sight."""

from cachetools import LRUCache
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from calotype_app.state.gallery import Gallery
from calotype_app.worker import pictures
from calotype_app.worker.picture_index import Picture
from calotype_app.worker.serial import SerialWorker

KEPT_BYTES = 100 * 2**20
SIDE_STEP = 128  # so that dragging the pane's edge seldom makes them again

Key = tuple[str, int]  # the same on any board


class Thumbnails(QObject):
    made = Signal()

    def __init__(self, gallery: Gallery, worker: SerialWorker) -> None:
        super().__init__()
        self._gallery, self._worker = gallery, worker
        self._kept: LRUCache[Key, QImage] = LRUCache(KEPT_BYTES, lambda x: x.sizeInBytes() + 1024)
        self._wanted: dict[Key, Picture] = {}

    def get(self, picture: Picture, side: int) -> QImage | None:
        """At least `side` pixels. None until it is made; a null image if it cannot be."""
        key = picture.cache_key, -(-side // SIDE_STEP) * SIDE_STEP
        if key not in self._kept:
            self._wanted[key] = picture
            self._make_next()
        return self._kept.get(key)

    def forget_wanted(self) -> None:
        """Those that have scrolled away are not worth making."""
        self._wanted.clear()

    def _make_next(self) -> None:
        if self._wanted and not self._worker.busy:
            key, picture = next(iter(self._wanted.items()))
            path = self._gallery.path(picture)
            self._worker.submit(
                lambda: pictures.thumbnail(path, key[1]) if path.exists() else None,
                lambda image: self._keep(key, image),
                lambda _: self._keep(key, QImage()),
            )

    def _keep(self, key: Key, image: QImage | None) -> None:
        """None is a file that has just been moved, and will be listed at its new place."""
        self._wanted.pop(key, None)
        self._make_next()
        if image is not None:
            self._kept[key] = image
            self.made.emit()

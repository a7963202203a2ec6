"""Reading and writing picture files for the window."""

from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PySide6.QtCore import QBuffer, QObject, QSize, Qt, Signal
from PySide6.QtGui import QImage

from calotype import InputError, images, provenance
from calotype.system.files import write_whole
from calotype_app.core.worker import SerialWorker


def to_qimage(pixels: NDArray[np.uint8]) -> QImage:
    """From RGB or RGBA, in the form that Qt draws fastest."""
    height, width, channels = pixels.shape
    forms = QImage.Format
    given, drawn = (
        (forms.Format_RGBA8888, forms.Format_ARGB32_Premultiplied)
        if channels == 4
        else (forms.Format_RGB888, forms.Format_RGB32)
    )
    data = np.ascontiguousarray(pixels).data
    return QImage(data, width, height, width * channels, given).convertToFormat(drawn)


def settings_of(path: Path) -> provenance.Settings | None:
    """None also for a file that is damaged, or still being written."""
    try:
        return provenance.read_settings(path)
    except InputError:
        return None


def thumbnail(path: Path, side: int) -> QImage:
    """Square, cropped about the centre."""
    picture = images.load_image(path, keep_alpha=True, needed=(side, side))
    return to_qimage(images.fit(picture.pixels, (side, side)))


def reduced(path: Path, side: int, *, keep_alpha: bool = False) -> tuple[QImage, tuple[int, int]]:
    """The whole picture within that side, and its true size."""
    picture = images.load_image(path, keep_alpha=keep_alpha, needed=(side, side))
    image = to_qimage(picture.pixels)
    if max(image.width(), image.height()) > side:
        image = image.scaled(
            QSize(side, side),
            Qt.AspectRatioMode.KeepAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
    return image, picture.size


def write(image: QImage, path: Path) -> None:
    """Keep a pasted picture as a file that jobs can name."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    try:
        write_whole(path, bytes(buffer.data().data()))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


class LazyImages(QObject):
    """Pictures that are made one at a time, and only when they come into sight."""

    made = Signal()

    def __init__(self, worker: SerialWorker, kept: LRUCache[Hashable, QImage]) -> None:
        super().__init__()
        self._worker, self._kept = worker, kept
        self._wanted: dict[Hashable, Callable[[], QImage | None]] = {}
        self._making = False

    def forget_wanted(self) -> None:
        """Those that have scrolled away are not worth making."""
        self._wanted.clear()

    def _get(self, key: Hashable, make: Callable[[], QImage | None]) -> QImage | None:
        """None until it is made; a null image if it cannot be. A None from `make` is not kept."""
        if key not in self._kept:
            self._wanted[key] = make
            self._make_next()
        return self._kept.get(key)

    def _make_next(self) -> None:
        if self._wanted and not self._making:
            (key, make), self._making = next(iter(self._wanted.items())), True
            self._worker.submit(make, partial(self._keep, key), lambda _: self._keep(key, QImage()))

    def _keep(self, key: Hashable, image: QImage | None) -> None:
        self._making = False
        self._wanted.pop(key, None)
        self._make_next()
        if image is not None:
            self._kept[key] = image
            self.made.emit()

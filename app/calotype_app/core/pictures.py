"""Reading and writing picture files for the window."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QBuffer, QSize, Qt
from PySide6.QtGui import QImage

from calotype import InputError, images, provenance
from calotype.system.files import write_whole


@dataclass(frozen=True)
class Opened:
    path: Path
    image: QImage
    settings: provenance.Settings | None
    status: os.stat_result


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


def open_picture(path: Path) -> Opened:
    return Opened(
        path,
        to_qimage(images.load_image(path, keep_alpha=True).pixels),
        settings_of(path),
        path.stat(),
    )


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
    """Keep a painted mask or a pasted picture as a file that jobs can name."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    try:
        write_whole(path, bytes(buffer.data().data()))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None

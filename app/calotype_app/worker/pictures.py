"""Reading and writing picture files for the window."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QFile
from PySide6.QtGui import QImage

from calotype import InputError, images, provenance


@dataclass(frozen=True)
class Opened:
    path: Path
    image: QImage
    settings: provenance.Settings | None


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
        path, to_qimage(images.load_image(path, keep_alpha=True).pixels), settings_of(path)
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


def list_pictures(folder: Path) -> dict[str, int]:
    """The name and modification time of each picture in the folder, newest first."""
    found = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if name.lower().endswith(images.SUFFIXES) and name[0] != "." and entry.is_file():
                    found.append((entry.stat().st_mtime_ns, name))
    except FileNotFoundError:
        if folder.exists():  # a picture went away while we were listing
            return list_pictures(folder)
    return {name: modified for modified, name in sorted(found, reverse=True)}


def move_to_trash(path: Path) -> None:
    if not QFile(str(path)).moveToTrash():
        raise InputError(
            f"{path.name} could not be moved to the trash, so it stays where it is. "
            "Delete it in your file manager."
        )

"""Reading and writing picture files for the window."""

import os
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QFile, QSize, Qt
from PySide6.QtGui import QImage

from calotype import InputError, images, provenance
from calotype.arrays import Bytes

MAX_SHOWN_SIDE = 4096  # of a start image on the canvas


@dataclass(frozen=True)
class Opened:
    path: Path
    image: QImage
    settings: provenance.Settings | None


def to_qimage(pixels: Bytes) -> QImage:
    height, width, _ = pixels.shape
    data = pixels.tobytes()
    borrowed = QImage(data, width, height, width * 3, QImage.Format.Format_RGB888)
    return borrowed.convertToFormat(QImage.Format.Format_RGB32)


def open_picture(path: Path) -> Opened:
    return Opened(path, to_qimage(images.load_image(path).pixels), settings_of(path))


def settings_of(path: Path) -> provenance.Settings | None:
    """None also for a file that is damaged, or still being written."""
    try:
        return provenance.read_settings(path)
    except InputError:
        return None


def thumbnail(path: Path, side: int) -> QImage:
    """Square, cropped about the centre."""
    return to_qimage(images.fit(images.load_image(path).pixels, (side, side)))


def open_for_masking(path: Path, mask: Path | None) -> tuple[QImage, QImage | None]:
    image = to_qimage(images.load_image(path).pixels)
    if max(image.width(), image.height()) > MAX_SHOWN_SIDE:
        image = image.scaled(
            QSize(MAX_SHOWN_SIDE, MAX_SHOWN_SIDE),
            Qt.AspectRatioMode.KeepAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
    if mask is None or not mask.exists():
        return image, None
    grey = (images.load_mask(mask) * 255).round().astype("uint8")
    return image, to_qimage(grey[..., None].repeat(3, axis=2))


def write_input(image: QImage, path: Path) -> None:
    """Keep a painted mask or a pasted picture as a file that jobs can name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not image.save(str(path)):
        raise InputError(f"{path} cannot be written. Free some disk space.")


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

"""Reading and writing start images and masks."""

from pathlib import Path

from PySide6.QtCore import QBuffer, QSize, Qt
from PySide6.QtGui import QImage

from calotype import InputError, images
from calotype.system.files import write_whole
from calotype_app.worker.pictures import to_qimage

MAX_SHOWN_SIDE = 4096  # of a start image on the canvas


def reduced(path: Path, side: int) -> tuple[QImage, tuple[int, int]]:
    """The whole picture within that side, and its true size."""
    picture = images.load_image(path, needed=(side, side))
    image = to_qimage(picture.pixels)
    if max(image.width(), image.height()) > side:
        image = image.scaled(
            QSize(side, side),
            Qt.AspectRatioMode.KeepAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
    return image, picture.size


def open_mask(mask: Path | None, picture: Path) -> QImage | None:
    if mask is None or not mask.exists():
        return None
    grey = images.read_mask(mask, picture).amounts
    return to_qimage(grey[..., None].repeat(3, axis=2))


def write(image: QImage, path: Path) -> None:
    """Keep a painted mask or a pasted picture as a file that jobs can name."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    try:
        write_whole(path, bytes(buffer.data().data()))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None

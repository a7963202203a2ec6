"""Reading and writing start images and masks."""

from pathlib import Path

from PySide6.QtCore import QBuffer, QSize, Qt
from PySide6.QtGui import QImage

from calotype import InputError, images, storage
from calotype_app.worker.pictures import to_qimage

MAX_SHOWN_SIDE = 4096  # of a start image on the canvas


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


def write(image: QImage, path: Path) -> None:
    """Keep a painted mask or a pasted picture as a file that jobs can name."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    try:
        storage.write(path, bytes(buffer.data().data()))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None

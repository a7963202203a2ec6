"""Writing pictures, so that a file is either whole or absent."""

import io
import itertools
import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, PngImagePlugin

from calotype import storage
from calotype.arrays import Bytes
from calotype.errors import InputError
from calotype.images import png
from calotype.images.fields import as_exif
from calotype.images.pixels import on_white

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
QUALITY = 95
_INCHES, _METRES = 2, 1  # as EXIF and PNG number them
_METRES_AN_INCH = 0.0254
_LABEL_CHARACTERS = 56  # at up to four bytes each, within the 255 that a name may have
_NUMBERED = re.compile(r"([0-9]{5,7})(?:-|\.png$)")


def save_as(
    pixels: Bytes,
    path: Path,
    fields: Mapping[str, str],
    *,
    quality: int = QUALITY,
    dpi: int | None = None,
) -> Path:
    """As PNG, JPEG or WebP, by the suffix. Replaces `path` if it exists."""
    data = encoded(pixels, path.suffix, fields, quality=quality, dpi=dpi)
    with _writing_to(path):
        storage.write(path, data)
    return path


def save_series(pixels: Bytes, path: Path, fields: Mapping[str, str]) -> Path:
    """Writes `name-1.png`, or the first such name that is free."""
    names = (f"{path.stem}-{number}{path.suffix}" for number in itertools.count(1))
    data = encoded(pixels, path.suffix, fields)
    with _writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        taken = set(os.listdir(path.parent))  # noqa: PTH208 - a Path for each is slow
        return storage.write_new(path.parent, (name for name in names if name not in taken), data)


def save_numbered(pixels: Bytes, folder: Path, label: str, fields: Mapping[str, str]) -> Path:
    """Writes `00012-label.png`, numbered after the folder's last. It never replaces a file."""
    words = "-".join(re.findall(r"\w+", label[: _LABEL_CHARACTERS * 8].lower()))
    ending = f"-{words}"[:_LABEL_CHARACTERS].rstrip("-") + ".png"
    data = encoded(pixels, ".png", fields)
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        found = map(_NUMBERED.match, os.listdir(folder))  # noqa: PTH208 - a Path for each is slow
        last = max((int(match[1]) for match in found if match), default=0)
        names = (f"{number:05}{ending}" for number in itertools.count(last + 1))
        return storage.write_new(folder, names, data)


def encoded(
    pixels: Bytes,
    suffix: str,
    fields: Mapping[str, str],
    *,
    quality: int = QUALITY,
    dpi: int | None = None,
) -> bytes:
    """The bytes of a file with that suffix. JPEG has no alpha, so it is laid on white."""
    file_format = FORMATS.get(suffix.lower())
    if file_format is None:
        raise InputError(f"Cannot write a {suffix!r} picture. End the name in .png, .jpg or .webp.")
    if file_format == "PNG":
        return png.encoded(pixels, _png_info(fields, dpi))
    image = Image.fromarray(on_white(pixels) if file_format == "JPEG" else pixels)
    buffer = io.BytesIO()
    options: dict[str, Any] = {"dpi": (dpi, dpi)} if dpi else {}
    try:
        image.save(buffer, file_format, quality=quality, exif=_exif(fields, dpi), **options)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot write it as {file_format}: {error}. Export it as PNG.") from None
    return buffer.getvalue()


def _png_info(fields: Mapping[str, str], dpi: int | None) -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    for key, value in fields.items():
        info.add_text(key, value)  # tEXt where Latin-1 holds it, otherwise iTXt
    if dpi:
        density = round(dpi / _METRES_AN_INCH)
        info.add(b"pHYs", struct.pack(">IIB", density, density, _METRES))
    return info


def _exif(fields: Mapping[str, str], dpi: int | None) -> bytes:
    exif = as_exif(fields)
    if dpi:  # WebP has no other place for it
        exif[ExifTags.Base.XResolution] = exif[ExifTags.Base.YResolution] = dpi
        exif[ExifTags.Base.ResolutionUnit] = _INCHES
    return exif.tobytes() if fields or dpi else b""


@contextmanager
def _writing_to(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {destination}: {error.strerror}. "
            "Choose a folder that you can write to and that has room.",
            file=destination,
        ) from None

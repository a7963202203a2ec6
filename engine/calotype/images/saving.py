"""Writing pictures, so that a file is either whole or absent."""

import io
import itertools
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from calotype.arrays import Bytes
from calotype.errors import InputError
from calotype.images.loading import load_image
from calotype.images.metadata import as_exif, read_fields

_LOSSY = {".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_QUALITY = 95
_LABEL_CHARACTERS = 56  # at up to four bytes each, within the 255 that a name may have
_NUMBERED = re.compile(r"([0-9]{5,7})(?:-|\.png$)")


def save_png(pixels: Bytes, path: Path, fields: Mapping[str, str]) -> Path:
    """Replaces `path` if it exists."""
    return _replace(path, _png(pixels, fields))


def save_numbered(pixels: Bytes, folder: Path, label: str, fields: Mapping[str, str]) -> Path:
    """Writes `00012-label.png`, numbered after the folder's last. It never replaces a file."""
    words = "-".join(re.findall(r"\w+", label[: _LABEL_CHARACTERS * 8].lower()))
    ending = f"-{words}"[:_LABEL_CHARACTERS].rstrip("-") + ".png"
    with _staged(_png(pixels, fields), folder, folder) as staged:
        found = (_NUMBERED.match(entry.name) for entry in folder.iterdir())
        last = max((int(match[1]) for match in found if match), default=0)
        paths = (folder / f"{number:05}{ending}" for number in itertools.count(last + 1))
        return next(path for path in paths if _claim(staged, path))


def export(source: Path, target: Path, *, keep_metadata: bool = True) -> Path:
    """A copy as PNG, JPEG or WebP, by the target's suffix. Only settings are ever carried over."""
    suffix = target.suffix.lower()
    if suffix != ".png" and suffix not in _LOSSY:
        raise InputError(f"Cannot export as {target.name}. End the name in .png, .jpg or .webp.")
    pixels = load_image(source).pixels
    fields = read_fields(source) if keep_metadata else {}
    if suffix == ".png":
        return save_png(pixels, target, fields)
    try:
        exif = as_exif(fields).tobytes() if fields else b""
        data = _encoded(pixels, _LOSSY[suffix], quality=_QUALITY, exif=exif)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot export {target.name}: {error}. Export it as PNG.") from None
    return _replace(target, data)


def _png(pixels: Bytes, fields: Mapping[str, str]) -> bytes:
    info = PngImagePlugin.PngInfo()
    for key, value in fields.items():
        info.add_text(key, value)  # tEXt where Latin-1 holds it, otherwise iTXt
    return _encoded(pixels, "PNG", pnginfo=info, compress_level=4)


def _encoded(pixels: Bytes, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def _replace(path: Path, data: bytes) -> Path:
    real_path = Path(os.path.realpath(path))  # a link stays a link
    with _staged(data, real_path.parent, path) as staged:
        staged.replace(real_path)
    return path


@contextmanager
def _staged(data: bytes, folder: Path, destination: Path) -> Iterator[Path]:
    """The data safely on disk under a hidden name, which is gone afterwards."""
    staged = folder / f".calotype-{uuid.uuid4().hex}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with staged.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield staged
    except OSError as error:
        raise InputError(
            f"Cannot write to {destination}: {error.strerror}. "
            "Choose a folder that you can write to and that has room."
        ) from None
    finally:
        with suppress(OSError):
            staged.unlink()


def _claim(staged: Path, path: Path) -> bool:
    """Give the staged file this name, unless another writer has just taken it."""
    try:
        try:
            path.hardlink_to(staged)
        except OSError:  # FAT and many network drives have no hard links
            path.touch(exist_ok=False)
            staged.replace(path)
    except FileExistsError:
        return False
    return True

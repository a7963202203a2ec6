"""An OpenRaster document as a picture: the PNG of all its layers that every such file holds."""

import io
import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from calotype.errors import InputError
from calotype.request.picture_data import PictureFile

SUFFIX = ".ora"
MIMETYPE = b"image/openraster"
MERGED = "mergedimage.png"
MERGED_FLOATS = "mergedimage.tif"  # ours, beside the PNG, which holds no floats
MANIFEST, MAX_JSON_BYTES = "calotype.json", 256 << 20
ZIP_SIGNATURE = b"PK\x03\x04"
ZIP_DAMAGE = (zipfile.BadZipFile, NotImplementedError)  # the latter for an unknown compression

_MOST_BYTES_A_PIXEL, _MOST_PIXELS = 9, 16_384**2  # of a 16-bit PNG that is not compressed


def archive(file: PictureFile) -> zipfile.ZipFile:
    opened = zipfile.ZipFile(file if isinstance(file, Path) else io.BytesIO(file.data))
    if "mimetype" in opened.namelist():
        with opened.open("mimetype") as kind:
            if kind.read(100).strip() == MIMETYPE:
                return opened
    opened.close()
    raise InputError(f"{file} is a ZIP archive, and no picture or OpenRaster document.")


def member(file: PictureFile, opened: zipfile.ZipFile, name: str, most_bytes: int = 0) -> BinaryIO:
    """It stays readable after the archive is closed."""
    try:
        size = opened.getinfo(name).file_size
    except KeyError:
        raise InputError(f"{file} is damaged: it lacks {name!r:.80}. Save it again.") from None
    if size > (most_bytes or _MOST_BYTES_A_PIXEL * _MOST_PIXELS):
        raise InputError(f"{file} is not opened, since its {name!r:.80} is too large.")
    return cast(BinaryIO, opened.open(name))


def identity_of(file: Path) -> str:
    """What a document of ours keeps while it is worked on. Empty for any other file."""
    damage = (InputError, OSError, ValueError, LookupError, TypeError, zlib.error, *ZIP_DAMAGE)
    if file.suffix.lower() == SUFFIX:
        with suppress(RecursionError, *damage), archive(file) as opened:
            return f"{json.load(member(file, opened, MANIFEST, MAX_JSON_BYTES))['id']:.64}"
    return ""


def merged(file: PictureFile) -> BinaryIO:
    with archive(file) as opened:
        return member(file, opened, MERGED_FLOATS if MERGED_FLOATS in opened.namelist() else MERGED)

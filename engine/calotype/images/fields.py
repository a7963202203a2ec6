"""The text fields of a picture file: read without decoding its pixels."""

import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image

from calotype.errors import InputError
from calotype.images.loading import opened, reading

MAX_TEXT_BYTES = 2 * 2**20
MAX_CHUNKS = 100_000

#: In lower case. NovelAI writes its settings as `comment`, and its model as `source`.
_SETTINGS_FIELDS = (
    *("calotype", "parameters", "prompt", "generation_data"),
    *("invokeai_metadata", "sd-metadata"),
)
_FIELDS = (*_SETTINGS_FIELDS, "comment", "source")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_UNICODE_COMMENT = b"UNICODE\0"
_OTHER_COMMENTS = (b"ASCII\0\0\0", bytes(8))


def read_fields(path: Path) -> dict[str, str]:
    with reading(path), path.open("rb") as file:
        if file.read(len(_PNG_SIGNATURE)) == _PNG_SIGNATURE:
            return _png_fields(path, file)
    with opened(path) as image:
        return _exif_fields(path, image.getexif())


def as_exif(fields: Mapping[str, str]) -> Image.Exif:
    """For JPEG and WebP: A1111's text where it puts it, and JSON as ComfyUI tags it."""
    exif = Image.Exif()
    if "parameters" in fields:
        comment = _UNICODE_COMMENT + fields["parameters"].encode("utf-16-be")
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    for key, tag in (("calotype", ExifTags.Base.Make), ("prompt", ExifTags.Base.Model)):
        if key in fields:
            exif[tag] = f"{key}:{fields[key]}"
    return exif


def _exif_fields(path: Path, exif: Image.Exif) -> dict[str, str]:
    comment = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}.get(ExifTags.Base.UserComment)
    tagged = (value.partition(":") for value in exif.values() if isinstance(value, str))
    stored: dict[str, str | bytes] = {k.lower(): v for k, _, v in tagged if k.lower() in _FIELDS}
    if isinstance(comment, str | bytes):
        stored["parameters"] = comment
    if any(len(value) > MAX_TEXT_BYTES for value in stored.values()):
        raise _too_much(path)
    return {key: _exif_text(value) for key, value in stored.items()}


def _exif_text(value: str | bytes) -> str:
    if isinstance(value, str):
        return _mended(value)
    if not value.startswith(_UNICODE_COMMENT):
        return (value[8:] if value.startswith(_OTHER_COMMENTS) else value).decode(errors="replace")
    from charset_normalizer import from_bytes  # slow to import, and seldom needed

    # Programs disagree about the byte order, and mark neither.
    orders = ["utf_16_be", "utf_16_le"]
    return str(from_bytes(value[8:], cp_isolation=orders, threshold=math.inf).best() or "")


def _mended(latin_1: str) -> str:
    """Many programs put UTF-8 into fields that are meant to hold Latin-1."""
    if latin_1.isascii():
        return latin_1
    from ftfy import fix_encoding  # slow to import, and seldom needed

    return fix_encoding(latin_1)


def _png_fields(path: Path, file: BinaryIO) -> dict[str, str]:
    """Pillow reaches text that follows the pixels only by decoding them, so we skip along."""
    fields: dict[str, str] = {}
    for _ in range(MAX_CHUNKS):
        header = file.read(8)
        if len(header) < 8:
            raise InputError(f"{path} is cut off. Copy or download it again.")
        length, kind = struct.unpack(">I4s", header)
        if kind == b"IEND" or (kind == b"IDAT" and not fields.keys().isdisjoint(_SETTINGS_FIELDS)):
            return fields
        start = file.tell()
        if kind in (b"tEXt", b"zTXt", b"iTXt"):
            key = file.read(min(length, 80)).partition(b"\0")[0].decode("latin-1").lower()
            if key in _FIELDS and key not in fields and length > len(key):
                file.seek(start + len(key) + 1)
                body = file.read(min(length - len(key) - 1, MAX_TEXT_BYTES + 1))
                fields[key] = _chunk_text(path, kind, body)
        elif kind == b"eXIf" and length <= 2 * MAX_TEXT_BYTES:  # a JPEG that was converted
            exif = Image.Exif()
            exif.load(file.read(length))
            fields = _exif_fields(path, exif) | fields
        file.seek(start + length + 4)
    raise InputError(f"{path} has more than {MAX_CHUNKS:,} PNG chunks. Save it again in an editor.")


def _chunk_text(path: Path, kind: bytes, body: bytes) -> str:
    stored = len(body)
    compressed = kind == b"zTXt" or (kind == b"iTXt" and body.startswith(b"\1"))
    if kind == b"zTXt":
        body = body[1:]
    elif kind == b"iTXt":
        body = body[2:].split(b"\0", 2)[-1]  # past the language and the translated keyword
    if compressed:
        body = zlib.decompressobj().decompress(body, MAX_TEXT_BYTES + 1)
    if max(stored, len(body)) > MAX_TEXT_BYTES:
        raise _too_much(path)
    return body.decode(errors="replace") if kind == b"iTXt" else _mended(body.decode("latin-1"))


def _too_much(path: Path) -> InputError:
    return InputError(
        f"{path} holds more than {MAX_TEXT_BYTES >> 20} MiB of settings, which is more than "
        "Calotype reads. Type them in instead."
    )

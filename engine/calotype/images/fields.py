"""The text fields of a picture file: read without decoding its pixels, and put into EXIF data."""

import json
import math
import re
import struct
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from calotype.errors import InputError
from calotype.images import png
from calotype.images.headers import opened, reading, stream
from calotype.request.picture_data import PictureFile

MAX_TEXT_BYTES = 2 * 2**20
MAX_COPIED_BYTES = 64 * 2**20  # of all fields together

#: In lower case. NovelAI writes its settings as `comment`, and its model as `source`.
_SETTINGS_FIELDS = (
    *("calotype", "parameters", "prompt", "generation_data"),
    *("invokeai_metadata", "sd-metadata"),
)
_FIELDS = (*_SETTINGS_FIELDS, "comment", "source")
_TAGGED = (*_FIELDS, "workflow")
#: ComfyUI looks in every text tag for `key:value`, so those that a camera filled are left alone.
_TEXT_TAGS = (Tag.Make, Tag.Model, Tag.ImageDescription, Tag.DocumentName, Tag.PageName)
_OTHER_FIELDS_TAG = 65216  # a private tag, for JSON of the fields that have no customary place
_SEGMENT_NAME, _SEGMENT_BYTES = b"Calotype\0", 65_000  # the same JSON, packed, in a JPEG's APP15
_UNICODE_COMMENT = b"UNICODE\0"
_OTHER_COMMENTS = (b"ASCII\0\0\0", bytes(8))
_PNG_KEY = re.compile(r"[ -~\xa1-\xff]{1,79}")


def read_fields(path: PictureFile) -> dict[str, str]:
    """Those that may hold settings, by their keys in lower case."""
    fields = _read(path, everything=False)
    kept = {key.lower(): text for key, text in reversed(fields.items()) if key.lower() in _FIELDS}
    if any(len(text) > MAX_TEXT_BYTES for text in kept.values()):
        raise _too_much(path, MAX_TEXT_BYTES)
    return kept


def all_fields(path: PictureFile) -> dict[str, str]:
    """Every program's, under their own keys, for a copy of the picture."""
    fields = _read(path, everything=True)
    if not fields.get("parameters", "x").strip("\0 "):  # the blank comment that cameras write
        del fields["parameters"]
    return fields


def as_exif(fields: Mapping[str, str], exif: Image.Exif | None = None) -> Image.Exif:
    """Added to `exif`: A1111's text where it puts it, and JSON as ComfyUI tags it."""
    exif, others = exif or Image.Exif(), {}
    free = [tag for tag in _TEXT_TAGS if tag not in exif]
    for key, text in fields.items():
        if key == "parameters":
            comment = _UNICODE_COMMENT + text.encode("utf-16-be", "replace")
            exif[IFD.Exif] = exif.get(IFD.Exif, {}) | {Tag.UserComment: comment}
        elif key in ("calotype", "prompt", "workflow") and free:
            exif[free.pop(0)] = f"{key}:{text}".encode(errors="replace")
        else:
            others[key] = text
    if others:
        exif[_OTHER_FIELDS_TAG] = json.dumps(others)
    return exif


def as_segments(fields: Mapping[str, str]) -> bytes:
    """For a JPEG whose fields outgrow the one segment that EXIF data may take."""
    packed = zlib.compress(json.dumps(dict(fields)).encode())
    starts = range(0, len(packed), _SEGMENT_BYTES)
    parts = (_SEGMENT_NAME + packed[start : start + _SEGMENT_BYTES] for start in starts)
    return b"".join(b"\xff\xef" + struct.pack(">H", len(part) + 2) + part for part in parts)


def is_field(text: str) -> bool:
    """Whether the text of an EXIF tag is `key:value` of a field."""
    key, _, value = text.partition(":")
    return key.lower() in _TAGGED and is_settings(value)


def is_settings(text: str) -> bool:
    """Whether a comment is a program's record, and not a person's words."""
    return bool(re.search(r"\A\s*\{|\bSteps: \d|\bSize: \d+x\d+, [\w ]+: ", text))


def readable_tags(exif: Image.Exif, wanted: Iterable[int]) -> dict[int, Any]:
    """Pillow reads a tag when it is asked for, and fails on one that points outside the data."""
    tags = {}
    for tag in wanted:
        with suppress(LookupError):
            tags[tag] = exif[tag]
    return tags


def exif_text(value: object) -> str:
    if not isinstance(value, bytes):
        return _mended(str(value))
    if not value.startswith(_UNICODE_COMMENT):
        return (value[8:] if value.startswith(_OTHER_COMMENTS) else value).decode(errors="replace")
    from charset_normalizer import from_bytes  # slow to import, and seldom needed

    # Programs disagree about the byte order, and mark neither.
    orders = ["utf_16_be", "utf_16_le"]
    return str(from_bytes(value[8:], cp_isolation=orders, threshold=math.inf).best() or "")


def _read(path: PictureFile, *, everything: bool) -> dict[str, str]:
    limit = MAX_COPIED_BYTES if everything else MAX_TEXT_BYTES
    with reading(path), stream(path) as file:
        if file.read(len(png.SIGNATURE)) == png.SIGNATURE:
            return _png_fields(path, file, limit, everything=everything)
    with opened(path) as image:
        fields = _exif_fields(path, image.getexif(), limit)
        segments = (data for _, data in getattr(image, "applist", ()))
        ours = (data[len(_SEGMENT_NAME) :] for data in segments if data.startswith(_SEGMENT_NAME))
        if packed := b"".join(ours):
            fields |= _json_fields(zlib.decompressobj().decompress(packed, MAX_COPIED_BYTES))
    return fields


def _exif_fields(path: PictureFile, exif: Image.Exif, limit: int) -> dict[str, str]:
    tags = readable_tags(exif, exif)
    comment = tags.get(Tag.UserComment)
    with suppress(IndexError):  # see `readable_tags`
        comment = exif.get_ifd(IFD.Exif).get(Tag.UserComment, comment)
    tagged = (value.partition(":") for value in tags.values() if isinstance(value, str))
    stored: dict[str, str | bytes] = {k.lower(): v for k, _, v in tagged if k.lower() in _TAGGED}
    if isinstance(comment, str | bytes):
        stored["parameters"] = comment
    if any(len(value) > limit for key, value in stored.items() if key in _FIELDS):
        raise _too_much(path, limit)
    fields = {key: exif_text(value) for key, value in stored.items()}
    return fields | _json_fields(tags.get(_OTHER_FIELDS_TAG, ""))


def _json_fields(stored: str | bytes) -> dict[str, str]:
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        pairs = json.loads(stored).items()
        return {key: text for key, text in pairs if _PNG_KEY.fullmatch(key) and type(text) is str}
    return {}


def _mended(latin_1: str) -> str:
    """Many programs put UTF-8 into fields that are meant to hold Latin-1."""
    try:
        return latin_1.encode("latin-1").decode()
    except UnicodeError:
        return latin_1


def _png_fields(
    path: PictureFile, file: BinaryIO, limit: int, *, everything: bool
) -> dict[str, str]:
    """Pillow reaches text that follows the pixels only by decoding them, so we skip along."""
    fields: dict[str, str] = {}
    room = limit
    for kind, length in png.chunks(file):
        if kind == b"IDAT" and not everything and not fields.keys().isdisjoint(_SETTINGS_FIELDS):
            break
        if kind in (b"tEXt", b"zTXt", b"iTXt"):
            start = file.tell()
            key = file.read(min(length, 80)).partition(b"\0")[0].decode("latin-1")
            key = key if everything else key.lower()
            is_wanted = _is_copied(key) if everything else key in _FIELDS
            if is_wanted and key not in fields and length > len(key):
                file.seek(start + len(key) + 1)
                text = _chunk_text(kind, file.read(min(length - len(key) - 1, room + 1)), room)
                if text is None:
                    raise _too_much(path, limit)
                fields[key] = text
                room -= len(text) * everything
        elif kind == b"eXIf" and length <= 2 * limit:  # a JPEG that was converted
            exif = Image.Exif()
            exif.load(file.read(length))
            fields = _exif_fields(path, exif, limit) | fields
    return fields


def _is_copied(key: str) -> bool:
    """EXIF and XMP in text chunks travel as a photo's traits."""
    return bool(_PNG_KEY.fullmatch(key)) and not key.startswith((png.XMP_KEY, "Raw profile type"))


def _chunk_text(kind: bytes, body: bytes, limit: int) -> str | None:
    """None past the limit."""
    stored = len(body)
    compressed = kind == b"zTXt" or (kind == b"iTXt" and body.startswith(b"\1"))
    if kind == b"zTXt":
        body = body[1:]
    elif kind == b"iTXt":
        body = body[2:].split(b"\0", 2)[-1]  # past the language and the translated keyword
    if compressed:
        body = zlib.decompressobj().decompress(body, limit + 1)
    if max(stored, len(body)) > limit:
        return None
    return body.decode(errors="replace") if kind == b"iTXt" else _mended(body.decode("latin-1"))


def _too_much(path: PictureFile, limit: int) -> InputError:
    return InputError(
        f"{path} holds more than {limit >> 20} MiB of settings, which is more than "
        "Calotype reads. Type them in instead."
    )

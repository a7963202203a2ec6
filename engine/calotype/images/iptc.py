"""IPTC's older record of captions, keywords and credits (IIM), and the wrappers that hold it."""

import struct
from contextlib import suppress

from PIL import Image
from PIL.TiffImagePlugin import IPTC_NAA_CHUNK, TiffImageFile
from PIL.TiffTags import UNDEFINED

from calotype.images.fields import is_settings

PNG_KEY = "Raw profile type iptc"
_RESOURCE_NUMBER = 0x0404
_RESOURCE = b"8BIM" + _RESOURCE_NUMBER.to_bytes(2)
_PREVIEW = {(2, 200), (2, 201), (2, 202)}  # by record and dataset
_CHARACTER_SET, _VERSIONS = (1, 90), {(1, 0), (2, 0)}


def read(image: Image.Image) -> bytes:
    """Less a preview and any generation settings. Empty if nothing else is left."""
    if isinstance(image, TiffImageFile) and IPTC_NAA_CHUNK in image.tag_v2:
        image.tag_v2.tagtype[IPTC_NAA_CHUNK] = UNDEFINED  # Photoshop declares the bytes as longs
        stored = image.tag_v2[IPTC_NAA_CHUNK]
    elif PNG_KEY in image.info:
        stored = _from_png(image.info[PNG_KEY])
    else:
        stored = dict(image.info.get("photoshop") or {}).get(_RESOURCE_NUMBER, b"")
    kept, says_anything, at = [], False, 0
    while stored[at : at + 1] == b"\x1c" and at + 5 <= len(stored):
        record, dataset, length = struct.unpack_from(">BBH", stored, at + 1)
        start, at = at, at + 5 + length
        if length >> 15 or at > len(stored):  # only previews are that long
            break
        text = stored[start + 5 : at].decode("latin-1")
        if (record, dataset) not in _PREVIEW and not is_settings(text):
            kept.append(stored[start:at])
            is_formal = (record, dataset) in (_CHARACTER_SET, *_VERSIONS)
            says_anything |= not is_formal and bool(text.strip("\0 "))
    return b"".join(kept) if says_anything else b""


def as_segment(iptc: bytes) -> bytes:
    """A JPEG's APP13."""
    body = b"Photoshop 3.0\0" + _as_resource(iptc)
    return b"\xff\xed" + struct.pack(">H", len(body) + 2) + body


def as_png_text(iptc: bytes) -> str:
    """As ImageMagick and ExifTool write it."""
    data = _as_resource(iptc)
    return f"\nIPTC profile\n{len(data):8}\n" + data.hex("\n", -36) + "\n"


def _as_resource(iptc: bytes) -> bytes:
    return _RESOURCE + struct.pack(">HI", 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def _from_png(text: str) -> bytes:
    with suppress(ValueError, IndexError):
        data = bytes.fromhex(text.split("\n", 3)[3])
        if not data.startswith(b"8BIM"):
            return data
        named = data[data.index(_RESOURCE) + len(_RESOURCE) :]
        return named[(named[0] + 2) // 2 * 2 + 4 :]  # past its padded name and its length
    return b""

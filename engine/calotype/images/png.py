"""A PNG's chunks. libpng packs the pixels, and Pillow cannot write them at 16 bits."""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from calotype.images.photo import Photo, packed_rows

SIGNATURE = b"\x89PNG\r\n\x1a\n"
XMP_KEY = "XML:com.adobe.xmp"
MAX_CHUNKS = 100_000

_DEPTH_AT, _HEADER_END = 24, 33
_MAX_EXIF_BYTES = 4 * 2**20
_METRES_AN_INCH = 0.0254


def chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The kind and length of each, with the file at its content."""
    file.seek(len(SIGNATURE))
    count, last = 0, b""
    while last != b"IEND":
        if len(header := file.read(8)) < 8:
            raise EOFError("it is cut off")
        length, kind = struct.unpack(">I4s", header)
        start = file.tell()
        # Even an empty chunk takes time, so only those that hold a fair part of a picture are free.
        count += kind != b"IDAT" or length < 4096
        if count > MAX_CHUNKS:
            raise ValueError(f"it has more than {MAX_CHUNKS:,} PNG chunks")
        yield kind, length
        file.seek(start + length + 4)
        last = kind


def is_deep(file: BinaryIO) -> bool:
    file.seek(_DEPTH_AT)
    return file.read(1) == b"\x10"


def exif(file: BinaryIO) -> bytes:
    found = (length for kind, length in chunks(file) if kind == b"eXIf")
    return file.read(min(next(found, 0), _MAX_EXIF_BYTES))


def encoded(
    photo: Photo, fields: Mapping[str, str], *, compressed: bool = True
) -> list[bytes | memoryview]:
    """The file in pieces, which joining would copy."""
    values, traits, info = packed_rows(photo.values), photo.traits, PngInfo()
    if traits.profile:
        info.add(b"iCCP", b"ICC profile\0\0" + zlib.compress(traits.profile))
    if traits.dpi:
        density = (round(each / _METRES_AN_INCH) for each in traits.dpi)
        info.add(b"pHYs", struct.pack(">IIB", *density, 1))
    for key, value in fields.items():
        info.add_text(key, value)  # tEXt where Latin-1 holds it, otherwise iTXt
    if traits.exif:
        info.add(b"eXIf", traits.exif.removeprefix(b"Exif\0\0"))
    if traits.xmp:
        info.add(b"iTXt", XMP_KEY.encode() + bytes(5) + traits.xmp)
    ours = io.BytesIO()
    for kind, data, _ in info.chunks:
        putchunk(ours, kind, data)
    # Only the pages that are written take memory. On photographs, looking only for runs packs as
    # well as any strategy.
    room = np.empty(values.nbytes * 9 // 8 + 2 * len(values) + 4096, np.uint8).data
    how = imagecodecs.PNG
    packed = memoryview(
        imagecodecs.png_encode(
            values,
            int(compressed),
            strategy=how.STRATEGY.RLE,
            filter=how.FILTER.PAETH if compressed else how.FILTER.NONE,
            out=room,  # type: ignore[arg-type]
        )
    )
    return [packed[:_HEADER_END], ours.getvalue(), packed[_HEADER_END:]]

"""A PNG's chunks. Pillow cannot write 16 bits, and neither it nor libpng uses several cores."""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from calotype.images.photo import Photo, Values, packed_rows, strips
from calotype.system.tasks import in_parallel

SIGNATURE = b"\x89PNG\r\n\x1a\n"
XMP_KEY = "XML:com.adobe.xmp"
MAX_CHUNKS = 100_000

_DEPTH_AT = 24
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels
_ZLIB_HEADER, _ADLER_MODULUS = b"\x78\x01", 65521
_STRIP_PIXELS, _MOST_THREADS = 1 << 17, 16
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
    values, traits, info = photo.values, photo.traits, PngInfo()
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
    height, width, channels = values.shape
    form = width, height, 8 * values.itemsize, _COLOUR_TYPES[channels]
    pieces: list[bytes | memoryview] = [SIGNATURE, _chunk(b"IHDR", struct.pack(">IIBB3x", *form))]
    pieces += [_chunk(kind, data) for kind, data, _ in info.chunks]
    pack = partial(_packed, values, int(compressed))
    low, high = 1, 0  # of the Adler-32 of all the strips
    threads = _MOST_THREADS if compressed else 1
    for strip in in_parallel(pack, strips(values, _STRIP_PIXELS), most=threads):
        pieces.append(strip.chunk)
        high = (high + (strip.adler >> 16) + strip.length * (low - 1)) % _ADLER_MODULUS
        low = (low + (strip.adler & 0xFFFF) - 1) % _ADLER_MODULUS
    return [*pieces, _chunk(b"IDAT", struct.pack(">HH", high, low)), _chunk(b"IEND", b"")]


class _Strip(NamedTuple):
    chunk: bytes
    adler: int  # of its filtered rows
    length: int


def _packed(values: Values, level: int, rows: slice) -> _Strip:
    """Its part of the one deflate stream, which ends on a whole byte so that the next can follow.

    On photographs, looking only for runs packs as well as any strategy.
    """
    filtered = _predicted(values, rows) if level else _unfiltered(values[rows])
    packer = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, memLevel=9, strategy=zlib.Z_RLE)
    data = _ZLIB_HEADER * (rows.start == 0) + packer.compress(filtered)
    data += packer.flush(zlib.Z_FINISH if rows.stop == len(values) else zlib.Z_SYNC_FLUSH)
    return _Strip(_chunk(b"IDAT", data), zlib.adler32(filtered), len(filtered))


def _predicted(values: Values, rows: slice) -> memoryview:
    """By libpng's Paeth filter, out of a PNG that it only stores."""
    above = min(rows.start, 1)  # the row that the first is predicted from
    part = packed_rows(values[rows.start - above : rows.stop])
    room, row = part.nbytes * 9 // 8 + 2 * len(part) + 4096, 1 + part[0].nbytes
    file = io.BytesIO(
        imagecodecs.png_encode(part, 0, filter=imagecodecs.PNG.FILTER.PAETH, out=room)
    )
    stored = b"".join(file.read(length) for kind, length in chunks(file) if kind == b"IDAT")
    return memoryview(zlib.decompress(stored, bufsize=len(part) * row))[above * row :]


def _unfiltered(part: Values) -> memoryview:
    big_endian = np.ascontiguousarray(part, part.dtype.newbyteorder(">")).reshape(len(part), -1)
    return np.pad(big_endian.view(np.uint8), [(0, 0), (1, 0)]).ravel().data


def _chunk(kind: bytes, data: bytes) -> bytes:
    putchunk(file := io.BytesIO(), kind, data)
    return file.getvalue()

"""Packs a PNG's pixels on every core. Pillow uses one, and takes as long as a denoising step."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from calotype.arrays import Bytes

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_PAETH = 4
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"
_STRIP_BYTES = 192 << 10


def encoded(pixels: Bytes, info: PngInfo) -> bytes:
    pixels = np.atleast_3d(pixels)
    height, width, channels = pixels.shape
    file = io.BytesIO()
    file.write(_SIGNATURE)
    putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 8, _COLOUR_TYPES[channels]))
    for kind, data, _ in info.chunks:
        putchunk(file, kind, data)
    lines = -(-_STRIP_BYTES // (width * channels))
    header, checksum = _ZLIB_HEADER, zlib.adler32(b"")
    with ThreadPoolExecutor() as pool:
        for filtered, packed in pool.map(partial(_strip, pixels, lines), range(0, height, lines)):
            putchunk(file, b"IDAT", header, packed)
            header, checksum = b"", zlib.adler32(filtered, checksum)
    putchunk(file, b"IDAT", _LAST_BLOCK, struct.pack(">I", checksum))
    putchunk(file, b"IEND")
    return file.getvalue()


def _strip(pixels: Bytes, lines: int, top: int) -> tuple[bytes, bytes]:
    """Filtered, and also packed. On photographs, looking only for runs packs as well as any."""
    residues = _paeth(pixels[max(top - 1, 0) : top + lines])[min(top, 1) :]
    filtered = np.insert(residues.reshape(len(residues), -1), 0, _PAETH, axis=1).tobytes()
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return filtered, packer.compress(filtered) + packer.flush(zlib.Z_SYNC_FLUSH)


def _paeth(pixels: Bytes) -> Bytes:
    """Each pixel less whichever of three neighbours is nearest to left + above - corner."""
    framed = np.pad(pixels, [(1, 0), (1, 0), (0, 0)]).astype(np.int16)
    left, above, corner = framed[1:, :-1], framed[:-1, 1:], framed[:-1, :-1]
    estimate = left + above - corner
    to_left, to_above, to_corner = (np.abs(estimate - each) for each in (left, above, corner))
    other = np.where(to_above <= to_corner, above, corner)
    nearest = np.where(to_left <= np.minimum(to_above, to_corner), left, other)
    return pixels - nearest.astype(np.uint8)

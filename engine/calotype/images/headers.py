"""A picture file with only its header read, and the messages for one that cannot be read."""

import io
import logging
import struct
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from calotype.errors import InputError
from calotype.images import openraster
from calotype.request.picture_data import PictureFile

# One library in two builds. The first only decodes, so bundles are free of x265's GPL, but it has
# no wheels for newer Pythons.
if sys.version_info < (3, 15):
    import pi_heif as heif
else:
    import pillow_heif as heif

MAX_PIXELS = 16_384**2  # the largest that a job makes
MAX_SIDE = 32_768
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp", ".gif", openraster.SUFFIX),
)

_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
_DAMAGE = (
    ValueError,
    SyntaxError,
    EOFError,
    TypeError,
    IndexError,
    RuntimeError,
    struct.error,
    zlib.error,
)

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's remarks
heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice this, which would be below our own limit
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)


class TiffHeader(TiffImagePlugin.TiffImageFile):
    """A TIFF whose samples Pillow has no mode for, such as float RGB."""

    def _setup(self) -> None:
        self._size = (
            self.tag_v2[TiffImagePlugin.IMAGEWIDTH],
            self.tag_v2[TiffImagePlugin.IMAGELENGTH],
        )
        self._mode = "RGB"


def stream(file: PictureFile) -> BinaryIO:
    """Of a document, its flattened picture."""
    source: BinaryIO = file.open("rb") if isinstance(file, Path) else io.BytesIO(file.data)
    if source.read(len(openraster.ZIP_SIGNATURE)) == openraster.ZIP_SIGNATURE:
        source.close()
        return openraster.merged(file)
    source.seek(0)
    return source


def deep_heif(file: PictureFile) -> object:
    """For `numpy.array`, with the bits that the plugin for Pillow drops."""
    with stream(file) as source:
        return heif.open_heif(source, convert_hdr_to_8bit=False)


@contextmanager
def reading(path: PictureFile) -> Iterator[None]:
    """Turns what can go wrong with a picture file into one plain message."""
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a readable picture. Save it as PNG or JPEG.") from None
    except (OSError, *_DAMAGE, *openraster.ZIP_DAMAGE) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        raise InputError(f"{path} is damaged ({error}). Copy or save it again.") from None


@contextmanager
def opened(path: PictureFile) -> Iterator[Image.Image]:
    """The picture with only its header read."""
    # Pillow warns of large pictures, for which we have our own limit, and of odd EXIF data.
    with reading(path), warnings.catch_warnings(), stream(path) as file:
        warnings.filterwarnings("ignore", module="PIL")
        with _identified(file) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise _too_large(path)
            yield image


def _identified(file: BinaryIO) -> Image.Image:
    Image.init()
    try:
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError as error:
        file.seek(0)
        try:
            return TiffHeader(file)
        except SyntaxError:
            raise error from None


def _too_large(path: PictureFile) -> InputError:
    return InputError(
        f"{path} is larger than {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE:,} pixels on a side. "
        "Scale it down first."
    )

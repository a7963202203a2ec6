"""Start images and masks as cameras and editors save them."""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from calotype.arrays import Bytes, Floats
from calotype.errors import InputError
from calotype.images.pixels import Size
from calotype.picture_data import PictureFile, located

MAX_PIXELS = 160_000_000
MAX_SIDE = 32_768
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif")

_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
_DAMAGE = (ValueError, SyntaxError, EOFError, TypeError, struct.error, zlib.error)
_LARGE_PIXELS = 40_000_000
_TOLERANCE = 24  # of 255: the noise that JPEG leaves around a mask's edges


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Bytes  # upright sRGB, [height, width, 3]; 4 where alpha is kept
    transparent: bool  # unless alpha is kept, it was laid on white, which the user should be told
    size: Size  # of the whole picture, upright, even if fewer pixels were needed


def load_image(
    picture: str | PictureFile, *, keep_alpha: bool = False, needed: Size | None = None
) -> Picture:
    """A very large picture is reduced as it is read, to no less than twice the `needed` size."""
    with opened(located(picture)) as image:
        width, height = image.size
        colour, alpha = _upright_layers(_reduced(image, needed) if needed else image)
        colour = _in_srgb(colour, image.info.get("icc_profile"))
        is_sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    size = colour.size if colour.width * colour.height == width * height else None
    size = size or ((height, width) if is_sideways else (width, height))
    if alpha is not None and keep_alpha:
        colour.putalpha(alpha)
    elif alpha is not None:  # before any resizing, so that hidden colours cannot bleed in
        colour = Image.composite(colour, Image.new("RGB", colour.size, "white"), alpha)
    return Picture(np.array(colour), alpha is not None, size)


def load_mask(picture: str | PictureFile) -> Floats:
    """[height, width] from 0 to 1, where 1 is repainted."""
    file = located(picture)
    with opened(file) as image:
        colour, alpha = _upright_layers(image)
        colour = _in_srgb(colour, None)  # a mask's greys are amounts, not colours
    if alpha is not None:
        mask = _mask_with_alpha(file, colour, alpha)
    else:
        mask = colour.convert("L")
        if image.format in ("JPEG", "MPO"):
            noiseless = [0] * _TOLERANCE + [*range(_TOLERANCE, 256 - _TOLERANCE)]
            mask = mask.point(noiseless + [255] * _TOLERANCE)
    return np.asarray(mask, np.float32) / np.float32(255)


def fit(pixels: Bytes, size: Size) -> Bytes:
    """Scaled to cover (width, height) and cropped about the centre, never stretched."""
    return np.array(ImageOps.fit(Image.fromarray(pixels), size, Image.Resampling.LANCZOS))


def fit_mask(mask: Floats, size: Size) -> Floats:
    """As `fit`, without the ringing that would touch pixels outside the mask."""
    return np.array(ImageOps.fit(Image.fromarray(mask), size, Image.Resampling.BILINEAR))


@contextmanager
def reading(path: PictureFile) -> Iterator[None]:
    """Turns what can go wrong with a picture file into one plain message."""
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        heic = path.name.lower().endswith((".heic", ".heif"))
        cause = "a HEIC picture, which Calotype cannot read" if heic else "not a readable picture"
        raise InputError(f"{path} is {cause}. Save it as PNG, JPEG or WebP.") from None
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        raise InputError(f"{path} is damaged ({error}). Copy or save it again.") from None


@contextmanager
def opened(path: PictureFile) -> Iterator[Image.Image]:
    """The picture with only its header read."""
    # Pillow warns of large pictures, for which we have our own limit, and of odd EXIF data.
    with reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        Image.init()
        file = path if isinstance(path, Path) else io.BytesIO(path.data)
        with Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise _too_large(path)
            yield image


def _too_large(path: PictureFile) -> InputError:
    return InputError(
        f"{path} is larger than {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE:,} pixels on a side. "
        "Scale it down first."
    )


def _reduced(image: Image.Image, needed: Size) -> Image.Image:
    least = 2 * max(needed)
    if image.width * image.height <= _LARGE_PIXELS or image.mode not in (
        "L",
        "RGB",
        "RGBA",
        "CMYK",
    ):
        return image
    image.draft(None, (least, least))  # JPEG can skip the work; the others are decoded once
    return image.reduce(max(min(image.size) // least, 1))


def _upright_layers(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Eight-bit colour in the file's own colour space, and its alpha unless that is opaque."""
    tiles = getattr(image, "tile", ())
    if "transparency" in image.info and tiles and tiles[0].args == "RGB;16B":
        # Pillow narrows such pixels to eight bits, but not the colour that stands for none.
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    image = ImageOps.exif_transpose(image)
    alpha = None
    if image.mode.startswith(("I", "F")):  # which Pillow's own conversion would clip to white
        values = np.asarray(image)
        if "transparency" in image.info:
            alpha = Image.fromarray(values != image.info["transparency"]).convert("L")
        scaled = np.nan_to_num(values * np.float32(255 if image.mode == "F" else 1 / 257))
        image = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
    elif image.has_transparency_data:
        grey = image.mode in ("1", "L", "LA")
        layers = image.convert("RGBA")
        image, alpha = layers.convert("L" if grey else "RGB"), layers.getchannel("A")
    elif image.mode not in ("L", "RGB", "CMYK", "LAB"):
        image = image.convert("RGB")
    return image, None if alpha is None or alpha.getextrema() == (255, 255) else alpha


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and image.mode != "LAB":
        try:
            srgb = ImageCms.createProfile("sRGB")
            return (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
                or image
            )
        except ImageCms.PyCMSError:
            pass  # a broken or ill-fitting profile, which viewers ignore as well
    return image.convert("RGB")


def _mask_with_alpha(path: PictureFile, colour: Image.Image, alpha: Image.Image) -> Image.Image:
    """Strokes on a transparent layer are repainted, and so is a hole erased in a picture."""
    opacity = np.asarray(alpha)
    visible = np.asarray(colour)[opacity > opacity.max() // 2]
    if not len(visible):
        raise InputError(f"{path} is wholly transparent. Paint the part to redraw in white.")
    white = visible.min(axis=1) > 255 - _TOLERANCE
    black = visible.max(axis=1) < _TOLERANCE
    if black.all():
        raise InputError(
            f"{path} is only black and transparent, so either part could be the mask. "
            "Paint the part to redraw in white."
        )
    if np.ptp(visible, axis=0).max() < _TOLERANCE:
        return alpha
    if white.any() and (white | black).mean() > 0.9:
        return Image.composite(colour.convert("L"), Image.new("L", colour.size), alpha)
    return ImageOps.invert(alpha)

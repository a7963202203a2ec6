"""Pictures as cameras and editors save them."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from calotype.errors import InputError
from calotype.images import png
from calotype.images.headers import TiffHeader, deep_heif, opened, stream
from calotype.images.photo import Photo, Values, as_values, converts, strips
from calotype.images.pixels import Size, on_white
from calotype.images.traits import traits_of
from calotype.request.picture_data import PictureFile, located
from calotype.system.arrays import Bytes
from calotype.system.tasks import in_parallel

_LARGE_PIXELS = 40_000_000
_SIDEWAYS = (5, 6, 7, 8)
_OTHER_SPACES = {"CMYK": "CMYK", "LAB": "Lab"}
#: By their numbers in H.273: the red, green and blue of BT.2020 and Display P3, then PQ and HLG.
_PRIMARIES = {
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_HDR_CURVES = (16, 18)


@dataclass(frozen=True, eq=False)
class Picture:
    """A picture as models and screens take it, and facts about its file."""

    pixels: Bytes  # upright sRGB, [height, width, 3]; 4 where alpha is kept
    transparent: bool  # unless alpha is kept, it was laid on white, which the user should be told
    size: Size  # of the whole picture, upright, even if fewer pixels were needed
    bytes_a_pixel: int  # of its Photo
    converted: str  # the file's colour space, if its Photo cannot be in that
    notices: list[str]  # of what was left out or converted
    sample: Photo  # one pixel of its Photo, for the depth, the channels and the traits


@dataclass(frozen=True)
class _Decoded:
    photo: Photo
    size: Size
    converted: str
    notices: list[str]


def load_photo(picture: str | PictureFile) -> Photo:
    """The file's own pixels, in an array that nobody else holds."""
    return _decoded(located(picture), None).photo


def load_photo_with_notices(picture: str | PictureFile) -> tuple[Photo, list[str]]:
    read = _decoded(located(picture), None)
    return read.photo, read.notices


def load_image(
    picture: str | PictureFile, *, keep_alpha: bool = False, needed: Size | None = None
) -> Picture:
    """A very large picture is reduced as it is read, to no less than twice the `needed` size."""
    read = _decoded(located(picture), needed)
    photo, depth = read.photo, read.photo.values[0, 0].nbytes
    sample = photo.with_values(photo.values[:1, :1].copy())
    if photo.values.dtype == np.uint16 and not photo.is_grey:  # converts twenty times as fast
        photo = photo.with_values(np.ascontiguousarray(photo.values.view(np.uint8)[..., 1::2]))
    # Before any resizing, so that hidden colours cannot bleed in.
    pixels = photo.srgb() if keep_alpha else on_white(photo.srgb())
    return Picture(pixels, photo.has_alpha, read.size, depth, read.converted, read.notices, sample)


def fit(pixels: Bytes, size: Size) -> Bytes:
    """Scaled to cover (width, height) and cropped about the centre, never stretched."""
    return np.array(ImageOps.fit(Image.fromarray(pixels), size, Image.Resampling.LANCZOS))


def _decoded(file: PictureFile, needed: Size | None) -> _Decoded:
    with opened(file) as image:
        stored, converted = image.size, ""
        is_large = needed is not None and image.width * image.height > _LARGE_PIXELS
        least = 2 * max(needed) if needed and is_large else 0
        values = _deep_values(file, image)
        exif = Image.Image.getexif(image) if values is not None else image.getexif()
        traits = traits_of(image, exif)  # before Pillow closes a TIFF
        if values is not None:
            orientation, stored = exif.get(Tag.Orientation), (values.shape[1], values.shape[0])
            values = np.ascontiguousarray(_upright(_thinned(values, least), orientation))
        else:
            reduced = _reduced(image, least)
            orientation = image.getexif().get(Tag.Orientation)  # Pillow has turned a TIFF itself
            if converted := _OTHER_SPACES.get(image.mode, ""):
                reduced, traits = _in_srgb(reduced, traits.profile), replace(traits, profile=None)
            values = _values(reduced, orientation)
        if image.format == "HEIF":
            traits = replace(traits, profile=traits.profile or _heif_profile(file, image))
        frames = _frames(image)
    if orientation in _SIDEWAYS:
        stored, traits = stored[::-1], replace(traits, dpi=traits.dpi and traits.dpi[::-1])
    photo, notices = Photo(values, traits), []
    if frames > 1:
        notices.append(f"{file.name} has {frames} frames or pages, and only the first is used.")
    if photo.has_alpha and values[..., -1].min() >= photo.white:
        photo = photo.with_values(np.ascontiguousarray(values[..., :-1]))
    if traits.profile and not converts(traits.profile, None, values.shape[2]):
        photo = Photo(photo.values, replace(traits, profile=None))
        notices.append(f"{file.name} is read as sRGB, since its colour profile does not suit it.")
    elif traits.profile and not converts(None, traits.profile, values.shape[2]):
        photo, converted = photo.in_srgb(values.dtype), "a scanner's colours"
    if converted:
        notices.append(f"{file.name} is converted from {converted} to sRGB.")
    return _Decoded(photo, stored if least else photo.size, converted, notices)


def _frames(image: Image.Image) -> int:
    if image.format == "MPO":  # a camera's JPEG, with its preview or its gain map
        return 1
    with suppress(SyntaxError, OSError, ValueError, TypeError, KeyError):
        return getattr(image, "n_frames", 1)
    return 2  # a later page is of a kind that Pillow does not read


def _reduced(image: Image.Image, least: int) -> Image.Image:
    """Decoded, with its shorter side no less than `least` unless that is 0."""
    if not least or image.mode not in ("L", "RGB", "RGBA", "CMYK"):
        image.load()
        return image
    image.draft(None, (least, least))  # JPEG can skip the work; the others are decoded once
    return image.reduce(max(min(image.size) // least, 1))


def _thinned(values: Values, least: int) -> Values:
    height, width = values.shape[:2]
    if not least or (factor := min(width, height) // least) < 2:
        return values
    skip = max(factor // 4, 1)  # sixteen samples are enough for a pixel
    return Photo(values[::skip, ::skip]).resized((width // factor, height // factor)).values


def _upright(values: Values, orientation: object) -> Values:
    """A view, by EXIF's number."""
    if orientation in _SIDEWAYS:
        values = values.swapaxes(0, 1)
    down, across = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::down, ::across]


def _values(image: Image.Image, orientation: object) -> Values:
    """Pillow's pixels, copied in strips straight to their upright places."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    dtype: type[np.generic] = np.uint8
    if image.mode.startswith(("I", "F")):  # which Pillow's own conversion would clip to white
        mode, dtype = image.mode[0], np.float32 if image.mode == "F" else np.uint16
    elif image.has_transparency_data:
        mode += "A"
    width, height = image.size[::-1] if orientation in _SIDEWAYS else image.size
    values = np.empty((height, width, len(mode)), dtype)
    stored = _upright(values, 8 if orientation == 6 else 6 if orientation == 8 else orientation)

    def copy(rows: slice) -> None:
        strip = image.crop((0, rows.start, image.width, rows.stop))
        if dtype == np.uint8:
            stored[rows] = as_values(strip if strip.mode == mode else strip.convert(mode))
        else:
            stored[rows] = _in_own_depth(as_values(strip))

    image.load()
    in_parallel(copy, strips(stored))
    return values


def _deep_values(file: PictureFile, image: Image.Image) -> Values | None:
    """Those of more than eight bits, which Pillow would narrow. None for other pictures."""
    if image.format == "PNG":
        with stream(file) as source:
            if not png.is_deep(source):
                return None
            if exif := png.exif(source):  # Pillow finds it behind the pixels only by decoding them
                image.info["exif"] = exif
            source.seek(0)
            return np.atleast_3d(imagecodecs.png_decode(source.read()))
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        return np.atleast_3d(np.array(deep_heif(file)))
    return _deep_tiff(file, image) if image.format == "TIFF" else None


def _deep_tiff(file: PictureFile, image: Image.Image) -> Values | None:
    tags = image.getexif()
    samples, kind = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation)
    is_deep = np.max(tags.get(Tag.BitsPerSample, 1)) in (16, 32, 64)
    colours = {1: 1, 2: 3}.get(kind or 0, 0)
    if not isinstance(image, TiffHeader) and not (is_deep and colours == 3):
        return None
    if not (is_deep and 0 < colours <= samples <= 8):
        raise UnidentifiedImageError
    with stream(file) as source:
        values = np.atleast_3d(imagecodecs.tiff_decode(source.read()))
    if samples > 1 and tags.get(Tag.PlanarConfiguration) == 2:
        values = np.moveaxis(values, 0, 2)
    # 1 is alpha that the colours were multiplied by, 2 is straight alpha, and 0 any other channel.
    extra = np.ravel(tags.get(Tag.ExtraSamples, 2))[0] if samples > colours else 0
    values = _in_own_depth(values[..., : colours + (extra > 0)])
    white = Photo(values).white
    for rows in strips(values) if extra == 1 else ():
        colour, alpha = values[rows, :, :-1], values[rows, :, -1:] / np.float32(white)
        straight = colour / np.where(alpha > 0, alpha, 1)
        colour[...] = straight if white == 1 else np.rint(straight).clip(0, white)
    return values


def _in_own_depth(values: Values) -> Values:
    if values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
        for rows in strips(values):
            np.nan_to_num(values[rows], copy=False, posinf=1, neginf=0)
        return values
    if values.dtype == np.uint16:
        return values
    return (values >> 16 if values.dtype == np.uint32 else values.clip(0, 65535)).astype(np.uint16)


def _heif_profile(file: PictureFile, image: Image.Image) -> bytes | None:
    """A HEIC may name its colour space by numbers, in place of a profile."""
    named = image.info.get("nclx_profile") or {}
    if named.get("transfer_characteristics") in _HDR_CURVES:
        raise InputError(f"{file} is an HDR picture in PQ or HLG. Export it in SDR first.")
    if not (primaries := _PRIMARIES.get(named.get("color_primaries", 0))):
        return None
    steps = np.linspace(0, 1, 1024, dtype=np.float32)
    curve = np.where(steps <= 0.04045, steps / 12.92, ((steps + 0.055) / 1.055) ** 2.4)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=(0.3127, 0.329), primaries=primaries, transferfunction=curve
    )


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

"""A photo as the bytes of a PNG, JPEG, WebP or TIFF, with all that the format can hold."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from calotype.errors import InputError
from calotype.images import iptc, png
from calotype.images.fields import as_exif, as_segments, exif_text
from calotype.images.photo import Photo, as_image
from calotype.images.pixels import Size, on_white
from calotype.images.traits import exif_of
from calotype.request.picture_data import PictureData

FORMATS = {
    **{".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"},
    **{".webp": "WebP", ".tif": "TIFF", ".tiff": "TIFF"},
}
QUALITY = 95

Pieces = list[bytes | memoryview]

_LONGEST_SIDES = {"JPEG": 65_500, "WebP": 16_383}
_JPEG_EXIF_BYTES, _JPEG_XMP_BYTES, _JPEG_IPTC_BYTES = 65_533, 65_504, 65_506
_TIFF_BYTES = 2**32 - 2**27  # its offsets have 32 bits, and the tags come first
_TIFF_STRIP_BYTES = 1 << 20


def format_of(suffix: str, size: Size = (1, 1)) -> str:
    """InputError if no picture of that size can be written with that suffix."""
    if (name := FORMATS.get(suffix.lower())) is None:
        raise InputError(
            f"Cannot write a {suffix!r} picture. End the name in .png, .jpg, .webp or .tif."
        )
    if max(size) > (longest := _LONGEST_SIDES.get(name, 2**31)):
        raise InputError(f"{name} holds at most {longest:,} pixels a side. Save it as PNG or TIFF.")
    return name


def encoded(
    photo: Photo, suffix: str, fields: Mapping[str, str], *, quality: int = QUALITY
) -> Pieces:
    """The file in pieces, which joining would copy. `losses` says what they leave out."""
    name = format_of(suffix, photo.size)
    try:
        if name == "PNG":
            if photo.traits.iptc:
                fields = {**fields, iptc.PNG_KEY: iptc.as_png_text(photo.traits.iptc)}
            is_float = photo.values.dtype.kind == "f"
            return png.encoded(photo.in_depth(np.uint16) if is_float else photo, fields)
        if name == "TIFF":
            return _tiff(photo, fields)
        image, options = _jpeg(photo, fields) if name == "JPEG" else _webp(photo, fields)
        image.save(buffer := io.BytesIO(), name, quality=quality, **options)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot write it as {name}: {error}. Save it as PNG.") from None
    return [buffer.getvalue()]


def as_data(photo: Photo, name: str) -> PictureData:
    """For a request, in a format that keeps all its values."""
    suffix = ".tif" if photo.values.dtype.kind == "f" else ".png"
    return PictureData(b"".join(encoded(photo, suffix, {})), name)


def losses(photo: Photo, suffix: str, fields: Mapping[str, str]) -> list[str]:
    """Notices of what a file with that suffix cannot hold."""
    name, depth, traits, lost = format_of(suffix), photo.values.dtype, photo.traits, []
    if depth.kind == "f" and name != "TIFF":
        kept = "16 bits" if name == "PNG" else "8-bit sRGB"
        lost.append(f"{name} holds no floats, so it is written in {kept}. TIFF keeps them.")
    elif depth == np.uint16 and name in ("JPEG", "WebP"):
        lost.append(f"{name} holds 8 of the picture's 16 bits. PNG and TIFF keep them all.")
    if name == "JPEG" and photo.has_alpha:
        lost.append("JPEG holds no transparency, so the picture is laid on white.")
    if name == "JPEG" and len(exif_of(traits).tobytes()) > _JPEG_EXIF_BYTES:
        lost.append("The EXIF data is too long for a JPEG, and is left out.")
    if name == "JPEG" and len(traits.xmp) > _JPEG_XMP_BYTES:
        lost.append("The XMP data is too long for a JPEG, and is left out.")
    if name == "JPEG" and len(traits.iptc) > _JPEG_IPTC_BYTES:
        lost.append("The IPTC data is too long for a JPEG, and is left out.")
    if name == "WebP" and traits.iptc:
        lost.append("WebP holds IPTC captions and credits only as far as the XMP data has them.")
    comment = exif_text(exif_of(traits).get(IFD.Exif, {}).get(Tag.UserComment, ""))
    if name != "PNG" and comment.strip("\0 ") and fields.get("parameters", comment) != comment:
        lost.append(f"In {name}, the settings take the place of the EXIF comment. PNG keeps both.")
    return lost


def _webp(photo: Photo, fields: Mapping[str, str]) -> tuple[Image.Image, dict[str, Any]]:
    image, exif = photo.image(), as_exif(fields, exif_of(photo.traits))
    return image, {**image.info, "exif": exif.tobytes() if exif else b""}  # type: ignore[dict-item]


def _jpeg(photo: Photo, fields: Mapping[str, str]) -> tuple[Image.Image, dict[str, Any]]:
    photo = photo.in_depth(np.uint8)
    if photo.has_alpha:
        colours = photo.values[..., [0, 0, 0, 1]] if photo.is_grey else photo.values
        photo = photo.with_values(on_white(colours)[..., : 1 if photo.is_grey else 3])
    traits = photo.traits
    options: dict[str, Any] = {"icc_profile": traits.profile, "dpi": traits.dpi or (0, 0)}
    if len(traits.xmp) <= _JPEG_XMP_BYTES:
        options["xmp"] = traits.xmp
    if len(exif_of(traits).tobytes()) > _JPEG_EXIF_BYTES:
        traits = replace(traits, exif=b"")
    # Other programs look only in the EXIF data, so that keeps as much as fits.
    for inside in (fields, {key: fields[key] for key in fields if key == "parameters"}, {}):
        exif = as_exif(inside, exif_of(traits))
        options["exif"] = exif.tobytes() if exif else b""
        if len(options["exif"]) <= _JPEG_EXIF_BYTES:
            break
    options["extra"] = as_segments(fields) if len(inside) < len(fields) else b""
    if 0 < len(traits.iptc) <= _JPEG_IPTC_BYTES:
        options["extra"] += iptc.as_segment(traits.iptc)
    return as_image(photo.values), options


def _tiff(photo: Photo, fields: Mapping[str, str]) -> Pieces:
    """Not compressed. Pillow writes the tags, but has no modes for deep colour."""
    values, traits = np.ascontiguousarray(photo.values), photo.traits
    if values.nbytes > _TIFF_BYTES:
        raise ValueError("it would pass 4 GB")
    (height, width, channels), row = values.shape, values[0].nbytes
    rows = max(_TIFF_STRIP_BYTES // row, 1)
    tags = ImageFileDirectory_v2()  # little-endian, as the values are
    tags.update(as_exif(fields, exif_of(traits)))
    optional = {Tag.InterColorProfile: traits.profile, Tag.XMLPacket: traits.xmp}
    optional[Tag.IPTCNAA] = traits.iptc
    tags.update({tag: value for tag, value in optional.items() if value})
    if photo.has_alpha:
        tags[Tag.ExtraSamples] = 2  # straight
    tags[Tag.ImageWidth], tags[Tag.ImageLength], tags[Tag.Compression] = width, height, 1
    tags[Tag.PhotometricInterpretation] = 1 if photo.is_grey else 2
    tags[Tag.SamplesPerPixel], tags[Tag.RowsPerStrip] = channels, rows
    tags[Tag.BitsPerSample] = (8 * values.itemsize,) * channels
    tags[Tag.SampleFormat] = (3 if values.dtype.kind == "f" else 1,) * channels
    tops = range(0, height, rows)
    tags[Tag.StripOffsets] = tuple(top * row for top in tops)  # Pillow adds the header's length
    tags[Tag.StripByteCounts] = tuple(min(rows, height - top) * row for top in tops)
    tags.save(header := io.BytesIO())
    return [header.getvalue(), values.data.cast("B")]

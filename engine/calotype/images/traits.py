"""The profile, DPI, EXIF, XMP and IPTC of a picture file, less what an edit would make untrue."""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from calotype.images import iptc
from calotype.images.fields import exif_text, is_field, is_settings, readable_tags
from calotype.images.photo import Traits, named_profile

#: Of the first directory, whose other tags describe how the file's own pixels are stored.
_DESCRIPTIVE = {
    *(Tag.DocumentName, Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Software, Tag.DateTime),
    *(Tag.Artist, Tag.HostComputer, Tag.Copyright, Tag.Rating, Tag.RatingPercent),
    *(Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords, Tag.XPSubject),
}
#: A maker's note holds a preview, and offsets into the file that it came from.
_STALE = {Tag.ExifImageWidth, Tag.ExifImageHeight, Tag.MakerNote, IFD.Interop}
_STALE_XMP = (
    rb"tiff:(?:Orientation|ImageWidth|ImageLength|[XY]Resolution)|exif:Pixel[XY]Dimension"
    rb"|x[ma]p:Thumbnails|xmpNote:HasExtendedXMP|hdrgm:Version|Container:Directory"
)
_XMP_TEXTS = rb"dc:description|exif:UserComment"
_UNITS_AN_INCH = {2: 1, 3: 2.54}  # by EXIF's number for the unit
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    OSError,
    ZeroDivisionError,
    struct.error,
)


def traits_of(image: Image.Image, exif: Image.Exif) -> Traits:
    """From what Pillow read of a file."""
    info = image.info
    profile = info.get("icc_profile") or exif.get(Tag.InterColorProfile)
    if not profile and image.mode == "RGB" and _names_adobe_rgb(exif):
        profile = named_profile("adobergb")
    xmp = info.get("xmp") or exif.get(Tag.XMLPacket) or b""
    return Traits(
        profile if isinstance(profile, bytes) else None,
        _dpi(info, exif),
        _lasting_exif(exif),
        _lasting_xmp(xmp) if isinstance(xmp, bytes) else b"",
        iptc.read(image),
    )


def exif_of(traits: Traits) -> Image.Exif:
    """To write, with the DPI."""
    stored, exif = Image.Exif(), Image.Exif()
    stored.load(traits.exif)
    exif.update(_lasting_tags(stored))
    if traits.dpi:
        exif.update({Tag.XResolution: traits.dpi[0], Tag.YResolution: traits.dpi[1]})
        exif[Tag.ResolutionUnit] = 2
    return exif


def _names_adobe_rgb(exif: Image.Exif) -> bool:
    """A camera that is set to it embeds no profile. It marks the file as DCF's option file."""
    with suppress(*_DAMAGE):
        is_srgb = exif.get_ifd(IFD.Exif).get(Tag.ColorSpace) == 1
        return not is_srgb and exif.get_ifd(IFD.Interop).get(Tag.InteropIndex) == "R03"
    return False


def _dpi(info: Mapping[Any, Any], exif: Image.Exif) -> tuple[float, float] | None:
    # Pillow makes up 72 for a JPEG that has EXIF data and no density, and 1 for a TIFF.
    is_stated = info.get("jfif_unit") or not exif
    with suppress(*_DAMAGE):
        if "dpi" in info and (is_stated or (Tag.XResolution not in exif and info["dpi"][0] != 72)):
            pair = info["dpi"]
        else:
            unit = _UNITS_AN_INCH[exif.get(Tag.ResolutionUnit, 2)]
            pair = exif[Tag.XResolution] * unit, exif[Tag.YResolution] * unit
        # PNG counts whole pixels a metre, so 300 comes back as 299.9994.
        x, y = (
            round(each) if abs(each - round(each)) < 0.02 else each for each in map(float, pair)
        )
        return (x, y) if 1 < min(x, y) <= max(x, y) < 2**16 else None
    return None


def _lasting_exif(exif: Image.Exif) -> bytes:
    kept = Image.Exif()
    kept.update(_lasting_tags(exif))
    return kept.tobytes() if kept else b""


def _lasting_tags(exif: Image.Exif) -> dict[int, Any]:
    tags = _writable(readable_tags(exif, _DESCRIPTIVE), None)
    for group in (IFD.Exif, IFD.GPSInfo):
        with suppress(*_DAMAGE):
            if inner := _writable(exif.get_ifd(group), group):
                tags[group] = inner
    return tags


def _writable(tags: Mapping[int, Any], group: int | None) -> dict[int, Any]:
    """Cameras write tags of the wrong type, which Pillow reads and cannot write."""
    kept = {}
    for tag, value in tags.items():
        text = exif_text(value) if isinstance(value, str) or tag == Tag.UserComment else ""
        if tag in _STALE or is_field(text) or is_settings(text):
            continue
        with suppress(AttributeError, *_DAMAGE):
            # Pillow reads text as Latin-1, and would write question marks.
            is_text = isinstance(value, str) and not value.isascii()
            raw = value.encode("latin-1") if is_text else value
            trial = Image.Exif()
            trial.update({group: {tag: raw}} if group else {tag: raw})
            trial.tobytes()
            kept[tag] = raw
    return kept


def _lasting_xmp(xmp: bytes) -> bytes:
    xmp = re.sub(rb"""\s(?:%b)=(?:"[^"]*"|'[^']*')""" % _STALE_XMP, b"", xmp)
    for name in set(re.findall(rb"<(%b|%b)[\s>]" % (_STALE_XMP, _XMP_TEXTS), xmp)):
        before, _, rest = xmp.partition(b"<" + name)
        content, end, after = rest.partition(b"</" + name + b">")
        text = re.sub(r"<[^<>]*>", "", "<" + content.decode(errors="replace"))
        if end and (re.fullmatch(_STALE_XMP, name) or is_settings(text)):
            xmp = before + after
    return xmp

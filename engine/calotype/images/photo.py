"""A picture in its file's own depth and colour space, with what the file says about it."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image, ImageCms

from calotype.images.pixels import Size
from calotype.system.arrays import Bytes

Values = NDArray[Any]  # [height, width, channels] of uint8, uint16 or float32
Edges = tuple[int, int, int, int]  # left, top, right, bottom
_STRIP_PIXELS = 1 << 18
_LANCZOS_REACH = 3


@dataclass(frozen=True)
class Traits:
    """What a file says about its pixels, but for how they were generated."""

    profile: bytes | None = field(default=None, repr=False)  # ICC; None is sRGB
    dpi: tuple[float, float] | None = None
    exif: bytes = field(default=b"", repr=False)
    xmp: bytes = field(default=b"", repr=False)
    iptc: bytes = field(default=b"", repr=False)  # IIM datasets


@dataclass(frozen=True, eq=False)
class Photo:
    """Upright pixels: grey or RGB, and then straight alpha if there is any."""

    values: Values = field(repr=False)
    traits: Traits = Traits()

    @property
    def size(self) -> Size:
        return self.values.shape[1], self.values.shape[0]

    @property
    def has_alpha(self) -> bool:
        return self.values.shape[2] in (2, 4)

    @property
    def is_grey(self) -> bool:
        return bool(self.values.shape[2] < 3)

    @property
    def white(self) -> float:
        return _white(self.values.dtype)

    def with_values(self, values: Values) -> "Photo":
        return replace(self, values=values)

    def srgb(self, box: Edges | None = None) -> Bytes:
        """8-bit RGB or RGBA. It is a view of `values` where those are just that."""
        left, top, right, bottom = box or (0, 0, *self.size)
        part = self.values[top:bottom, left:right] if box else self.values
        return _converted(part, self.traits.profile, None, np.uint8, 3 + self.has_alpha)

    def from_srgb(self, pixels: Values) -> Values:
        """sRGB pixels in this photo's own space, depth and channels."""
        values = self.values
        return _converted(pixels, None, self.traits.profile, values.dtype, values.shape[2])

    def in_srgb(self, dtype: DTypeLike) -> "Photo":
        values = _converted(self.values, self.traits.profile, None, dtype, 3 + self.has_alpha)
        return Photo(values, replace(self.traits, profile=None))

    def in_colour(self) -> "Photo":
        return self.in_srgb(self.values.dtype) if self.is_grey else self

    def in_depth(self, dtype: DTypeLike) -> "Photo":
        if self.values.dtype.kind == "f" and dtype == np.uint8:
            return self.in_srgb(dtype)  # such profiles are linear, which 8 bits show in bands
        return self.with_values(_converted(self.values, None, None, dtype, self.values.shape[2]))

    def image(self) -> Image.Image:
        """An 8-bit RGB or RGBA PIL image, with the traits in its `info` under Pillow's names."""
        photo = self.in_depth(np.uint8).in_colour()
        image, traits = Image.fromarray(photo.values), photo.traits
        info = {"icc_profile": traits.profile, "dpi": traits.dpi}
        info |= {"exif": traits.exif, "xmp": traits.xmp}
        image.info.update((key, value) for key, value in info.items() if value)
        if traits.profile:  # or Pillow's JPEG and WebP would drop it, and the colours go pale
            image.encoderinfo = {"icc_profile": traits.profile}
        return image

    def resized(self, size: Size) -> "Photo":
        """By Lanczos, in its own depth and space."""
        return self._resampled(size, (0, 0, *self.size))

    def fitted(self, size: Size) -> "Photo":
        """Scaled to cover the size and cropped about the centre, never stretched."""
        (width, height), shape = self.size, size[0] / size[1]
        kept = min(shape * height, width), min(width / shape, height)
        left, top = (width - kept[0]) / 2, (height - kept[1]) / 2
        return self._resampled(size, (left, top, left + kept[0], top + kept[1]))

    def _resampled(self, size: Size, box: tuple[float, float, float, float]) -> "Photo":
        if size == self.size:
            return self
        values = np.empty((size[1], size[0], self.values.shape[2]), self.values.dtype)
        if values.dtype == np.uint8:
            image = as_image(self.values).resize(size, Image.Resampling.LANCZOS, box)
            for rows in strips(values):
                values[rows] = as_values(image.crop((0, rows.start, size[0], rows.stop)))
            return self.with_values(values)
        step = (box[3] - box[1]) / size[1]
        reach = _LANCZOS_REACH * max(step, 1) + 1
        for rows in strips(values, _STRIP_PIXELS * 4 / max(step, 1) ** 2):
            top, bottom = box[1] + rows.start * step, min(box[1] + rows.stop * step, box[3])
            first = max(math.floor(top - reach), 0)
            part = _in_depth(self.values[first : math.ceil(bottom + reach)], np.float32)
            inside = (box[0], top - first, box[2], bottom - first)
            values[rows] = _in_depth(_lanczos(part, values[rows].shape, inside), values.dtype)
        return self.with_values(values)


def as_image(values: Bytes) -> Image.Image:
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def as_values(image: Image.Image) -> Values:
    return np.atleast_3d(np.array(image))


def packed_rows(values: Values) -> Values:
    """Contiguous, also in the strides of sides of 1, which numpy ignores and imagecodecs checks."""
    return values.ravel().reshape(values.shape)


def strips(values: Values, pixels: float = _STRIP_PIXELS) -> Iterator[slice]:
    """Runs of rows, each so small that copies of it do not count."""
    height, rows = len(values), max(int(pixels) // max(values.shape[1], 1), 1)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def converts(source: bytes | None, target: bytes | None, channels: int) -> bool:
    """Whether the profiles are whole, and suit pixels of that many channels."""
    try:
        _converted(np.zeros((1, 1, channels), np.uint8), source, target, np.uint8, channels)
    except (imagecodecs.CmsError, ImageCms.PyCMSError):
        return False
    return True


def _converted(
    values: Values, source: bytes | None, target: bytes | None, dtype: DTypeLike, channels: int
) -> Values:
    """From one profile to another, where None is sRGB."""
    given = values.shape[2]
    if (source, values.dtype, given) == (target, dtype, channels):
        return values
    result = np.empty((*values.shape[:2], channels), dtype)
    for rows in strips(values):
        colour = values[rows, :, : 1 if given < 3 else 3]
        into = result[rows, :, : 1 if channels < 3 else 3]
        if source != target:
            into[...] = _transformed(colour, source, target, into)
        else:
            if colour.shape[2] > into.shape[2]:
                luma = np.array([[0.299], [0.587], [0.114]], np.float32)
                colour = _in_depth(colour, np.float32) @ luma
            into[...] = _in_depth(colour, dtype)
        if channels % 2 == 0:
            alpha = _white(dtype) if given % 2 else _in_depth(values[rows, :, -1], dtype)
            result[rows, :, -1] = alpha
    return result


def _transformed(
    colour: Values, source: bytes | None, target: bytes | None, like: Values
) -> Values:
    """By Little CMS, which Pillow offers only for 8 bits."""
    if source is None:
        colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
    is_grey, makes_grey = colour.shape[2] == 1, target is not None and like.shape[2] == 1
    if source and not target and colour.dtype == like.dtype == np.uint8:
        image = _to_srgb(source, "L" if is_grey else "RGB").apply(as_image(colour))
        return as_values(image)[..., : like.shape[2]]
    result = imagecodecs.cms_transform(
        packed_rows(colour[..., 0] if is_grey else colour),
        source or named_profile("srgb"),
        target or named_profile("srgb"),
        colorspace="gray" if is_grey else "rgb",
        outcolorspace="gray" if makes_grey else "rgb",
        outdtype=like.dtype,
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # its tables are off by up to 21 of 255
    )
    return result.reshape(*like.shape[:2], -1)[..., : like.shape[2]]


@lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    srgb, shared = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # by threads
    return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=shared)


@cache
def named_profile(name: str) -> bytes:
    return imagecodecs.cms_profile(name)


def _white(dtype: DTypeLike) -> float:
    return 1.0 if np.dtype(dtype).kind == "f" else 256 ** np.dtype(dtype).itemsize - 1


def _in_depth(values: Values, dtype: DTypeLike) -> Values:
    if values.dtype == dtype:
        return values
    white = _white(dtype)
    scaled = values * np.float32(white / _white(values.dtype))
    return (scaled if white == 1 else np.rint(scaled.clip(0, white))).astype(dtype, copy=False)


def _lanczos(
    part: Values, shape: tuple[int, ...], box: tuple[float, float, float, float]
) -> Values:
    """Of floats. Colours are weighted by their alpha, so that hidden ones cannot bleed in."""

    def plane(values: Values) -> Values:
        image = Image.fromarray(values).resize((shape[1], shape[0]), Image.Resampling.LANCZOS, box)
        return np.asarray(image)

    planes = list(np.moveaxis(part, 2, 0))
    if len(planes) % 2:
        return np.dstack(list(map(plane, planes)))
    alpha = plane(planes[-1])
    colours = [plane(each * planes[-1]) / np.maximum(alpha, 1e-6) for each in planes[:-1]]
    return np.dstack([*colours, alpha.clip(0, 1)])


def blank(size: Size) -> Photo:
    return Photo(np.zeros((size[1], size[0], 3), np.uint8))

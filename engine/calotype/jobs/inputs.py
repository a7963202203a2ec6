"""The pictures that a job is given, as planning sees them. Their pixels are read when it runs."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from calotype.errors import InputError
from calotype.images import Photo, fit, load_image, load_photo
from calotype.images.appearance import Appearance, examine
from calotype.images.blend import Box, bounds
from calotype.images.headers import opened
from calotype.images.masks import check_shape, read_mask
from calotype.images.pixels import Size, same_shape, size_of, spell, to_floats
from calotype.provenance import read_settings
from calotype.request.picture_data import PictureData, PictureFile, located
from calotype.system.arrays import Bytes, Floats
from calotype.system.files import Stamp, stamp_of

_KEPT_FACTS = 32
_KEPT_MASKS = 2
_GLANCE = (64, 64)


@dataclass(frozen=True)
class InputPicture:
    file: PictureFile
    size: Size
    transparent: bool
    bytes_a_pixel: int  # of `photo`
    is_plain: bool  # 8 bits, and no colour profile
    content: Appearance
    sample: Photo  # one pixel, with the file's depth, channels and traits
    remarks: tuple[str, ...]  # of reading it: what was left out or converted

    def pixels(self, size: Size, *, keep_alpha: bool = False) -> Bytes:
        """In sRGB, scaled to cover that size, and cropped to it."""
        pixels = load_image(self.file, keep_alpha=keep_alpha, needed=size).pixels
        return pixels if size_of(pixels) == size else fit(pixels, size)

    def photo(self, size: Size | None = None) -> Photo:
        """With the file's own values. Plain greys can take colour, as that changes none of them."""
        photo = load_photo(self.file)
        photo = photo.fitted(size or photo.size)
        return photo.in_colour() if self.is_plain else photo

    def like_it(self, redrawn: Photo) -> Photo:
        """sRGB pixels in its depth and colour space, with its metadata. They stay in colour."""
        like = self.sample.in_colour()
        shape = (1, 1, redrawn.values.shape[2])
        like = like.with_values(np.zeros(shape, like.values.dtype))
        return like.with_values(like.from_srgb(redrawn.values))

    @property
    def repeats(self) -> bool:
        """Whether it is a seamless texture, by its pixels or by its record."""
        with suppress(InputError):
            settings = read_settings(self.file) if isinstance(self.file, Path) else None
            if settings and (settings.request or settings.options).get("seamless"):
                return True
        return self.content.repeats

    def notices(self, size: Size, *, keep_alpha: bool = False) -> list[str]:
        name, found = self.file.name, list(self.remarks)
        if self.transparent and not keep_alpha:
            found.append(f"The transparent parts of {name} are laid on white.")
        if not same_shape(self.size, size):
            found.append(f"{name} ({spell(self.size)}) is cropped to fit {spell(size)}.")
        return found


@dataclass(frozen=True, eq=False)
class Mask:
    file: PictureFile
    size: Size
    marked: Box | None  # None if it is all black
    amounts: Bytes  # within `marked`

    def weights(self, size: Size, box: Box) -> Floats:
        """What lies in the box, when the mask is scaled to cover that size."""
        weights = np.zeros(box.size[::-1], np.float32)
        if self.marked is None:
            return weights
        reach = self.marked if size == self.size else self._reach(size)
        if (part := reach.within(box)) is None:
            return weights
        target = weights[part.moved(-box.left, -box.top).slices]
        if size == self.size:
            np.divide(self._window(part), np.float32(255), out=target)
            return weights
        for strip in part.strips():
            rows = slice(strip.top - part.top, strip.bottom - part.top)
            target[rows] = self._scaled(size, strip)
        return weights

    def marked_at(self, size: Size) -> Box | None:
        """What holds all the weights at that size."""
        if size == self.size or self.marked is None:
            return self.marked
        reach = self._reach(size)
        found = bounds(self.weights(size, reach))
        return found and found.moved(reach.left, reach.top)

    def _window(self, box: Box) -> Bytes:
        assert self.marked
        if box == self.marked:
            return self.amounts
        window = np.zeros(box.size[::-1], np.uint8)
        if part := self.marked.within(box):
            own = self.amounts[part.moved(-self.marked.left, -self.marked.top).slices]
            window[part.moved(-box.left, -box.top).slices] = own
        return window

    def _placing(self, size: Size) -> tuple[float, Floats]:
        """How many of the mask's pixels make one at that size, and where that picture begins."""
        scale = min(self.size[0] / size[0], self.size[1] / size[1])
        return scale, np.tile((np.array(self.size) - np.array(size) * scale) / 2, 2)

    def _reach(self, size: Size) -> Box:
        scale, origin = self._placing(size)
        box = Box(*((np.array(self.marked) - origin) / scale).round().astype(int).tolist())
        box = box.padded(math.ceil(1 / scale) + 2, size)
        return box if min(box.size) > 0 else Box(0, 0, 1, 1)  # all of it is cropped away

    def _scaled(self, size: Size, part: Box) -> Floats:
        """Bilinear, since the ringing of Lanczos would touch pixels outside the mask."""
        scale, origin = self._placing(size)
        edges = np.clip(np.array(part) * scale + origin, 0, self.size * 2)
        window = Box(*edges.astype(int).tolist()).padded(math.ceil(scale) + 2, self.size)
        left, top, right, bottom = (edges - window[:2] * 2).tolist()
        image = Image.fromarray(to_floats(self._window(window)))
        scaled = image.resize(part.size, Image.Resampling.BILINEAR, (left, top, right, bottom))
        return np.asarray(scaled)


_of_data = WeakKeyDictionary[PictureData, InputPicture]()


def open_source(picture: str | PictureFile) -> InputPicture:
    file = located(picture)
    if isinstance(file, Path):
        return _remembered_source(file, stamp_of(file))
    if (known := _of_data.get(file)) is None:  # kept without its data, which may then go
        known = _of_data[file] = replace(_read_source(file), file=Path())
    return replace(known, file=file)


def open_mask(given: str | PictureFile, picture: InputPicture) -> Mask:
    files = located(given), picture.file
    mask = _remembered_mask(*files, *(stamp_of(f) if isinstance(f, Path) else None for f in files))
    check_shape(mask.file, mask.size, picture.file, picture.size)
    return mask


def _read_source(file: PictureFile) -> InputPicture:
    picture = load_image(file, keep_alpha=True, needed=_GLANCE)
    with opened(file) as image:
        is_deep = picture.bytes_a_pixel > 4 or image.mode.startswith(("I", "F"))
        is_plain = bool(picture.converted) or not (is_deep or image.info.get("icc_profile"))
    return InputPicture(
        file,
        picture.size,
        picture.transparent,
        max(picture.bytes_a_pixel, 3) if is_plain else picture.bytes_a_pixel,
        is_plain,
        examine(picture.pixels),
        picture.sample,
        tuple(picture.notices),
    )


@lru_cache(_KEPT_FACTS)
def _remembered_source(path: Path, _version: Stamp | None) -> InputPicture:
    return _read_source(path)


@lru_cache(_KEPT_MASKS)
def _remembered_mask(file: PictureFile, picture: PictureFile, *_versions: Stamp | None) -> Mask:
    reading = read_mask(file, picture)
    marked = bounds(reading.amounts)
    amounts = reading.amounts[(marked or Box(0, 0, 0, 0)).slices].copy()
    return Mask(file, size_of(reading.amounts), marked, amounts)

"""The pictures that a job is given, as planning sees them. Their pixels are read when it runs."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from calotype.arrays import Bytes, Floats
from calotype.errors import InputError
from calotype.images import fit, fit_mask, load_image, load_mask
from calotype.images.blending import Box, bounds
from calotype.images.pixels import Size, size_of
from calotype.jobs.sizes import same_shape, spell
from calotype.picture_data import PictureFile, located
from calotype.storage import Stamp, stamp

_KEPT_FACTS = 32
_GLANCE = (64, 64)


@dataclass(frozen=True)
class Source:
    file: PictureFile
    size: Size
    transparent: bool

    def pixels(self, size: Size, *, keep_alpha: bool = False) -> Bytes:
        """Scaled to cover that size, and cropped to it."""
        pixels = load_image(self.file, keep_alpha=keep_alpha, needed=size).pixels
        return pixels if size_of(pixels) == size else fit(pixels, size)

    def notices(self, size: Size, *, keep_alpha: bool = False) -> list[str]:
        found = []
        if self.transparent and not keep_alpha:
            found.append(f"The transparent parts of {self.file.name} are laid on white.")
        if not same_shape(self.size, size):
            found.append(f"{self.file.name} ({spell(self.size)}) is cropped to fit {spell(size)}.")
        return found


@dataclass(frozen=True)
class Mask:
    file: PictureFile
    size: Size
    marked: Box | None  # None if it is all black

    def weights(self, size: Size) -> Floats:
        return fit_mask(load_mask(self.file), size)

    def marked_at(self, size: Size) -> Box:
        """What holds all of `weights(size)`."""
        if size == self.size and self.marked:
            return self.marked
        return bounds(self.weights(size)) or Box(0, 0, *size)


def open_source(picture: str | PictureFile) -> Source:
    file = located(picture)
    return _remembered_source(file, stamp(file)) if isinstance(file, Path) else _read_source(file)


def open_mask(given: str | PictureFile, picture: Source) -> Mask:
    file = located(given)
    mask = _remembered_mask(file, stamp(file)) if isinstance(file, Path) else _read_mask(file)
    if not same_shape(mask.size, picture.size):
        raise InputError(
            f"The mask {file} is {spell(mask.size)}, but {picture.file.name} is "
            f"{spell(picture.size)}. Give a mask of the same shape."
        )
    return mask


def blank(size: Size) -> Bytes:
    return np.zeros((size[1], size[0], 3), np.uint8)


def _read_source(file: PictureFile) -> Source:
    picture = load_image(file, needed=_GLANCE)
    return Source(file, picture.size, picture.transparent)


def _read_mask(file: PictureFile) -> Mask:
    weights = load_mask(file)
    return Mask(file, size_of(weights), bounds(weights))


@lru_cache(_KEPT_FACTS)
def _remembered_source(path: Path, _version: Stamp | None) -> Source:
    return _read_source(path)


@lru_cache(_KEPT_FACTS)
def _remembered_mask(path: Path, _version: Stamp | None) -> Mask:
    return _read_mask(path)

"""The pictures that a job starts from: the start picture, its mask, and references."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from calotype.arrays import Bytes, Floats, Shape
from calotype.errors import InputError
from calotype.images import fit, fit_mask, load_image, load_mask
from calotype.jobs.sizes import Size, same_shape, spell
from calotype.storage import Stamp, stamp

_REFERENCE_AREA = 1024 * 1024


@dataclass(frozen=True)
class Source:
    """A picture file as planning sees it. Its pixels are read again when the job runs."""

    path: Path
    size: Size
    transparent: bool

    def pixels(self, size: Size) -> Bytes:
        return fit(load_image(self.path).pixels, size)

    def notices(self, size: Size) -> list[str]:
        found = []
        if self.transparent:
            found.append(f"The transparent parts of {self.path.name} are laid on white.")
        if not same_shape(self.size, size):
            found.append(f"{self.path.name} ({spell(self.size)}) is cropped to fit {spell(size)}.")
        return found


@dataclass(frozen=True)
class Reference:
    """A picture to edit, as FLUX.2 was shown them: at most a megapixel, its edges trimmed."""

    source: Source
    multiple: int

    @property
    def size(self) -> Size:
        width, height = (side - side % self.multiple for side in self._scaled)
        return width, height

    @property
    def _scaled(self) -> Size:
        scale = min(1, math.sqrt(_REFERENCE_AREA / math.prod(self.source.size)))
        width, height = (max(int(side * scale), self.multiple) for side in self.source.size)
        return width, height

    def pixels(self) -> Bytes:
        width, height = self.size
        left, top = (side % self.multiple // 2 for side in self._scaled)
        scaled = resized(load_image(self.source.path).pixels, self._scaled)
        return scaled[top : top + height, left : left + width]


def open_source(path: Path) -> Source:
    return _source(path, stamp(path))


def check_mask(path: Path, picture: Source) -> list[str]:
    """Notices about a usable mask; InputError for another."""
    size, is_empty = _mask_facts(path, stamp(path))
    if not same_shape(size, picture.size):
        raise InputError(
            f"The mask {path} is {spell(size)}, but {picture.path.name} is {spell(picture.size)}. "
            "Give a mask of the same shape."
        )
    return [f"{path.name} is all black, so nothing is repainted."] if is_empty else []


@dataclass(frozen=True, eq=False)
class Canvas:
    """A picture to repaint, at the size that the result will have."""

    pixels: Bytes
    mask: Floats  # [height, width]; 1 is repainted

    @classmethod
    def load(cls, picture: Source, mask: Path, size: Size) -> "Canvas":
        return cls(picture.pixels(size), fit_mask(load_mask(mask), size))

    @classmethod
    def blank(cls, size: Size) -> "Canvas":
        """Nothing to keep."""
        return cls(np.zeros((*size[::-1], 3), np.uint8), np.ones(size[::-1], np.float32))

    def touched(self, latent: Shape) -> Floats:
        """[1, height, width]: 1 in each latent cell that holds any of the mask."""
        cells = Image.fromarray(self.mask).resize((latent[2], latent[1]), Image.Resampling.BOX)
        return (np.asarray(cells) > 0).astype(np.float32)[None]

    def with_hole(self, size: Size) -> Floats:
        """The picture with a grey hole, as inpainting models were shown it."""
        hole = np.asarray(Image.fromarray(self.mask).resize(size, Image.Resampling.BILINEAR)) >= 0.5
        return np.where(hole[..., None], np.float32(0.5), to_floats(resized(self.pixels, size)))

    def composite(self, painted: Bytes) -> Bytes:
        """Where the mask is 0, the result is the original pixel exactly."""
        original = Image.fromarray(self.pixels)
        weights = Image.fromarray(to_bytes(self.mask))
        over = Image.fromarray(resized(painted, original.size))
        return np.array(Image.composite(over, original, weights))


def resized(pixels: Bytes, size: Size) -> Bytes:
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def to_floats(pixels: Bytes) -> Floats:
    return pixels.astype(np.float32) / np.float32(255)


def to_bytes(pixels: Floats) -> Bytes:
    return np.ascontiguousarray(np.rint(np.clip(pixels, 0, 1) * 255), np.uint8)


@lru_cache(maxsize=64)
def _source(path: Path, _version: Stamp | None) -> Source:
    picture = load_image(path)
    return Source(path, picture.size, picture.transparent)


@lru_cache(maxsize=64)
def _mask_facts(path: Path, _version: Stamp | None) -> tuple[Size, bool]:
    mask = load_mask(path)
    return (mask.shape[1], mask.shape[0]), not mask.any()

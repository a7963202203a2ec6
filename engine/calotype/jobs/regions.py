"""A request's regions: which share of each place in the picture follows which prompt."""

import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image

from calotype.errors import InputError
from calotype.images import load_image
from calotype.images.blend import Box, covering
from calotype.images.masks import read_mask
from calotype.images.pixels import Size, same_shape, scaled, spell
from calotype.jobs.inputs import InputPicture, open_source
from calotype.request import Region, Request
from calotype.request.request import MAX_REGIONS
from calotype.system.arrays import Floats
from calotype.system.files import stamp_of

_LONGEST_SIDE = 1024  # of a mask as it is kept; a model sees one value for 8 pixels or more
_WHOLE = 0.99


class RegionMasks:
    """A later region lies over an earlier one, and the plain prompt has what is left."""

    def __init__(self, request: Request) -> None:
        self._regions = request.regions
        self._masks = [_read(region, request) for region in request.regions]
        alike = all(mask.size == self.shape for mask in self._masks)
        self._leave_a_rest = not alike or bool(
            np.sum(list(map(np.asarray, self._masks)), axis=0).min() < _WHOLE
        )

    @property
    def shape(self) -> Size:
        return self._masks[0].size

    def prompts(self, plain: str, own: Sequence[str]) -> tuple[str, ...]:
        """In the order of `shares`. The plain prompt describes the whole, so each region has it."""
        whole = (text if plain.strip() in ("", text) else f"{text}, {plain}" for text in own)
        return (*[plain] * self._leave_a_rest, *whole)

    def notices(self, size: Size) -> list[str]:
        found = [
            f"The region {_name(region)} is cropped to fit {spell(size)}."
            for region, mask in zip(self._regions, self._masks, strict=True)
            if not same_shape(mask.size, size)
        ]
        shares = self.shares(Box(0, 0, *size), size, _glance(size))[self._leave_a_rest :]
        return found + [
            f"The region {_name(region)} is hidden by later ones or cropped away."
            for region, share in zip(self._regions, shares, strict=True)
            if not share.any()
        ]

    def shares(self, box: Box, frame: Size, size: Size) -> Floats:
        """[prompts, height, width] for what lies in the box, at that size. They add up to 1."""
        left, shares = np.ones(size[::-1], np.float32), []
        for mask in reversed(self._masks):
            part = mask.resize(size, Image.Resampling.BILINEAR, covering(mask.size, box, frame))
            shares.append(np.minimum(np.asarray(part), left))
            left = left - shares[-1]
        stacked = np.stack([*[left] * self._leave_a_rest, *reversed(shares)])
        return np.asarray(stacked / stacked.sum(axis=0))


def _read(region: Region, request: Request) -> Image.Image:
    mask, start = open_source(region.mask), request.image and open_source(request.image)
    beside = start if start and same_shape(mask.size, start.size) else None
    if (small := _reduced(mask, beside)) is None:
        raise InputError(f"The region {_name(region)} is all black. Paint its area white.")
    values = np.asarray(small, np.float32) / 255
    if beside and request.extend:  # its edges reach on into the new margins
        scale = small.width / beside.size[0]
        left, top, right, bottom = (round(side * scale) for side in request.extend)
        values = np.pad(values, ((top, bottom), (left, right)), "edge")
    return Image.fromarray(values)


def _versions(*pictures: InputPicture | None) -> Hashable:
    """They change with the pictures, and keep no data alive."""
    files = (each.file for each in pictures if each)
    return tuple((f, stamp_of(f)) if isinstance(f, Path) else weakref.ref(f) for f in files)


@cached(LRUCache(2 * MAX_REGIONS), _versions, threading.Lock())
def _reduced(mask: InputPicture, beside: InputPicture | None) -> Image.Image | None:
    """None if it is all black. It is kept, since every forecast sets the job up again."""
    if mask.transparent and not beside:  # with no picture, nothing can have been erased from one
        amounts = load_image(mask.file, keep_alpha=True).pixels[..., 3]
    else:
        amounts = read_mask(mask.file, (beside or mask).file).amounts
    if not amounts.any():
        return None
    return Image.fromarray(amounts).resize(_glance(mask.size), Image.Resampling.BOX)


def _glance(size: Size) -> Size:
    return scaled(size, min(_LONGEST_SIDE / max(size), 1))


def _name(region: Region) -> str:
    return f"{region.prompt!r:.60}"

"""Redraws a picture of any size, one tile of the model's own size at a time."""

import math
from itertools import product

import numpy as np

from calotype.images import Photo
from calotype.images.blending import Box, smooth_step, tint_matched
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import repaint_box
from calotype.jobs.operations.setup import Setup
from calotype.jobs.running import Events, Running
from calotype.jobs.sizes import rounded
from calotype.runtime import Stage
from calotype.system.arrays import Floats

# A tile's inner edge has two bands of this share of its side: one that is only looked at, and one
# that fades in. Tiles overlap by four bands, so each fades out where its neighbour is at full.
_BAND = 1 / 32


class RedrawTiles(Operation):
    """Each tile sees those that were redrawn before it, and keeps the tint of the picture.

    A picture that `repeats` keeps its outermost pixels, where it meets itself.
    """

    def __init__(self, setup: Setup, size: Size, strength: float, *, repeats: bool) -> None:
        self._repeats = repeats
        native = setup.model.defaults.size
        self._size, self._band = size, max(round(native * _BAND), 2)
        lefts, width = _spans(size[0], native, 4 * self._band, setup.model.size_multiple)
        tops, height = _spans(size[1], native, 4 * self._band, setup.model.size_multiple)
        self.boxes = [Box(x, y, x + width, y + height) for y, x in product(tops, lefts)]
        tile = rounded((width, height), 1, setup.model.size_multiple)
        self._paint = Paint(setup, tile, strength, "redraw-")

    @property
    def work(self) -> float:
        return len(self.boxes) * self._paint.work

    def stages(self) -> list[Stage]:
        return self._paint.stages()

    def run(self, job: Running, photo: Photo) -> Events[Photo]:
        for number, box in enumerate(self.boxes):
            across = self._fade(box.left, box.right, self._size[0])
            weights = np.outer(self._fade(box.top, box.bottom, self._size[1]), across)
            yield from repaint_box(
                job, self._paint, photo, box, weights, match=tint_matched, part=number
            )
        return photo

    def _fade(self, start: int, end: int, side: int) -> Floats:
        bands = (np.arange(end - start) + 0.5) / self._band
        rise = smooth_step((bands - 1).astype(np.float32))
        weights = rise if start > 0 or self._repeats else np.ones_like(rise)
        return weights * rise[::-1] if end < side or self._repeats else weights


def _spans(side: int, longest: int, overlap: int, multiple: int) -> tuple[list[int], int]:
    """Where equal tiles begin, and their length: the fewest and shortest that cover the side."""
    if side <= longest:
        return [0], side
    count = math.ceil((side - overlap) / (longest - overlap))
    length = min(math.ceil(((side - overlap) / count + overlap) / multiple) * multiple, side)
    return [round(index * (side - length) / (count - 1)) for index in range(count)], length

"""Repaints a part of a picture: crop, paint, match the colours, blend."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from calotype.images import Photo
from calotype.images.blending import Box, averaged, blend, part_of, rim_matched, without_alpha
from calotype.images.pixels import Size, on_white, resized, size_of, to_bytes
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.paint import Paint, Patch
from calotype.jobs.running import Events, Running
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats

#: (painted, original, weights) -> painted, in colours that suit the original.
Matching = Callable[[Bytes, Bytes, Floats], Bytes]

_LARGE_PART = 1 << 20  # pixels; a larger one is matched at the size that it is painted at
_RAM_A_WEIGHT = 5  # a float, and at most a byte of the mask


def repaint_box(
    job: Running,
    paint: Paint,
    photo: Photo,
    box: Box,
    weights: Floats,
    *,
    match: Matching | None,
    part: int = 0,
    is_new: bool = False,
) -> Events[None]:
    """Changes the photo in place. `weights` cover the box.

    What `is_new` replaces the photo's values, and is opaque. Otherwise it adds detail to them.
    """
    crop = seen = part_of(photo, box)
    mask = weights
    if math.prod(box.size) > max(_LARGE_PART, math.prod(paint.size)):
        seen, mask = _reduced(crop, paint.size), averaged(weights, paint.size)
    amounts = np.empty(weights.shape, np.uint8)
    for strip in Box(0, 0, *box.size).strips():
        amounts[strip.slices] = to_bytes(weights[strip.slices])
    del weights  # four times as large, and the model is about to need its own memory
    original = np.ascontiguousarray(without_alpha(seen.srgb()))
    painted = yield from paint.repaint(job, Patch(original, mask, box, photo.size), part)
    with job.timed():
        painted = resized(on_white(painted), seen.size)
        if match:
            painted = match(painted, original, mask)
        for strip in Box(0, 0, *box.size).strips():
            if amounts[strip.slices].any():
                new = _strip_of(painted, strip, box.size[1])
                into = part_of(crop, strip)
                blend(into, new, amounts[strip.slices], as_detail=not is_new, covers=is_new)


def _reduced(photo: Photo, size: Size) -> Photo:
    """Narrowed strip by strip first, so that it is never copied whole."""
    strips = (part_of(photo, strip) for strip in Box(0, 0, *photo.size).strips())
    narrow = [each.resized((size[0], each.size[1])).values for each in strips]
    return photo.with_values(np.concatenate(narrow)).resized(size)


def _strip_of(painted: Bytes, strip: Box, height: int) -> Bytes:
    """Those rows of it, were it enlarged to the strip's width and that height."""
    if size_of(painted) == (strip.size[0], height):
        return painted[strip.slices]
    top, bottom = (edge * len(painted) / height for edge in (strip.top, strip.bottom))
    first = max(int(top) - 4, 0)  # Lanczos reaches three rows
    rows = Image.fromarray(painted[first : math.ceil(bottom) + 4])
    within = (0, top - first, rows.width, bottom - first)
    return np.asarray(rows.resize(strip.size, Image.Resampling.LANCZOS, within))


class RepaintMask(Operation):
    """`weights` gives the mask within the box, and is called only when the job runs."""

    def __init__(
        self, paint: Paint, box: Box, weights: Callable[[], Floats], *, match_colours: bool
    ) -> None:
        self._paint, self._box, self._weights = paint, box, weights
        self._match = rim_matched if match_colours else None

    @property
    def work(self) -> float:
        return self._paint.work

    def ram(self, bytes_a_pixel: int) -> int:
        return math.prod(self._box.size) * _RAM_A_WEIGHT

    def stages(self) -> list[Stage]:
        return self._paint.stages()

    def run(self, job: Running, photo: Photo) -> Events[Photo]:
        yield from repaint_box(
            job, self._paint, photo, self._box, self._weights(), match=self._match, is_new=True
        )
        if photo.has_alpha and photo.values[..., -1].min() >= photo.white:
            return photo.with_values(photo.values[..., :-1].copy())
        return photo

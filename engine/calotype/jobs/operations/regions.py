"""Repaints a part of a picture: crop, paint, match the colours, blend."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from calotype.arrays import Bytes, Floats
from calotype.images.blending import Box, blended, rim_matched, without_alpha
from calotype.images.pixels import has_alpha, on_white, resized, size_of, to_bytes
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.paint import Paint, Patch
from calotype.jobs.running import Events, Running
from calotype.runtime import Stage

#: (painted, original, weights) -> painted, in colours that suit the original.
Matching = Callable[[Bytes, Bytes, Floats], Bytes]


def repaint_box(
    job: Running,
    paint: Paint,
    picture: Bytes,
    box: Box,
    weights: Floats,
    *,
    match: Matching | None,
    part: int = 0,
) -> Events[None]:
    """Changes the picture's colours in place, and leaves its alpha. `weights` cover the box."""
    crop = picture[box.slices]
    original = np.ascontiguousarray(without_alpha(crop))
    painted = yield from paint.repaint(job, Patch(original, weights, box, size_of(picture)), part)
    with job.timed():
        painted = resized(on_white(painted), box.size)
        if match:
            painted = match(painted, original, weights)
        crop[..., :3] = blended(crop[..., :3], painted, weights)


class RepaintMask(Operation):
    """`weights` gives the mask within the box, and is called only when the job runs."""

    def __init__(
        self, paint: Paint, box: Box, weights: Callable[[], Floats], *, match_colours: bool
    ) -> None:
        self._paint, self._box, self._match_colours = paint, box, match_colours
        self._read_weights = weights

    @property
    def work(self) -> float:
        return self._paint.work

    def stages(self) -> list[Stage]:
        return self._paint.stages()

    @cached_property
    def _weights(self) -> Floats:
        return self._read_weights()

    def run(self, job: Running, pixels: Bytes) -> Events[Bytes]:
        picture, weights = pixels.copy(), self._weights
        match = rim_matched if self._match_colours else None
        yield from repaint_box(job, self._paint, picture, self._box, weights, match=match)
        if has_alpha(picture):  # what was painted must show
            alpha = picture[self._box.slices][..., 3]
            np.maximum(alpha, to_bytes(weights), out=alpha)
        return picture

"""Enlarging a picture, and redrawing it in tiles of the model's own size."""

import itertools
import math
from collections.abc import Generator

import numpy as np

from calotype.images import Photo
from calotype.images.blend import Box, blend, opaque, part_of, smooth_step, tint_matched
from calotype.images.pixels import Size, spell
from calotype.jobs.context import Events, JobContext, Operation
from calotype.jobs.inpaint import Repaint, repaint_box
from calotype.jobs.inputs import InputPicture
from calotype.jobs.sample import SamplingPass
from calotype.jobs.setup import Setup
from calotype.models.sizes import rounded
from calotype.models.tools.upscalers import Upscaler, UpscaleStage
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats

_WORK_A_PIXEL = 0.1  # of its output, beside a denoising step's: RRDB's sums against SDXL's
_LANCZOS_REACH = 3

# A tile's inner edge has two bands of this share of its side: one that is only looked at, and one
# that fades in. Tiles overlap by four bands, so each fades out where its neighbour is at full.
_BAND = 1 / 32


class Resize(Operation):
    """With Lanczos. A picture that `repeats` still does afterwards."""

    def __init__(self, size: Size, *, repeats: bool) -> None:
        self._size, self._repeats = size, repeats

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from ()
        return _resized(photo, self._size, self._repeats)


class KeepOutline(Operation):
    """Gives a redrawn cut-out its transparency again, which the model has no channel for."""

    def __init__(self, source: InputPicture, first: Size, size: Size) -> None:
        self._source, self._first, self._size = source, first, size

    def start(self) -> Photo:
        """Its colours are spread over the ground, since white there would leave a halo."""
        first, size = self._first, self._size
        given = self._source.pixels(first, keep_alpha=True)
        framed = size[0], max(round(size[0] * first[1] / first[0]), 1)  # cropped as `first` is
        large = given if framed == first else self._source.pixels(framed, keep_alpha=True)
        self._alpha = Photo(large[..., 3:]).resized(size).values
        return opaque(Photo(given))

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from ()
        return photo.with_values(np.dstack([photo.values, self._alpha]))


class KeepTraits(Operation):
    """Gives a redrawn picture the depth, the profile and the metadata of its start picture."""

    def __init__(self, source: InputPicture) -> None:
        self._source = source

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from ()
        return self._source.like_it(photo)


class Enlarge(Operation):
    """The upscaler runs once, or as often as fits in the scale. Lanczos does the rest."""

    def __init__(
        self, upscaler: Upscaler | None, source: Size, size: Size, *, repeats: bool = False
    ) -> None:
        self._upscaler, self._source, self._size, self._repeats = upscaler, source, size, repeats
        self._inputs: list[Size] = []  # of each round
        self._rounds: list[UpscaleStage] = []
        self._margin, self._reached = 0, (0, 0)
        if upscaler is None:
            return
        self.files = {"upscaler": [upscaler.path]}
        self._margin = upscaler.overlap * upscaler.fold if repeats else 0
        scale, reached = upscaler.scale, source
        while not self._inputs or (scale > 1 and reached[0] * scale <= size[0]):
            self._inputs.append((reached[0] + 2 * self._margin, reached[1] + 2 * self._margin))
            reached = reached[0] * scale, reached[1] * scale
        self._reached = reached
        if reached[0] < size[0]:
            rest = f"Lanczos takes it on to {spell(size)}."
            self.notices = [
                f"{upscaler.path.name} enlarges the picture to {spell(reached)}. {rest}"
            ]

    def ram(self, bytes_a_pixel: int) -> int:
        source, reached, size = map(math.prod, (self._source, self._reached, self._size))
        return (source + size) * bytes_a_pixel + 3 * reached

    @property
    def work(self) -> float:
        return sum(map(self._work, self._inputs))

    def fit(self, memory: int) -> None:
        if self._upscaler:
            self._rounds = [self._upscaler.stage(*size, memory) for size in self._inputs]

    def stages(self) -> list[Stage]:
        graphs = tuple(graph for each in self._rounds for graph in each.graphs)
        return [Stage("upscale", graphs)] if graphs else []

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from job.load(*self.stages()) if self._rounds else job.begin("upscale")
        with job.timed():
            colours = opaque(photo)
        if self._rounds:
            sharp = yield from self._by_network(job, colours.srgb())
        with job.timed():
            if not self._rounds:
                enlarged = _resized(colours, self._size, self._repeats)
            else:
                enlarged = self._with_detail(colours, sharp)
            if photo.has_alpha:
                alpha = _resized(Photo(photo.values[..., -1:]), self._size, self._repeats)
                enlarged = photo.with_values(np.dstack([enlarged.values, alpha.values]))
        yield job.memory()
        return enlarged

    def _by_network(self, job: JobContext, pixels: Bytes) -> Events[Bytes]:
        assert self._upscaler
        margin, cut = self._margin, self._margin * self._upscaler.scale
        for size, each in zip(self._inputs, self._rounds, strict=True):
            if margin:
                pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "wrap")
            pixels = yield from self._by_tiles(job, each, pixels, self._work(size))
            pixels = pixels[cut : len(pixels) - cut, cut : pixels.shape[1] - cut]
        with job.timed():
            return _resized(Photo(pixels), self._size, self._repeats).srgb()

    def _with_detail(self, photo: Photo, sharp: Bytes) -> Photo:
        """A network knows only 8-bit sRGB, so other pictures get just the detail that it adds."""
        if photo.values.dtype == np.uint8 and not photo.is_grey and not photo.traits.profile:
            return photo.with_values(np.ascontiguousarray(sharp))
        enlarged = _resized(photo, self._size, self._repeats)
        for strip in Box(0, 0, *self._size).strips():
            whole = np.full(strip.size[::-1], 255, np.uint8)
            into = part_of(enlarged, strip)
            blend(into, sharp[strip.slices], whole, as_detail=True, covers=False)
        return enlarged

    def _by_tiles(
        self, job: JobContext, stage: UpscaleStage, pixels: Bytes, work: float
    ) -> Events[Bytes]:
        tiles: Generator[None, None, Bytes] = stage.apply(job.run, pixels)
        for tile in itertools.count(1):
            with job.timed():
                try:
                    next(tiles)
                except StopIteration as finished:
                    enlarged: Bytes = finished.value
                    break
            yield job.step(tile, stage.tile_count, work / stage.tile_count)
        return enlarged

    def _work(self, size: Size) -> float:
        scale = self._upscaler.scale if self._upscaler else 0
        return math.prod(size) * scale**2 * _WORK_A_PIXEL


def _resized(photo: Photo, size: Size, repeats: bool) -> Photo:
    if not repeats or size == photo.size:
        return photo.resized(size)
    for axis, new in ((1, size[0]), (0, size[1])):
        old = photo.values.shape[axis]
        unit = old // math.gcd(old, new)  # the fewest pixels that become a whole number of them
        margin = unit * math.ceil(_LANCZOS_REACH * max(old / new, 1) / unit)
        cut = margin * new // old
        wider = photo.values.take(range(-margin, old + margin), axis, mode="wrap")
        height, width = (new + 2 * cut if each == axis else wider.shape[each] for each in (0, 1))
        scaled = photo.with_values(wider).resized((width, height))
        photo = photo.with_values(scaled.values.take(range(cut, cut + new), axis))
    return photo


class RedrawTiles(Repaint):
    """Each tile sees those that were redrawn before it, and keeps the tint of the picture.

    A picture that `repeats` keeps its outermost pixels, where it meets itself.
    """

    def __init__(self, setup: Setup, size: Size, strength: float, *, repeats: bool) -> None:
        self._repeats = repeats
        native = setup.model.defaults.size
        self._size, self._band = size, max(round(native * _BAND), 2)
        lefts, width = _spans(size[0], native, 4 * self._band, setup.model.size_multiple)
        tops, height = _spans(size[1], native, 4 * self._band, setup.model.size_multiple)
        self.boxes = [Box(x, y, x + width, y + height) for y, x in itertools.product(tops, lefts)]
        tile = rounded((width, height), 1, setup.model.size_multiple)
        self._paint = SamplingPass(setup, tile, strength, "redraw-")

    @property
    def work(self) -> float:
        return len(self.boxes) * self._paint.work

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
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

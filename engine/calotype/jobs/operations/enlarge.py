"""Brings a picture to another size, with an upscaler or with Lanczos."""

import itertools
import math
from collections.abc import Generator

import numpy as np

from calotype.arrays import Bytes
from calotype.errors import InputError, OptionName
from calotype.images.blending import without_alpha
from calotype.images.pixels import Size, has_alpha, resized
from calotype.jobs.operations.base import Operation
from calotype.jobs.running import Events, Running
from calotype.jobs.sizes import spell
from calotype.models.tools.upscalers import Upscaler, UpscaleStage
from calotype.request import MAX_SIDE
from calotype.runtime import Stage

_LARGEST_OUTPUT = 2 * MAX_SIDE  # a side, of the upscaler's result before it is reduced
_WORK_A_PIXEL = 0.1  # of its output, beside a denoising step's: RRDB's sums against SDXL's


class Enlarge(Operation):
    """The upscaler runs once, or as often as fits in the scale. Lanczos does the rest."""

    def __init__(self, upscaler: Upscaler | None, source: Size, size: Size) -> None:
        self._upscaler, self._size = upscaler, size
        self._inputs: list[Size] = []  # of each round
        self._rounds: list[UpscaleStage] = []
        if upscaler is None:
            return
        self.files = {"upscaler": [upscaler.path]}
        scale, reached = upscaler.scale, source
        while not self._inputs or (scale > 1 and reached[0] * scale <= size[0]):
            self._inputs.append(reached)
            reached = reached[0] * scale, reached[1] * scale
        if max(reached) > _LARGEST_OUTPUT:
            raise InputError(
                f"{upscaler.path.name} would take {spell(source)} to {spell(reached)} on the way, "
                f"past {_LARGEST_OUTPUT} pixels a side. Choose another ",
                OptionName("upscaler"),
                ".",
            )
        if reached[0] < size[0]:
            rest = f"Lanczos takes it on to {spell(size)}."
            self.notices = [
                f"{upscaler.path.name} enlarges the picture to {spell(reached)}. {rest}"
            ]

    @property
    def work(self) -> float:
        return sum(map(self._work, self._inputs))

    def fit(self, memory: int) -> None:
        if self._upscaler:
            self._rounds = [self._upscaler.stage(*size, memory) for size in self._inputs]

    def stages(self) -> list[Stage]:
        graphs = tuple(graph for each in self._rounds for graph in each.graphs)
        return [Stage("upscale", graphs)] if graphs else []

    def run(self, job: Running, pixels: Bytes) -> Events[Bytes]:
        yield from job.load(*self.stages()) if self._rounds else job.begin("upscale")
        with job.timed():
            colours = without_alpha(pixels)
        for size, each in zip(self._inputs, self._rounds, strict=True):
            colours = yield from self._by_tiles(job, each, colours, self._work(size))
        with job.timed():
            enlarged = resized(colours, self._size)
            if has_alpha(pixels):
                enlarged = np.dstack([enlarged, resized(pixels[..., 3], self._size)])
        yield job.memory()
        return enlarged

    def _by_tiles(
        self, job: Running, stage: UpscaleStage, pixels: Bytes, work: float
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

"""Brings a picture to another size."""

from calotype.arrays import Bytes
from calotype.images.pixels import Size, resized
from calotype.jobs.running import Events, Running
from calotype.jobs.workflow import Operation


class Enlarge(Operation):
    def __init__(self, size: Size) -> None:
        self._size = size

    def run(self, job: Running, pixels: Bytes) -> Events[Bytes]:
        yield from job.begin("upscale")
        with job.timed():
            return resized(pixels, self._size)

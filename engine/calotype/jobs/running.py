"""What operations share while a job runs: the device, the clock, the progress and the seed."""

import time
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from calotype.errors import DeviceError, Remedy
from calotype.events import STAGE_LABELS, Event, Forecast, MemoryEvent, StageEvent, StepEvent
from calotype.graph.tensor import Graph
from calotype.images.pixels import Size, to_bytes
from calotype.jobs.progress import Progress
from calotype.models.base import CodecStage, Conditioning
from calotype.request import Request
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Bytes, Floats

Result = TypeVar("Result")
Events = Generator[Event, None, Result]
Encodings = MutableMapping[Hashable, Conditioning]


class NotFinite(DeviceError):
    """A network gave an infinity or a NaN."""


class Running:
    def __init__(
        self,
        request: Request,
        size: Size,
        runtime: Runtime,
        forecast: Forecast,
        progress: Progress,
        encodings: Encodings,
    ) -> None:
        self.request = request  # of the picture being made, with its own seed
        self.index = 0
        self.size = size  # of the finished picture
        self.progress = progress
        self.encodings = encodings  # of text, kept from job to job
        self.seconds: dict[str, float] = defaultdict(float)
        self._runtime, self._forecast = runtime, forecast
        self._stage, self._begun_for = "plan", 0
        self._loaded: set[str] = set()
        self._counted = 0.0  # of the stage's seconds, those that a step has reported

    def begin(self, name: str) -> Iterator[Event]:
        if (name, self.index) != (self._stage, self._begun_for):
            self._stage, self._begun_for = name, self.index
            yield StageEvent(name, self.index)
        self._runtime.select(name)
        self._counted = self.seconds[name]

    def load(self, stage: Stage) -> Iterator[Event]:
        """Loads a stage's weights, timed apart from its work, and begins it."""
        if stage.name not in self._loaded:
            self._loaded.add(stage.name)
            yield StageEvent("load", self.index)
        self._runtime.select(stage.name)
        with self.timed("load"):
            for graph in stage.graphs:
                self._runtime.prepare(graph)
        yield from self.begin(stage.name)

    @contextmanager
    def timed(self, name: str | None = None) -> Iterator[None]:
        """Never put around a yield: the consumer's time is not the job's."""
        started = time.perf_counter()
        with np.errstate(all="ignore"):  # `finite` reports the outcome instead
            yield
        self.seconds[name or self._stage] += time.perf_counter() - started

    def run(self, graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        outputs = self._runtime.run(graph, inputs)
        return {name: self.finite(values) for name, values in outputs.items()}

    def decode(self, decoder: CodecStage, latent: Floats) -> Bytes:
        """The pixels are made bytes on the device, where the decoder allows that."""
        if decoder.feed is None:
            return to_bytes(self.finite(decoder.apply(self.run, latent)))
        inputs = decoder.feed(latent)
        pixels = self._runtime.run_to_bytes(decoder.graph, inputs, signed=decoder.signed)
        if pixels is None:
            raise self._not_finite()
        return pixels.reshape(pixels.shape[1:])

    def finite(self, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise self._not_finite()
        return values

    def _not_finite(self) -> NotFinite:
        has_loras = self.request.loras or "<lora:" in self.request.prompt
        causes = "a LoRA is too strong or a file" if has_loras else "a model file"
        return NotFinite(
            f"The {self._stage} stage ({STAGE_LABELS[self._stage].lower()}) gave numbers that are "
            f"not finite, so there is no picture. Probably {causes} is damaged: try another.",
            "" if self._runtime.path == "cpu" else Remedy.USE_CPU,
        )

    def step(self, step: int, steps: int, work: float) -> StepEvent:
        """Reports all that was timed in this stage since its last step."""
        seconds = self.seconds[self._stage] - self._counted
        self._counted += seconds
        return StepEvent(step, steps, seconds, *self.progress.advance(work, seconds))

    def memory(self) -> MemoryEvent:
        runtime = self._runtime
        peaks = dict(runtime.stage_peaks)
        return MemoryEvent(runtime.usage(), self._forecast, runtime.peak_bytes, peaks)

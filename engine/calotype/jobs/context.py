"""What a job's operations are, and what they share as it runs: device, clock, progress and VAE."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from calotype.errors import DeviceError, Message, Remedy
from calotype.events import (
    STAGE_LABELS,
    Event,
    Forecast,
    MemoryEvent,
    NoticeEvent,
    PreviewEvent,
    StageEvent,
    StepEvent,
)
from calotype.graph.tensor import Graph
from calotype.images import Photo
from calotype.images.pixels import Size, has_alpha, to_bytes
from calotype.models.base import CodecStage, Conditioning, Model
from calotype.models.seamless import seamless
from calotype.request import Request
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Bytes, Floats, Shape

Result = TypeVar("Result")
Events = Generator[Event, None, Result]
Encodings = MutableMapping[Hashable, Conditioning]

# A decoder with alpha gives an opaque picture a few values just under 255.
_NEARLY_OPAQUE, _STRAY_SHARE = 224, 0.001
_PAUSE = 4  # times as long as the last tiny decode took, so that previews cost a fifth


class WorkMeter:
    """Work is counted in pixels denoised, so that a high-resolution step weighs what it costs."""

    def __init__(self, work: float) -> None:
        self._left = work
        self._fraction = 0.0
        self._recent_rates: deque[float] = deque(maxlen=3)

    def expect(self, work: float) -> None:
        """More work than was planned, or less. The fraction done never falls."""
        self._left += work

    def advance(self, work: float, seconds: float) -> tuple[float, float]:
        """The seconds left and the fraction done, after one more step."""
        if self._left - work < work / 1000:  # all but rounding
            self._left, self._fraction = 0.0, 1.0
        else:
            self._fraction += (1 - self._fraction) * work / self._left
            self._left -= work
        self._recent_rates.append(seconds / work)
        # The fastest recent step, because a first one also pays for warming up.
        return min(self._recent_rates) * self._left, self._fraction


class NotFinite(DeviceError):
    """A network gave an infinity or a NaN."""


class JobContext:
    def __init__(
        self,
        request: Request,
        size: Size,
        runtime: Runtime,
        forecast: Forecast,
        progress: WorkMeter,
        encodings: Encodings,
    ) -> None:
        self.request = request  # of the picture being made, with its own seed
        self.index, self.count = 0, request.count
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

    def holds(self, graph: Graph) -> bool:
        return self._runtime.holds(graph)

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
        return StepEvent(step, steps, seconds, *self.progress.advance(work, seconds), self.count)

    def memory(self) -> MemoryEvent:
        return self._runtime.memory_event(self._forecast)


class Planned:
    """Making one reads headers at most. Its graphs are traced when its stages are asked for."""

    notices: Sequence[str] = ()
    files: Mapping[str, Sequence[Path]] = {}  # that it reads, by the option that would name them

    def fit(self, memory: int) -> None:
        """Before `stages`: the device's bytes, for one that sizes its graphs by them."""

    def stages(self) -> list[Stage]:
        return []


class Preparation(Planned, ABC):
    """Work that all the pictures of a job share."""

    @abstractmethod
    def prepare(self, job: JobContext) -> Iterator[Event]: ...


class Operation(Planned, ABC):
    """Takes a picture, which it may change in place, and gives the next."""

    def ram(self, bytes_a_pixel: int) -> int:
        """The most bytes of pictures that it holds beside its result."""
        return 0

    @property
    def work(self) -> float:
        """For one picture, as `WorkMeter` counts it."""
        return 0

    @property
    def may_batch(self) -> bool:
        """Whether, given the memory, it works on several of a job's pictures at once."""
        return False

    def together(self, job: JobContext) -> int:
        """On how many it does."""
        return 1

    @abstractmethod
    def run(self, job: JobContext, photo: Photo) -> Events[Photo]: ...


class Encode:
    def __init__(self, name: str, request: Request, model: Model, size: Size) -> None:
        self._name, self._request, self._model, self._size = name, request, model, size

    @cached_property
    def _encoder(self) -> CodecStage:
        encoder = self._model.encoder(*self._size, tiny=self._request.fast_encode)
        return seamless(encoder) if self._request.seamless else encoder

    @property
    def stage(self) -> Stage:
        return _codec_stage(self._name, self._encoder.graph, self._request)

    def run(self, job: JobContext, pixels: Floats) -> Events[Floats]:
        yield from job.begin(self._name)
        with job.timed():
            latent = self._encoder.apply(job.run, pixels)
        yield job.memory()
        return latent


class Decode:
    def __init__(self, name: str, request: Request, model: Model, size: Size) -> None:
        self._name, self._request, self._model, self._size = name, request, model, size

    @cached_property
    def _decoder(self) -> CodecStage:
        latent = self._model.latent_shape(*self._size)
        decoder = self._model.decoder(latent, tiny=self._request.fast_decode)
        return seamless(decoder) if self._request.seamless else decoder

    @property
    def stage(self) -> Stage:
        return _codec_stage(self._name, self._decoder.graph, self._request)

    def run(self, job: JobContext, latent: Floats) -> Events[Bytes]:
        yield from job.load(self.stage)
        with job.timed():
            pixels = _without_stray_alpha(job.decode(self._decoder, latent))
        yield job.memory()
        return pixels


def _without_stray_alpha(pixels: Bytes) -> Bytes:
    if has_alpha(pixels) and np.mean(pixels[..., 3] < _NEARLY_OPAQUE) <= _STRAY_SHARE:
        return np.ascontiguousarray(pixels[..., :3])
    return pixels


def _codec_stage(name: str, graph: Graph, request: Request) -> Stage:
    return Stage(name, (graph,), on_cpu=request.vae_on_cpu, tiling=request.vae_tiling)


class Previews:
    """By the tiny autoencoder where there is a sound one, and otherwise by a linear map."""

    def __init__(self, request: Request, model: Model, latent: Shape) -> None:
        self._wanted, self._model, self._latent = request.previews, model, latent
        self._due = 0.0

    @cached_property
    def _decoder(self) -> CodecStage | None:
        has_tiny = self._wanted and "tiny_vae" in self._model.parts
        return self._model.decoder(self._latent, tiny=True) if has_tiny else None

    @property
    def graphs(self) -> list[Graph]:
        return [self._decoder.graph] if self._decoder else []

    def show(self, job: JobContext, clean: Floats) -> Iterator[Event]:
        started = time.perf_counter()
        if not self._wanted or started < self._due:
            return
        try:
            with job.timed("preview"):
                decoder = self._decoder
                pixels = decoder.apply(job.run, clean) if decoder else self._model.preview(clean)
        except NotFinite:
            self._decoder, path = None, self._model.parts["tiny_vae"].path
            yield NoticeEvent(Message(f"{path} is damaged, so previews are rougher.", file=path))
            pixels = self._model.preview(clean)
        if self._decoder:
            self._due = started + (time.perf_counter() - started) * (1 + _PAUSE)
        yield PreviewEvent(to_bytes(pixels), job.size)

"""Runs a recipe, stage by stage, as a generator of events."""

import time
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event as Flag

import numpy as np
from cachetools import LRUCache

from calotype.arrays import Bytes, Floats
from calotype.errors import DeviceError, Remedy
from calotype.events import (
    STAGE_LABELS,
    Event,
    ImageEvent,
    MemoryEvent,
    NoticeEvent,
    PreviewEvent,
    StageEvent,
    StepEvent,
)
from calotype.graph.tensor import Graph
from calotype.jobs.guidance import Guided, Repainting
from calotype.jobs.pictures import Canvas, resized, to_bytes, to_floats
from calotype.jobs.progress import Progress
from calotype.jobs.recipe import Pass, Recipe
from calotype.jobs.record import Provenance
from calotype.locations import expanded
from calotype.models.base import Conditioning, Guides
from calotype.request import MAX_SEED
from calotype.runtime import Runtime
from calotype.sampling.noise import GENERATORS
from calotype.sampling.samplers import SAMPLERS, Process, pure_noise

_PREVIEW_PAUSE = 4  # times as long as the last tiny decode took, so that previews cost a fifth


@dataclass(frozen=True)
class _Inputs:
    """What every picture of a job shares."""

    conditioning: Conditioning
    guides: Guides
    start: Floats | None = None
    canvas: Canvas | None = None


class Job:
    """Making one traces and plans it; iterating over `events` runs it."""

    def __init__(self, recipe: Recipe, runtime: Runtime) -> None:
        self._recipe, self._request, self._runtime = recipe, recipe.request, runtime
        self._passes = recipe.passes()
        self._reference_encoders = recipe.reference_encoders()
        self.plan = runtime.plan(recipe.stages(self._passes, self._reference_encoders))
        self.seconds: dict[str, float] = defaultdict(float)
        work = [(each.steps, each.size) for each in self._passes]
        self._progress = Progress(work, recipe.request.count)
        self._stage = "plan"
        self._index = 0

    def events(
        self, seed: int, encodings: LRUCache[Hashable, Conditioning], stop: Flag
    ) -> Iterator[Event]:
        for event in self._events(seed, encodings, stop):
            while self._runtime.incidents:
                yield NoticeEvent(self._runtime.incidents.pop(0))
            yield event

    def _events(
        self, seed: int, encodings: LRUCache[Hashable, Conditioning], stop: Flag
    ) -> Iterator[Event]:
        self._runtime.begin(self.plan, cancelled=stop.is_set)
        self._recipe.loadout.applied.activate()
        provenance = Provenance(self._recipe, self._passes)
        yield from map(NoticeEvent, self._recipe.notices)
        if self.plan.forecast.verdict == "streams":
            yield NoticeEvent(self.plan.forecast.advice)
        yield self._memory()
        inputs = yield from self._prepare(encodings)
        for index in range(self._request.count):
            self._index, own_seed = index, (seed + index) % (MAX_SEED + 1)
            pixels = yield from self._picture(inputs, own_seed)
            if not provenance.hashing.is_done():
                yield self._begin("hash")
                with self._timed():
                    provenance.hashing.result(stop)
            request = replace(self._request, seed=own_seed, count=1)
            metadata = provenance.metadata(request)
            yield ImageEvent(pixels, index, own_seed, request, dict(self.seconds), metadata)

    def _prepare(
        self, encodings: LRUCache[Hashable, Conditioning]
    ) -> Generator[Event, None, _Inputs]:
        recipe, request, first = self._recipe, self._request, self._passes[0]
        key = (recipe.text.key, recipe.loadout.applied.text_key, request.text_on_cpu)
        if (conditioning := encodings.get(key)) is None:
            yield from self._load("text", recipe.text.graphs)
            with self._timed():
                conditioning = encodings[key] = recipe.text.encode(self._run)
            yield self._memory()

        inputs = _Inputs(conditioning, Guides(guidance=request.guidance))
        if first.encoder or recipe.references:
            yield self._begin("encode")
            with self._timed():
                inputs = self._with_pictures(inputs)
            yield self._memory()
        return inputs

    def _with_pictures(self, inputs: _Inputs) -> _Inputs:
        recipe, mask, first = self._recipe, self._request.mask, self._passes[0]
        references = tuple(
            encoder.apply(self._run, to_floats(each.pixels()))
            for each, encoder in zip(recipe.references, self._reference_encoders, strict=True)
        )
        inputs = replace(inputs, guides=replace(inputs.guides, references=references))
        if recipe.start and mask is not None:
            canvas = Canvas.load(recipe.start, expanded(mask), recipe.sizes.final)
            return self._starting_from(canvas.pixels, first, replace(inputs, canvas=canvas))
        pixels = recipe.start.pixels(first.size) if recipe.start else None
        return self._starting_from(pixels, first, inputs)

    def _starting_from(self, pixels: Bytes | None, each: Pass, inputs: _Inputs) -> _Inputs:
        if each.encoder and pixels is not None:
            start = each.encoder.apply(self._run, to_floats(resized(pixels, each.size)))
            inputs = replace(inputs, start=start)
        if each.encoder and self._recipe.model.inpainting:
            canvas = inputs.canvas or Canvas.blank(each.size)
            masked = each.encoder.apply(self._run, canvas.with_hole(each.size))
            guides = replace(inputs.guides, mask=canvas.touched(each.latent), masked_latent=masked)
            inputs = replace(inputs, guides=guides)
        return inputs

    def _picture(self, inputs: _Inputs, seed: int) -> Generator[Event, None, Bytes]:
        first, *later = self._passes
        pixels = yield from self._pass(first, inputs, seed)
        for each in later:
            yield self._begin(f"{each.prefix}encode")
            with self._timed():
                inputs = self._starting_from(pixels, each, inputs)
            pixels = yield from self._pass(each, inputs, seed)
        return inputs.canvas.composite(pixels) if inputs.canvas else pixels

    def _pass(self, each: Pass, inputs: _Inputs, seed: int) -> Generator[Event, None, Bytes]:
        latent = inputs.start
        if each.steps or latent is None:
            yield from self._load(f"{each.prefix}denoise", each.denoiser.graphs)
            latent = yield from self._denoise(each, inputs, seed)
        yield from self._load(f"{each.prefix}decode", [each.decoder.graph])
        with self._timed():
            pixels = to_bytes(self._finite(each.decoder.apply(self._run, latent)))
        yield self._memory()
        return pixels

    def _denoise(self, each: Pass, inputs: _Inputs, seed: int) -> Generator[Event, None, Floats]:
        request, sampler, sigma = self._request, str(self._request.sampler), each.sigmas[0]
        draw = GENERATORS[request.rng](seed, each.latent)
        noise = draw()
        if inputs.start is None or (inputs.canvas and request.strength == 1):
            latent = pure_noise(sampler, each.levels, noise, sigma)
        else:
            latent = each.levels.noised(inputs.start, noise, sigma)
        repainting = None
        if inputs.canvas and inputs.start is not None and not self._recipe.model.inpainting:
            mask = inputs.canvas.touched(each.latent)
            repainting = Repainting(mask, inputs.start, noise, each.levels, sigma)
        with self._timed():
            denoise = each.denoiser.bind(self._run, inputs.conditioning, inputs.guides)
        guided = Guided(denoise, request.cfg or 1.0, repainting)
        steps = SAMPLERS[sampler](Process(each.levels, guided, draw), latent, each.sigmas)

        preview_due = 0.0
        for step in range(1, each.steps + 1):
            before = self.seconds[self._stage]
            with self._timed():
                latent = self._finite(next(steps))
            seconds = self.seconds[self._stage] - before
            left, fraction = self._progress.advance(each.size, seconds)
            yield StepEvent(step, each.steps, seconds, left, fraction)
            if request.previews and (started := time.perf_counter()) >= preview_due:
                with self._timed("preview"):
                    preview = self._preview(each, guided.latest)
                if each.previewer:
                    preview_due = started + (time.perf_counter() - started) * (1 + _PREVIEW_PAUSE)
                yield PreviewEvent(preview)
            if step in (1, each.steps):
                yield self._memory()
        return latent

    def _preview(self, each: Pass, clean: Floats) -> Bytes:
        if each.previewer:
            return to_bytes(each.previewer.apply(self._run, clean))
        return to_bytes(self._recipe.model.preview(clean))

    def _load(self, stage: str, graphs: Sequence[Graph]) -> Iterator[Event]:
        """Loads a stage's weights, timed apart from its work, and begins it."""
        if self._index == 0:
            yield self._begin("load")
        with self._timed("load"):
            for graph in graphs:
                self._runtime.prepare(graph)
        yield self._begin(stage)

    def _begin(self, stage: str) -> StageEvent:
        self._stage = stage
        return StageEvent(stage, self._index)

    @contextmanager
    def _timed(self, name: str | None = None) -> Iterator[None]:
        """Never put around a yield: the consumer's time is not the job's."""
        started = time.perf_counter()
        with np.errstate(all="ignore"):  # _finite reports the outcome instead
            yield
        self.seconds[name or self._stage] += time.perf_counter() - started

    def _run(self, graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        outputs = self._runtime.run(graph, inputs)
        return {name: self._finite(values) for name, values in outputs.items()}

    def _finite(self, values: Floats) -> Floats:
        if np.isfinite(values).all():
            return values
        causes = "a LoRA is too strong or a file" if self._recipe.loadout.loras else "a model file"
        other_path = "" if self._runtime.path == "cpu" else Remedy.USE_CPU
        raise DeviceError(
            f"The {self._stage} stage ({STAGE_LABELS[self._stage].lower()}) gave numbers that are "
            f"not finite, so there is no picture. Probably {causes} is damaged: try another.",
            other_path,
        )

    def _memory(self) -> MemoryEvent:
        runtime = self._runtime
        peaks = dict(runtime.stage_peaks)
        return MemoryEvent(runtime.usage(), self.plan.forecast, runtime.peak_bytes, peaks)

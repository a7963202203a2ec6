"""The denoising loop, with classifier-free guidance, the step cache and previews.

The step cache follows Zhou et al., "EasyCache" (2025).
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from calotype.errors import Message
from calotype.events import Event, NoticeEvent, PreviewEvent
from calotype.graph.tensor import Graph
from calotype.images.blend import Box
from calotype.images.pixels import Size, to_bytes
from calotype.jobs.context import Events, JobContext, NotFinite
from calotype.jobs.controls import OpenControl
from calotype.jobs.setup import Setup
from calotype.models.base import CodecStage, Denoise, DenoiseStage, ExtraConditioning, Model
from calotype.models.control import ControlInputs, ControlStage, Prepared, strength_at
from calotype.models.seamless import seamless
from calotype.prompts.tags import Prompts
from calotype.request import Request
from calotype.request.request import MAX_SEED
from calotype.runtime import Stage
from calotype.sampling import guidance, schedules
from calotype.sampling.noise import GENERATORS, Noise, varied
from calotype.sampling.noise_levels import NoiseSchedule
from calotype.sampling.samplers import SAMPLERS, Process, pure_noise
from calotype.system.arrays import Floats, Shape

_FIRST_CALLS = 0.15  # of the steps always run, since they lay out the picture
_PAUSE = 4  # times as long as the last tiny decode took, so that previews cost a fifth


@dataclass(frozen=True, eq=False)
class Repainting:
    """Holds everything outside a mask to the original, for models not trained to inpaint."""

    mask: Floats
    original: Floats
    noise: Floats
    levels: NoiseSchedule
    first_sigma: float

    def shown(self, latent: Floats, sigma: float) -> Floats:
        if sigma == self.first_sigma:
            return latent
        return np.where(self.mask, latent, self.levels.noised(self.original, self.noise, sigma))

    def kept(self, clean: Floats) -> Floats:
        return np.where(self.mask, clean, self.original)


@dataclass(eq=False)
class CfgDenoiser:
    denoise: Denoise
    request: Request
    levels: NoiseSchedule
    repainting: Repainting | None
    token_side: int = 1
    latest: Floats = field(init=False)  # for previews

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self.repainting:
            latent = self.repainting.shown(latent, sigma)
        clean, *negatives = self.denoise(latent, sigma)
        for negative in negatives:
            clean = self._guided(clean, negative, latent, sigma)
        self.latest = self.repainting.kept(clean) if self.repainting else clean
        return self.latest

    def _guided(self, positive: Floats, negative: Floats, latent: Floats, sigma: float) -> Floats:
        request = self.request
        clean = guidance.guided(positive, negative, request.cfg or 1.0)
        if request.cfg_norm:
            clean = guidance.cfg_norm(clean, positive, latent, sigma, self.levels, self.token_side)
        if amount := request.cfg_rescale:
            clean = guidance.cfg_rescale(clean, positive, latent, sigma, self.levels, amount)
        return clean


class StepCache:
    """Reuses the last slope until the guesses' estimated relative errors add up to `threshold`."""

    def __init__(self, denoise: Denoise, threshold: float, sigmas: list[float]) -> None:
        self._denoise, self._threshold = denoise, threshold
        steps = len(sigmas) - 1
        self._highest = sigmas[min(max(round(steps * _FIRST_CALLS), 2), steps)]
        self._lowest = sigmas[steps - 1]  # the last step runs too
        self._latent: Floats | None = None  # of the last call that ran
        self._slope: Floats | None = None
        self._error = 0.0
        self._sensitivity = np.inf  # how far the slope moved for each unit that the latent did

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self._latent is None or self._slope is None:
            return self._run(latent, sigma)
        moved = _magnitude(latent - self._latent)
        reused = latent - np.float32(sigma) * self._slope
        self._error += sigma * self._sensitivity * moved / _magnitude(reused)
        if self._lowest < sigma <= self._highest and self._error < self._threshold:
            return reused
        previous = self._slope
        clean = self._run(latent, sigma)
        self._sensitivity = _magnitude(self._slope - previous) / moved
        return clean

    def _run(self, latent: Floats, sigma: float) -> Floats:
        clean = self._denoise(latent, sigma)
        self._latent, self._slope, self._error = latent, (latent - clean) / np.float32(sigma), 0.0
        return clean


def _magnitude(values: Floats) -> float:
    return max(float(np.abs(values).mean()), 1e-12)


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


class EncodeControls:
    """For one pass. A control of no strength is left out, so it gives exactly the plain picture."""

    def __init__(self, name: str, controls: Sequence[OpenControl], size: Size) -> None:
        self._name, self._size = name, size
        self._controls = [each for each in controls if each.control.strength]

    @cached_property
    def traced(self) -> list[ControlStage]:
        return [each.at(self._size) for each in self._controls]

    def stages(self) -> list[Stage]:
        pairs = zip(self._controls, self.traced, strict=True)
        graphs = [graph for each, stage in pairs if each.is_spatial for graph in stage.graphs]
        return [Stage(self._name, tuple(dict.fromkeys(graphs)))] if graphs else []

    def idle_notices(self, steps: int) -> list[str]:
        by_control = zip(*(self.strengths(step, steps) for step in range(steps)), strict=True)
        return [
            f"{each.file.path.name} steers no step: none of the {steps} lies wholly between its "
            f"start, {each.control.start:g}, and its end, {each.control.end:g}."
            for each, strengths in zip(self._controls, by_control, strict=False)
            if not any(strengths)
        ]

    def strengths(self, step: int, steps: int) -> list[float]:
        """`step` counts from 0."""
        controls = (each.control for each in self._controls)
        return [strength_at(c.strength, c.start, c.end, step, steps) for c in controls]

    def run(
        self, job: JobContext, box: Box, frame: Size, mask: Floats | None
    ) -> Events[list[Prepared]]:
        for stage in self.stages():
            yield from job.load(stage)
        hole = None if mask is None else np.asarray(Image.fromarray(mask).resize(self._size)) >= 0.5
        prepared = []
        for each, traced in zip(self._controls, self.traced, strict=True):
            if each.encoded is not None:
                prepared.append(each.encoded)
                continue
            with job.timed():
                pixels = each.map.part(box, frame, self._size)
                prepared.append(traced.prepare(job.run, pixels, hole))
        return prepared


@dataclass(frozen=True, eq=False)
class Start:
    """What denoising begins with."""

    extra: ExtraConditioning
    controls: Sequence[Prepared]
    latent: Floats | None = None
    mask: Floats | None = None  # [1, height, width]: the cells of `latent` that may change


class SamplerLoop:
    def __init__(
        self,
        name: str,
        setup: Setup,
        size: Size,
        steps: int,
        strength: float | None,
        steps_before: int,
        controls: EncodeControls,
    ) -> None:
        self._controls = controls
        self._name, self._setup, self._size, self._strength = name, setup, size, strength
        model, request = setup.model, setup.request
        self.shape = model.latent_shape(*size)
        self._levels = model.levels(self.shape, steps)
        if request.sigmas:
            self._sigmas = schedules.fixed(request.sigmas, self._levels, steps)
        else:
            self._sigmas = model.sigmas(str(request.schedule), self.shape, steps)
        if strength is not None:
            self._sigmas = schedules.last_part(self._sigmas, strength, self._levels)
        self.steps = len(self._sigmas) - 1
        self._prompts = setup.text.for_pass(self.steps, steps_before)
        self._previews = Previews(request, model, self.shape)

    @property
    def work(self) -> int:
        return self.steps * math.prod(self._size)

    @property
    def stage(self) -> Stage:
        graphs = [graph for denoiser in self._denoisers.values() for graph in denoiser.graphs]
        graphs += self._previews.graphs
        return Stage(
            self._name, tuple(dict.fromkeys(graphs)), precision=self._setup.request.precision
        )

    @cached_property
    def _denoisers(self) -> dict[Prompts, DenoiseStage]:
        setup, controls = self._setup, tuple(each.control for each in self._controls.traced)

        def traced(prompts: Prompts) -> DenoiseStage:
            text, references = setup.text.texts[prompts], setup.references.shapes
            denoiser = setup.model.denoiser(text, self.shape, references, controls)
            return seamless(denoiser) if setup.request.seamless else denoiser

        return {prompts: traced(prompts) for prompts in dict.fromkeys(self._prompts)}

    def run(self, job: JobContext, start: Start, part: int) -> Events[Floats]:
        """`part` tells apart the passes of one picture that must not share their noise."""
        yield from job.load(self.stage)
        request, sampler, sigma = job.request, str(job.request.sampler), self._sigmas[0]
        draw = self._noise(request, request.seed or 0, part)
        noise = draw()
        if request.variation:
            other_seed, amount = request.variation
            noise = varied(noise, self._noise(request, other_seed, part)(), amount)
        if start.latent is None or (start.mask is not None and self._strength == 1):
            latent = pure_noise(sampler, self._levels, noise, sigma)
        else:
            latent = self._levels.noised(start.latent, noise, sigma)
        repainting = None
        if start.latent is not None and start.mask is not None and not self._setup.model.inpainting:
            repainting = Repainting(start.mask, start.latent, noise, self._levels, sigma)
        extra = replace(start.extra, sigmas=tuple(self._sigmas))
        steering = ControlInputs(start.controls)
        run = steering.feeding(job.run)
        with job.timed():
            bound = {
                prompts: denoiser.bind(run, self._setup.text.encoded[prompts], extra)
                for prompts, denoiser in self._denoisers.items()
            }
        if request.step_cache:
            bound = {p: StepCache(d, request.step_cache, self._sigmas) for p, d in bound.items()}
        guided = CfgDenoiser(
            bound[self._prompts[0]], request, self._levels, repainting, self._setup.model.token_side
        )
        latent = _channels_last(latent)
        steps = SAMPLERS[sampler](Process(self._levels, guided, draw), latent, self._sigmas)

        for step, prompts in enumerate(self._prompts, 1):
            guided.denoise = bound[prompts]
            steering.set_strengths(self._controls.strengths(step - 1, self.steps))
            with job.timed():
                latent = job.finite(next(steps))
            yield job.step(step, self.steps, math.prod(self._size))
            yield from self._previews.show(job, guided.latest)
            if step in (1, self.steps):
                yield job.memory()
        return latent

    def _noise(self, request: Request, seed: int, part: int) -> Noise:
        return GENERATORS[request.rng]((seed + part) % (MAX_SEED + 1), self.shape)


def _channels_last(latent: Floats) -> Floats:
    """The same array, stored as networks take it. numpy keeps that order from step to step."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(latent, 0, -1)), -1, 0)

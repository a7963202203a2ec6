"""The denoising loop, with classifier-free guidance, the step cache and previews.

The step cache follows Zhou et al., "EasyCache" (2025).
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np
from PIL import Image

from calotype.errors import Message
from calotype.events import Event, NoticeEvent, PreviewEvent
from calotype.graph.tensor import Graph
from calotype.images.blend import Box
from calotype.images.pixels import Size, to_bytes
from calotype.jobs.context import Events, JobContext, NotFinite
from calotype.jobs.controls import OpenControl
from calotype.jobs.denoisers import Denoisers, group_sizes
from calotype.jobs.setup import Setup
from calotype.models.base import CodecStage, Denoise, ExtraConditioning, Model
from calotype.models.control import ControlStage, Prepared, strength_at
from calotype.request import Request
from calotype.request.request import nth_picture
from calotype.runtime import Stage
from calotype.sampling import guidance, schedules
from calotype.sampling.noise_levels import NoiseSchedule
from calotype.sampling.samplers import Process
from calotype.sampling.trajectory import TWO_CALL_SAMPLERS, trajectory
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
    first_sigma: float | None  # at which the latent is shown as it is

    def shown(self, latent: Floats, sigma: float) -> Floats:
        if sigma == self.first_sigma:
            return latent
        return self._mixed(latent, self.levels.noised(self.original, self.noise, sigma))

    def kept(self, clean: Floats) -> Floats:
        return self._mixed(clean, self.original)

    def _mixed(self, inside: Floats, outside: Floats) -> Floats:
        return inside * self.mask + outside * (1 - self.mask)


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
        if latent.ndim > 3:  # several pictures
            pictures = zip(positive, negative, latent, strict=True)
            return np.stack([self._guided(*each, sigma) for each in pictures])
        clean = guidance.guided(positive, negative, request.cfg or 0.0)
        if request.cfg_norm and request.conventions.norms_the_guess:
            clean = guidance.guess_norm(clean, positive)
        elif request.cfg_norm:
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

    def idle_notices(self, by_step: list[list[float]]) -> list[str]:
        steps, by_control = len(by_step), zip(*by_step, strict=True)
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

    def strengths_at(self, passed: float) -> list[float]:
        """Where that share of the model's timesteps has passed."""
        controls = (each.control for each in self._controls)
        return [c.strength * (c.start - 1e-6 <= passed <= c.end + 1e-6) for c in controls]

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
    shares: Floats | None = None  # of the latent's cells, for each of `Prompts.regions`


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
        is_second: bool = False,  # the hires fix's, which has options of its own
    ) -> None:
        self._controls, self._is_second = controls, is_second
        self._name, self._setup, self._size, self._strength = name, setup, size, strength
        model, request = setup.model, self._own(setup.request)
        self._request = request
        like = self._like = request.conventions
        self.shape = model.latent_shape(*size)
        levels = self._levels = model.levels(self.shape, steps, like, request.shift)

        def schedule(steps: int) -> list[float]:
            name = str(request.schedule)
            if not (like.tabled or (request.shift and model.prediction == "flow")):
                return model.sigmas(name, self.shape, steps)
            return schedules.sigmas(like.schedules.get(name, name), levels, steps, model.family)

        counting = like.hires_steps if is_second else like.img2img_steps
        self._trajectory = trajectory(request, levels, schedule, steps, strength, counting)
        self._sigmas, self.steps = self._trajectory.sigmas, self._trajectory.steps
        #: As the prompts' edits count them.
        self.edit_steps = self.steps
        if like.edits_by_call and self.steps:
            self.edit_steps = steps * (1 + (request.sampler in TWO_CALL_SAMPLERS))
        self._prompts = setup.text.for_pass(self.edit_steps, steps_before, guided=request.is_guided)
        self._previews = Previews(request, model, self.shape)
        #: Only the pass that begins a picture has the same start for all of them.
        self.groups = group_sizes(setup, size) if name == "denoise" and self.steps else []
        self._ahead: dict[int, Floats] = {}  # by picture, the latents that are finished early

    def _own(self, request: Request) -> Request:
        return request.second_pass() if self._is_second else request

    def control_strengths(self, step: int, sigma: float | None = None) -> list[float]:
        """`step` counts from 0, and `sigma` may lie within it."""
        if self._like.controls_by_sigma:
            return self._controls.strengths_at(self._levels.passed(sigma or self._sigmas[step]))
        return self._controls.strengths(step, self.steps)

    @property
    def work(self) -> int:
        return self.steps * math.prod(self._size)

    @property
    def stage(self) -> Stage:
        return Stage(
            self._name,
            tuple(dict.fromkeys([*self._denoisers.graphs, *self._previews.graphs])),
            precision=self._setup.request.precision,
            repeats=True,
            shortcuts=self._denoisers.shortcuts,
        )

    @cached_property
    def _denoisers(self) -> Denoisers:
        controls = [each.control for each in self._controls.traced]
        calls = 1 + (self._like.edits_by_call and self._request.sampler in TWO_CALL_SAMPLERS)
        last_step, last_prompts = self.steps - 1, len(self._prompts) - 1
        steps = (
            (
                self._prompts[min(n, last_prompts)],
                self.control_strengths(min(n // calls, last_step)),
            )
            for n in range(max(self.steps * calls, len(self._prompts)))
        )
        return Denoisers(self._setup, self.shape, controls, steps, self.groups)

    def together(self, job: JobContext) -> int:
        return self._denoisers.together(job) if self.groups else 1

    def run(self, job: JobContext, start: Start, part: int) -> Events[Floats]:
        """`part` tells apart the passes of one picture that must not share their noise."""
        if job.index not in self._ahead:
            yield from job.load(self.stage)
            pictures = min(self.together(job), job.count - job.index)
            later = (nth_picture(job.request, number) for number in range(1, pictures))
            latents = yield from self._walk(job, start, part, [self._own(job.request), *later])
            self._ahead = dict(enumerate(latents, job.index))
        return self._ahead.pop(job.index)

    def _walk(
        self, job: JobContext, start: Start, part: int, requests: list[Request]
    ) -> Events[list[Floats]]:
        """Samplers treat each number alike, so one of them takes a whole stack of latents."""
        request, like, is_stack = requests[0], self._like, len(requests) > 1

        def stacked(latents: Iterable[Floats]) -> Floats:
            return np.stack(list(latents)) if is_stack else next(iter(latents))

        sources = [self._trajectory.noise(each, self.shape, part) for each in requests]
        alone = start.mask is not None and self._strength == 1
        latent = stacked(
            _channels_last(self._trajectory.start(request, noise, start.latent, alone=alone))
            for noise, _ in sources
        )
        repainting = None
        if start.latent is not None and start.mask is not None and not self._setup.model.inpainting:
            first = self._sigmas[0] if like.noise_alone_in_mask else None
            repainting = Repainting(start.mask, start.latent, sources[0][0], self._levels, first)
        extra = replace(start.extra, sigmas=tuple(self._sigmas), whole_timesteps=like.tabled)

        def strengths(sigma: float) -> list[float]:
            return self.control_strengths(step - 1, sigma)

        bound = {
            each: self._denoisers.bind(job, each, start.controls, extra, start.shares, strengths)
            for each in dict.fromkeys(self._prompts)
        }
        if request.step_cache:
            bound = {p: StepCache(d, request.step_cache, self._sigmas) for p, d in bound.items()}
        calls = count()

        def denoise(x: Floats, sigma: float) -> Floats:
            """With the prompts and the controls of the step that the loop below has reached."""
            index = max(next(calls) - 1, 0) if like.edits_by_call else step - 1
            return bound[self._prompts[min(index, len(self._prompts) - 1)]](x, sigma)

        side = self._setup.model.token_side
        guided = CfgDenoiser(denoise, request, self._levels, repainting, side)
        process = Process(self._levels, guided, lambda: stacked(draw() for _, draw in sources))
        steps = self._trajectory.walk(request, process, latent, part)
        for step in range(1, self.steps + 1):
            with job.timed():
                latent = job.finite(next(steps))
            yield job.step(step, self.steps, len(requests) * math.prod(self._size))
            yield from self._previews.show(job, guided.latest[0] if is_stack else guided.latest)
            if step in (1, self.steps):
                yield job.memory()
        return list(latent) if is_stack else [latent]


def _channels_last(latent: Floats) -> Floats:
    """The same array, stored as networks take it. numpy keeps that order from step to step."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(latent, 0, -1)), -1, 0)

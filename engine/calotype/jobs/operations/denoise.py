"""Takes a latent through the sampler's steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calotype.adapters.control import Prepared, Steering
from calotype.images.pixels import Size
from calotype.jobs.guidance import Guided, Repainting
from calotype.jobs.operations.controls import EncodeControls
from calotype.jobs.operations.previews import Previews
from calotype.jobs.operations.setup import Setup
from calotype.jobs.operations.text import Prompts
from calotype.jobs.running import Events, Running
from calotype.jobs.step_cache import StepCache
from calotype.models.base import DenoiseStage, Guides
from calotype.models.seamless import seamless
from calotype.request import Request
from calotype.request.request import MAX_SEED
from calotype.runtime import Stage
from calotype.sampling import schedules
from calotype.sampling.noise import GENERATORS, Noise, varied
from calotype.sampling.samplers import SAMPLERS, Process, pure_noise
from calotype.system.arrays import Floats


@dataclass(frozen=True, eq=False)
class Start:
    """What denoising begins with."""

    guides: Guides
    controls: Sequence[Prepared]
    latent: Floats | None = None
    mask: Floats | None = None  # [1, height, width]: the cells of `latent` that may change


class Denoise:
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

    def run(self, job: Running, start: Start, part: int) -> Events[Floats]:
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
        guides = replace(start.guides, sigmas=tuple(self._sigmas))
        steering = Steering(start.controls)
        run = steering.feeding(job.run)
        with job.timed():
            bound = {
                prompts: denoiser.bind(run, self._setup.text.encoded[prompts], guides)
                for prompts, denoiser in self._denoisers.items()
            }
        if request.step_cache:
            bound = {p: StepCache(d, request.step_cache, self._sigmas) for p, d in bound.items()}
        guided = Guided(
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

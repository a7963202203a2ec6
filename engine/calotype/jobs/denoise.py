"""The denoising loop, its graphs, and the choice among them at each call.

One graph for each prompt does everything. Where memory allows, quicker ones stand beside it:
without the controls that a step does not use, and for several pictures at once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image

from calotype.graph.tensor import Graph
from calotype.images.blend import Box
from calotype.images.pixels import Size
from calotype.jobs.context import Events, JobContext, Previews
from calotype.jobs.controls import OpenControl
from calotype.jobs.setup import Setup
from calotype.models.base import (
    Conditioning,
    DenoiseStage,
    ExtraConditioning,
    TracedControl,
)
from calotype.models.control import ControlInputs, ControlStage, Prepared, strength_at
from calotype.models.seamless import seamless
from calotype.prompts.tags import Prompts
from calotype.request import Request
from calotype.request.request import nth_picture
from calotype.runtime import Stage
from calotype.runtime.job import Shortcut, ShortcutLost
from calotype.sampling import schedules
from calotype.sampling.denoisers import CfgDenoiser, Denoise, Repainting, StepCache
from calotype.sampling.samplers import Process
from calotype.sampling.trajectory import TWO_CALL_SAMPLERS, trajectory, uses_tree
from calotype.system.arrays import Floats, Shape

_MOST_FORMS = 4  # with fewer controls; each is planned and held apart
_MOST_TOGETHER = 8
_PIXELS_TOGETHER = 8 * 512**2
_LARGEST_TOGETHER = 768**2  # a larger picture fills a GPU by itself


class Form(NamedTuple):
    prompts: Prompts
    controls: tuple[int, ...]  # by their numbers
    pictures: int = 1


def group_sizes(setup: Setup, size: tuple[int, int]) -> list[int]:
    """How many of a job's pictures might be denoised together, the most first."""
    request, area = setup.request, math.prod(size)
    has_more_work = request.hires or request.fix_faces or request.mask or request.extend
    goes_its_own_way = request.step_cache or request.regions or uses_tree(request)
    if has_more_work or goes_its_own_way or area > _LARGEST_TOGETHER or not setup.model.batches:
        return []
    most = min(_PIXELS_TOGETHER // area, _MOST_TOGETHER)
    groups = (math.ceil(request.count / limit) for limit in (most, most // 2))
    return [n for n in dict.fromkeys(math.ceil(request.count / each) for each in groups) if n > 1]


class Denoisers:
    """`steps` are each step's prompts and strengths of the controls."""

    def __init__(
        self,
        setup: Setup,
        latent: Shape,
        controls: Sequence[TracedControl],
        steps: Iterable[tuple[Prompts, Sequence[float]]],
        groups: Sequence[int],
    ) -> None:
        self._setup, self._latent, self._controls, self._groups = setup, latent, controls, groups
        used = Counter(Form(prompts, _acting(strengths)) for prompts, strengths in steps)
        self._all = tuple(range(len(controls)))
        self._whole = list(dict.fromkeys(form._replace(controls=self._all) for form in used))
        partial_forms = [form for form, _ in used.most_common() if form.controls != self._all]
        self._lighter = partial_forms[:_MOST_FORMS]
        self._used = [form for form in used if form in self._lighter]
        self._used += [f._replace(controls=self._all) for f in used if f not in self._lighter]
        self._traced: dict[Form, DenoiseStage] = {}

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self._graphs(self._whole)

    @property
    def shortcuts(self) -> tuple[Shortcut, ...]:
        found = [
            Shortcut(partial(self._graphs, [*self._lighter, *self._for(pictures)]), batches=True)
            for pictures in self._groups
        ]
        lighter = Shortcut(partial(self._graphs, self._lighter))
        return (*found, lighter) if self._lighter else tuple(found)

    def together(self, job: JobContext) -> int:
        """For how many pictures at once the job has been planned."""
        return next((n for n in self._groups if self._is_planned(job, self._for(n)[0])), 1)

    def bind(
        self,
        job: JobContext,
        prompts: Prompts,
        prepared: Sequence[Prepared],
        extra: ExtraConditioning,
        shares: Floats | None,
        strengths: Callable[[float], Sequence[float]],  # of the controls, at a sigma
    ) -> Denoise:
        """It takes a latent, or a stack of as many as are denoised `together` at most."""
        given = self._conditioning(prompts, extra, shares)
        bound: dict[Form, tuple[ControlInputs, Denoise]] = {}

        def run(form: Form, x: Floats, sigma: float) -> Floats:
            if form not in bound:
                inputs = ControlInputs([prepared[number] for number in form.controls])
                bound[form] = inputs, self._traced[form].bind(inputs.feeding(job.run), *given)
            inputs, denoiser = bound[form]
            inputs.set_strengths([strengths(sigma)[number] for number in form.controls])
            return denoiser(x, sigma)

        def planned(sigma: float, pictures: int) -> Iterator[Form]:
            forms = (Form(prompts, c, pictures) for c in (_acting(strengths(sigma)), self._all))
            return (form for form in forms if self._is_planned(job, form))

        def denoise(x: Floats, sigma: float) -> Floats:
            if x.ndim == len(self._latent):
                with suppress(ShortcutLost):
                    for form in planned(sigma, 1):
                        return run(form, x, sigma)
                return run(Form(prompts, self._all), x, sigma)
            if (pictures := self.together(job)) >= len(x):
                with suppress(ShortcutLost):
                    for form in planned(sigma, pictures):
                        filled = np.resize(x, (pictures, *self._latent))
                        return run(form, filled, sigma)[:, : len(x)]
            return np.stack([denoise(each, sigma) for each in x], axis=1)

        return denoise

    def _for(self, pictures: int) -> list[Form]:
        return [form._replace(pictures=pictures) for form in self._used]

    def _is_planned(self, job: JobContext, form: Form) -> bool:
        return form in self._traced and all(map(job.holds, self._traced[form].graphs))

    def _graphs(self, forms: Iterable[Form]) -> tuple[Graph, ...]:
        return tuple(dict.fromkeys(graph for form in forms for graph in self._trace(form).graphs))

    def _trace(self, form: Form) -> DenoiseStage:
        if form not in self._traced:
            setup, controls = self._setup, tuple(self._controls[n] for n in form.controls)
            text, *regions = (setup.text.texts[part] for part in form.prompts.parts)
            shape = self._latent if form.pictures == 1 else (form.pictures, *self._latent)
            references = setup.references.shapes
            stage = setup.model.denoiser(text, shape, references, controls, tuple(regions))
            self._traced[form] = seamless(stage) if setup.request.seamless else stage
        return self._traced[form]

    def _conditioning(
        self, prompts: Prompts, extra: ExtraConditioning, shares: Floats | None
    ) -> tuple[Conditioning, ExtraConditioning]:
        text, *regions = (self._setup.text.encoded[part] for part in prompts.parts)
        if not regions or shares is None:
            return text, extra
        owned = ([each == part.positive for each in prompts.regions] for part in prompts.parts[1:])
        merged = np.stack([shares[rows].sum(axis=0) for rows in owned])
        return text, replace(extra, regions=tuple(regions), shares=merged)


def _acting(strengths: Sequence[float]) -> tuple[int, ...]:
    return tuple(number for number, strength in enumerate(strengths) if strength)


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
        arranged = self._setup.model.arranged
        latent = stacked(
            arranged(self._trajectory.start(request, noise, start.latent, alone=alone))
            for noise, _ in sources
        )
        repainting = None
        if start.latent is not None and start.mask is not None and not self._setup.model.inpainting:
            first = self._sigmas[0] if like.noise_alone_in_mask else None
            outside = sources[0][0]
            if request.sampler in like.own_mask_noise:
                following = replace(request, rng="cpu", variation=None)
                outside, _ = self._trajectory.noise(following, self.shape, part + 1)
            kept = arranged(start.latent), arranged(outside)
            repainting = Repainting(start.mask, *kept, self._levels, first)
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

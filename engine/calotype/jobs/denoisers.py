"""The denoiser's graphs for one pass, and the choice among them at each call.

One graph for each prompt does everything. Where memory allows, quicker ones stand beside it:
without the controls that a step does not use, and for several pictures at once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from calotype.graph.tensor import Graph
from calotype.jobs.context import JobContext
from calotype.jobs.setup import Setup
from calotype.models.base import (
    Conditioning,
    Denoise,
    DenoiseStage,
    ExtraConditioning,
    TracedControl,
)
from calotype.models.control import ControlInputs, Prepared
from calotype.models.seamless import seamless
from calotype.prompts.tags import Prompts
from calotype.runtime.job import Shortcut, ShortcutLost
from calotype.sampling.trajectory import uses_tree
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

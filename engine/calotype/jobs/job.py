"""A workflow planned for a device and run as a generator of events, or only described."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from calotype import demo
from calotype.events import Event, ImageEvent, NoticeEvent
from calotype.images.pixels import spell
from calotype.jobs.context import Encodings, JobContext, WorkMeter
from calotype.jobs.metadata import Record
from calotype.jobs.setup import effective_options
from calotype.jobs.workflows import Workflow
from calotype.library import display_name
from calotype.models.base import Defaults
from calotype.models.presets import Preset
from calotype.request import LANCZOS, OPTIONS, Request
from calotype.request.request import nth_picture, seeded
from calotype.runtime import JobPlan, Runtime
from calotype.system.units import memory_size

_HEEDED_BY_AN_UPSCALE = frozenset({"image", "upscaler", "fix_faces"}).union(
    name for name, option in OPTIONS.items() if option.group in ("upscale", "machine")
)


class PictureJob:
    """Making one traces and plans it; iterating over `events` runs it."""

    def __init__(self, workflow: Workflow, runtime: Runtime) -> None:
        self._workflow, self._runtime = workflow, runtime
        # numpy keeps every value in f32, which takes twice the room.
        memory = runtime.plan([]).forecast.budget // (2 if runtime.path == "cpu" else 1)
        # An upscale or a control's map comes between a model's pictures, so that model stays.
        plan = runtime.plan(workflow.stages(memory), visiting=workflow.setup is None)
        self.plan = _counting_pictures(plan, workflow)

    def events(
        self, encodings: Encodings, is_stopped: Callable[[], bool], planning: float
    ) -> Iterator[Event]:
        """`planning` is the seconds that went before."""
        workflow, request = self._workflow, seeded(self._workflow.request)
        if all(plan.is_exact for plan in self.plan.plans):
            request = replace(request, precision="exact")  # a picture records what was used
        self._runtime.begin(self.plan, cancelled=is_stopped)
        forecast = self.plan.forecast
        job = JobContext(request, workflow.size, self._runtime, forecast, WorkMeter(0), encodings)
        if workflow.is_one_batch:
            job.count = max(each.together(job) for each in workflow.operations)
        job.progress.expect(job.count * sum(each.work for each in workflow.operations))
        job.seconds["plan"] = planning
        for event in self._events(job, request):
            while self._runtime.incidents:
                yield NoticeEvent(self._runtime.incidents.pop(0))
            yield event

    def _events(self, job: JobContext, request: Request) -> Iterator[Event]:
        workflow = self._workflow
        if workflow.model:
            workflow.model.applied.activate()
        record = Record(workflow)
        yield from map(NoticeEvent, workflow.all_notices())
        if workflow.model and (workflow.request.precision, request.precision) == ("fast", "exact"):
            yield NoticeEvent("8-bit matmuls gain nothing here, so the exact ones are used.")
        if self.plan.forecast.verdict == "streams":
            yield NoticeEvent(self.plan.forecast.advice)
        yield job.memory()
        start = [workflow.start()]
        for preparation in workflow.preparations:
            yield from preparation.prepare(job)
        for index in range(job.count):
            own = nth_picture(request, index)
            job.index, job.request = index, own
            # Operations work in place. The last picture takes the start itself, and lets go of it.
            is_last = index == job.count - 1
            photo = start.pop() if is_last else start[0].with_values(start[0].values.copy())
            for operation in workflow.operations:
                photo = yield from operation.run(job, photo)
            seconds = {name: spent for name, spent in job.seconds.items() if spent}
            metadata = record.metadata(own) if workflow.is_recorded else {}
            yield ImageEvent(photo, index, own.seed or 0, own, seconds, metadata)


def _counting_pictures(plan: JobPlan, workflow: Workflow) -> JobPlan:
    needed, free = workflow.picture_bytes, psutil.virtual_memory().available
    plan = replace(plan, forecast=replace(plan.forecast, picture_bytes=needed))
    if needed <= free:
        return plan
    advice = (
        f"A picture of {spell(workflow.size)} needs {memory_size(needed)} of RAM and "
        f"{memory_size(free)} is free. Choose a smaller picture or close other programs."
    )
    return replace(plan, forecast=replace(plan.forecast, verdict="cannot-run", advice=advice))


@dataclass(frozen=True)
class Description:
    name: str
    path: Path
    family: str
    is_demo: bool
    parts: Mapping[str, Path]  # by role
    defaults: Defaults
    preset: Preset | None  # settings to offer, where a name says that few steps suffice
    request: Request  # with every default filled in
    size_multiple: int
    size: tuple[int, int]  # of the finished picture
    effective: frozenset[str]  # the fields of Request that this model heeds, at this CFG
    tokens: int
    negative_tokens: int | None  # None where the negative prompt has no effect
    notices: tuple[str, ...]
    inpainting: bool = False  # it sees around a mask, so it paints one best from pure noise


def describe(workflow: Workflow) -> Description:
    if (setup := workflow.setup) is None:
        return _of_an_upscale(workflow)
    model, path, counts = setup.model, setup.prepared.path, setup.text.token_counts
    return Description(
        name=display_name(path),
        path=path,
        family=model.family,
        is_demo=demo.is_demo(path),
        parts={role: part.path for role, part in model.parts.items()},
        defaults=model.defaults,
        preset=setup.preset,
        request=workflow.request,
        size_multiple=model.size_multiple,
        size=workflow.size,
        effective=effective_options(setup.request, model),
        tokens=counts[0],
        negative_tokens=counts[1] if len(counts) > 1 else None,
        notices=workflow.all_notices(),
        inpainting=model.inpainting,
    )


def _of_an_upscale(workflow: Workflow) -> Description:
    """Nothing is denoised, so the upscaler stands in the model's place."""
    path = next(iter(workflow.files("upscaler")), Path(LANCZOS))
    return Description(
        name=display_name(path),
        path=path,
        family="upscaler",
        is_demo=False,
        parts={},
        defaults=Defaults(size=max(workflow.size), steps=0, cfg=1, sampler="", schedule=""),
        preset=None,
        request=workflow.request,
        size_multiple=1,
        size=workflow.size,
        effective=_HEEDED_BY_AN_UPSCALE,
        tokens=0,
        negative_tokens=None,
        notices=workflow.all_notices(),
    )

"""Plans a workflow for a device, and runs it as a generator of events."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import psutil

from calotype.events import Event, ImageEvent, NoticeEvent
from calotype.jobs.progress import Progress
from calotype.jobs.record import Record
from calotype.jobs.running import Encodings, Running
from calotype.jobs.sizes import spell
from calotype.jobs.workflow import Workflow
from calotype.request import Request
from calotype.request.request import nth_picture, seeded
from calotype.runtime import JobPlan, Runtime
from calotype.runtime.job import describe_size


class Job:
    """Making one traces and plans it; iterating over `events` runs it."""

    def __init__(self, workflow: Workflow, runtime: Runtime) -> None:
        self._workflow, self._runtime = workflow, runtime
        # numpy keeps every value in f32, which takes twice the room.
        memory = runtime.plan([]).forecast.budget // (2 if runtime.path == "cpu" else 1)
        self.plan = _counting_pictures(runtime.plan(workflow.stages(memory)), workflow)

    def events(
        self, encodings: Encodings, is_stopped: Callable[[], bool], planning: float
    ) -> Iterator[Event]:
        """`planning` is the seconds that went before."""
        workflow, request = self._workflow, seeded(self._workflow.request)
        if not any(plan.eight_bit for plan in self.plan.plans):
            request = replace(request, precision="exact")  # a picture records what was used
        self._runtime.begin(self.plan, cancelled=is_stopped)
        progress = Progress(request.count * sum(each.work for each in workflow.operations))
        forecast = self.plan.forecast
        job = Running(request, workflow.size, self._runtime, forecast, progress, encodings)
        job.seconds["plan"] = planning
        for event in self._events(job, request):
            while self._runtime.incidents:
                yield NoticeEvent(self._runtime.incidents.pop(0))
            yield event

    def _events(self, job: Running, request: Request) -> Iterator[Event]:
        workflow = self._workflow
        if workflow.model:
            workflow.model.applied.activate()
        record = Record(workflow)
        yield from map(NoticeEvent, workflow.all_notices())
        if workflow.model and (workflow.request.precision, request.precision) == ("fast", "exact"):
            yield NoticeEvent("8-bit products gain nothing here, so the exact ones are used.")
        if self.plan.forecast.verdict == "streams":
            yield NoticeEvent(self.plan.forecast.advice)
        yield job.memory()
        start = [workflow.start()]
        for preparation in workflow.preparations:
            yield from preparation.prepare(job)
        for index in range(request.count):
            own = nth_picture(request, index)
            job.index, job.request = index, own
            # Operations work in place. The last picture takes the start itself, and lets go of it.
            is_last = index == request.count - 1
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
        f"A picture of {spell(workflow.size)} needs {describe_size(needed)} of RAM and "
        f"{describe_size(free)} is free. Choose a smaller picture or close other programs."
    )
    return replace(plan, forecast=replace(plan.forecast, verdict="cannot-run", advice=advice))

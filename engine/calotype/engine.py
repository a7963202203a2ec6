"""The one object that the window, the command line and scripts talk to."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import psutil
from cachetools import LRUCache

from calotype.adapters.lora import LoraReport
from calotype.errors import Cancelled, DeviceError, OptionName
from calotype.events import (
    DeviceInfo,
    Event,
    Forecast,
    ImageEvent,
    MemoryUse,
    NoticeEvent,
    StageEvent,
)
from calotype.jobs.context import Events
from calotype.jobs.job import Description, PictureJob, describe
from calotype.jobs.metadata import Record
from calotype.jobs.select import Selector
from calotype.jobs.workflows import Workflow, control_map, workflow_for
from calotype.jobs.writing import Writers, Writing, WritingJob
from calotype.jobs.written import WrittenPictures, as_typed, at_its_longest, joined
from calotype.library.model_cache import ModelCache
from calotype.models.base import Conditioning
from calotype.request import Request, rules
from calotype.request.options import Given
from calotype.request.request import seeded
from calotype.runtime import Runtime, gpu_troubles, list_devices, try_gpus_again
from calotype.system.collector import collector_paused
from calotype.system.tasks import Background, cancellable, check_cancelled

_KEPT_ENCODINGS = 8
_Prepared = TypeVar("_Prepared")
_Planned = TypeVar("_Planned")


class Engine:
    """Runs one job at a time, and keeps models loaded from one to the next.

    Every method may be called from any thread, also while a job runs.
    """

    def __init__(self) -> None:
        self._models = ModelCache()
        self._writers = Writers(self._models)
        self._encodings: LRUCache[Hashable, Conditioning] = LRUCache(_KEPT_ENCODINGS)
        # The runtime that holds the weights, and at most one more that only forecasts.
        self._runtimes: dict[tuple[object, ...], Runtime] = {}
        self._active: Runtime | None = None
        self._stop = threading.Event()
        self._running = threading.RLock()  # taken before _planning
        self._planning = threading.RLock()
        self._selector = Selector(self._running, self._make_room)

    def generate(self, request: Request) -> Iterator[Event]:
        """The job's events; it advances as they are read. An unfinished earlier job is stopped."""
        if not _writes(request):
            return self._start(partial(self._pictures, request))

        def written(stop: threading.Event) -> Iterator[Event]:
            plan = partial(
                self._planned, request, partial(self._writing, request), WritingJob, stop
            )
            return WrittenPictures(
                request, plan, partial(self._pictures, stop=stop), stop.is_set
            ).events()

        return self._start(written)

    def first_batch(self, request: Request) -> Iterator[Event]:
        """As `generate`, but only the first picture and those that are denoised with it."""
        if request.count == 1 or _writes(request):
            return self.generate(replace(request, count=1))

        def workflow() -> Workflow:
            return workflow_for(request, self._models).first_batch()

        return self._start(partial(self._job, request, workflow))

    def frame(self, request: Request, stop: threading.Event) -> Iterator[Event]:
        """As `generate`, but the picture has no metadata, so nothing is hashed or written.

        Setting `stop` ends this job, and no later one.
        """

        def workflow() -> Workflow:
            return replace(workflow_for(request, self._models), is_recorded=False)

        return self._start(partial(self._job, request, workflow), stop)

    def record(self, request: Request, picture: ImageEvent) -> dict[str, str]:
        """The metadata of a picture that `frame` has made for that request."""
        with self._planning:
            return Record(workflow_for(request, self._models)).metadata(picture.request)

    def write_prompt(self, request: Request, image: Given | None = None) -> Iterator[Event]:
        """As `generate`, for a job that ends in a PromptEvent: the request's prompt written out in
        its model's manner, or a description of `image`."""

        def events(stop: threading.Event) -> Iterator[Event]:
            writing = partial(self._writers.prepare, request, image, draws=False)
            job = yield from self._planned(request, writing, WritingJob, stop)
            yield from job.events([seeded(request).seed or 0], stop.is_set)

        return self._start(events)

    def control_map(self, request: Request, index: int = 0) -> Iterator[Event]:
        """As `generate`, for a job whose one picture is the map of that one of the controls."""
        request = replace(request, count=1)
        return self._start(partial(self._job, request, partial(control_map, request, index)))

    def selector(self) -> Selector:
        """It selects objects between two steps of any job, and `stop` leaves it alone."""
        return self._selector

    def stop(self) -> None:
        """Makes the current job's generator raise Cancelled."""
        self._stop.set()

    def forecast(self, request: Request, cancelled: Callable[[], bool] | None = None) -> Forecast:
        """The memory that `generate` would use. No weights are read.

        Raises Cancelled soon after `cancelled` first returns true.
        """
        with self._planning, cancellable(cancelled), collector_paused():
            runtime = self._runtime(request)
            if not _writes(request):
                return PictureJob(workflow_for(request, self._models), runtime).plan.forecast
            writing = WritingJob(self._writing(request), runtime)
            longest = at_its_longest(request, writing)
            picture = PictureJob(workflow_for(longest, self._models), runtime)
            return joined(writing.plan.forecast, picture.plan.forecast)

    def forecast_prompt(self, request: Request, image: Given | None = None) -> Forecast:
        """The memory that `write_prompt` would use."""
        with self._planning:
            writing = self._writers.prepare(request, image, draws=False)
            return WritingJob(writing, self._runtime(request)).plan.forecast

    def describe(self, request: Request) -> Description:
        with self._planning:
            return describe(workflow_for(request, self._models))

    def lora_report(self, request: Request, file: str | Path) -> LoraReport:
        """How well a LoRA fits the request's model."""
        with self._planning:
            return self._models.lora_report(request, file)

    def device(self, request: Request) -> DeviceInfo:
        with self._planning:
            return self._runtime(request).info

    def devices(self) -> tuple[DeviceInfo, ...]:
        """Those that `Request.device` can name."""
        return tuple(list_devices())

    def gpu_troubles(self) -> list[str]:
        """Why a GPU path is avoided, and how the last run ended if it was killed."""
        return list(gpu_troubles())

    def try_gpus_again(self) -> None:
        """Forgets those troubles, and closes the device so that the next job chooses afresh."""
        self.close()
        try_gpus_again()

    def memory(self) -> MemoryUse:
        runtime = self._active or next(iter(list(self._runtimes.values())), None)
        use = runtime.usage() if runtime else MemoryUse(ram=psutil.Process().memory_info().rss)
        return self._selector.counted_in(use)

    def unload(self) -> None:
        """Stops any job, frees the device's memory and lets go of the model files."""
        self.stop()
        with self._running, self._planning:
            if self._active:
                self._active.unload()
            self._selector.close()
            self._models.clear()
            self._writers.clear()
            self._encodings.clear()

    def close(self) -> None:
        """Unloads, and closes the device. A later job opens it again."""
        self.stop()
        with self._running, self._planning:
            self.unload()
            self._active = None
            self._close_spare_runtimes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(
        self,
        events: Callable[[threading.Event], Iterator[Event]],
        stop: threading.Event | None = None,
    ) -> Iterator[Event]:
        self._stop.set()
        self._stop = stop = stop or threading.Event()
        return self._supervised(events(stop), stop)

    def _supervised(self, events: Iterator[Event], stop: threading.Event) -> Iterator[Event]:
        """The lock is held only while the job works, so an abandoned generator blocks nothing."""
        while True:
            with self._running:
                if stop.is_set():
                    raise Cancelled
                try:
                    event = next(events, None)
                except MemoryError:
                    raise DeviceError(
                        "This computer ran out of RAM. Close other programs or lower ",
                        OptionName("size"),
                        ".",
                    ) from None
            if event is None:
                return
            yield event

    def _job(
        self, request: Request, workflow: Callable[[], Workflow], stop: threading.Event
    ) -> Iterator[Event]:
        started = time.perf_counter()
        job = yield from self._planned(request, workflow, PictureJob, stop)
        yield from job.events(self._encodings, stop.is_set, time.perf_counter() - started)

    def _pictures(self, request: Request, stop: threading.Event) -> Iterator[Event]:
        return self._job(request, partial(workflow_for, request, self._models), stop)

    def _writing(self, request: Request) -> Writing:
        workflow_for(as_typed(request), self._models)  # its mistakes should not wait for the words
        return self._writers.prepare(request, draws=True)

    def _planned(
        self,
        request: Request,
        prepare: Callable[[], _Prepared],
        plan: Callable[[_Prepared, Runtime], _Planned],
        stop: threading.Event,
    ) -> Events[_Planned]:
        yield StageEvent("plan")
        self._selector.unload()
        job, notices = Background(lambda: self._take_up(request, prepare, plan, stop)).result(stop)
        yield from map(NoticeEvent, notices)
        return job

    def _take_up(
        self,
        request: Request,
        prepare: Callable[[], _Prepared],
        plan: Callable[[_Prepared, Runtime], _Planned],
        stop: threading.Event,
    ) -> tuple[_Planned, list[str]]:
        """Plans the job, and makes its device the active one."""
        with self._planning, cancellable(stop.is_set), collector_paused():
            check_cancelled()  # a later job may be running by now
            # Opening a GPU is mostly waiting for its driver, so the files are read meanwhile.
            opening = Background(lambda: self._runtime(request))
            try:
                made = prepare()
            finally:
                opening.wait()
            runtime = opening.result(stop)
            is_new = runtime is not self._active
            if is_new:
                self._active = runtime
                self._close_spare_runtimes()
                self._encodings.clear()  # each device rounds in its own way
            return plan(made, runtime), list(runtime.notices) if is_new else []

    def _make_room(self, allowed: int | None) -> None:
        if self._active and allowed is not None and self._active.usage().device > allowed:
            self._active.release()

    def _runtime(self, request: Request) -> Runtime:
        options = rules.values_of(request, rules.OF_DEVICE)
        key = tuple(options.values())
        if key not in self._runtimes:
            self._close_spare_runtimes()
            self._runtimes[key] = Runtime(**options)
        return self._runtimes[key]

    def _close_spare_runtimes(self) -> None:
        for key, runtime in list(self._runtimes.items()):
            if runtime is not self._active:
                del self._runtimes[key]
                runtime.close()


def _writes(request: Request) -> bool:
    return request.write_prompt and request.uses_model

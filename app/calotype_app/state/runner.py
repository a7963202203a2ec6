"""Feeds the queue to the engine, one picture at a time."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSize

import calotype
from calotype import Cancelled, DeviceError, Event, ImageEvent, InputError, demo
from calotype_app.state.messages import Messages, Remedy, explain, in_window_terms
from calotype_app.state.observable import Observable
from calotype_app.state.queue import Job, Queue
from calotype_app.state.viewer import Viewer
from calotype_app.worker import generation
from calotype_app.worker.lane import Lane
from calotype_app.worker.pictures import to_qimage


@dataclass(frozen=True)
class Progress:
    job_id: int
    stage: str = "Starting"
    step: tuple[int, int] | None = None
    step_seconds: float = 0
    fraction: float = 0  # of this picture
    seconds_left: float | None = None  # of the whole job
    stopping: bool = False


@dataclass(frozen=True)
class Finished:
    path: Path
    seconds: float


@dataclass(frozen=True)
class Folders:
    output: Observable[Path]
    refuge: Path  # takes the pictures that the output folder will not


class Runner:
    """Pausing and reordering take effect between pictures; stopping, at once."""

    def __init__(
        self,
        engine: calotype.Engine,
        queue: Queue,
        folders: Folders,
        lane: Lane,
        viewer: Viewer,
        messages: Messages,
    ) -> None:
        self.progress = Observable[Progress | None](None)
        self.finished = Observable[Finished | None](None)
        self.rescued = Observable[Path | None](None)  # the last picture back from the refuge
        self.stage_peaks = Observable[Mapping[str, int]]({})
        self._engine, self._queue, self._folders, self._lane = engine, queue, folders, lane
        self._viewer, self._messages = viewer, messages
        self._stop = threading.Event()
        self._unsaved: tuple[Job, ImageEvent] | None = None
        self._began = 0.0
        self._told = {demo.NOTICE}  # each notice is given once; this one stands by the chooser
        self._news: list[str] = []
        self._last_failed = -1
        self._paused_for_output = False

    def follow_queue(self) -> None:
        self._queue.jobs.on_change(lambda _: self._advance())
        self._queue.paused.on_change(lambda _: self._advance())
        self._empty_refuge()

    def output_chosen(self) -> None:
        self._empty_refuge()
        if self._paused_for_output:
            self._queue.paused.set(False)

    def last_failed(self) -> Job | None:
        return self._queue.find(self._last_failed)

    def retry(self, job: Job, **changes: Any) -> None:
        self._queue.change(job.id, failure="", request=replace(job.request, **changes))
        self._queue.paused.set(False)

    def cancel(self, job_id: int) -> None:
        self._queue.remove(job_id)
        if self.progress.value and self.progress.value.job_id == job_id:
            self.progress.update(stopping=True)
            self._interrupt()

    def stop(self) -> None:
        if self.progress.value:
            self.cancel(self.progress.value.job_id)

    def shut_down(self, timeout: float) -> None:
        """Abandon the picture in the making, unless it is done. Its job stays in the queue."""
        self._queue.paused.set(True)
        self._interrupt()
        self._lane.submit(self._engine.close)
        self._lane.flush(timeout)
        self._lane.deliver()

    def _interrupt(self) -> None:
        self._stop.set()
        self._engine.stop()

    def _advance(self) -> None:
        if self.progress.value or self._queue.paused.value:
            return
        if self._unsaved:
            (job, picture), self._unsaved = self._unsaved, None
            self._begin(job, lambda: picture)
        elif waiting := self._queue.waiting():
            self._begin(waiting[0], lambda: self._generate(waiting[0]))

    def _begin(self, job: Job, make: Callable[[], ImageEvent]) -> None:
        def work() -> generation.Outcome:
            picture = make()
            folders = self._folders
            return generation.save_picture(picture, folders.output.value, folders.refuge)

        self._stop.clear()
        self._news.clear()
        self._began = time.monotonic()
        self.progress.set(Progress(job.id))
        self._lane.submit(
            work, lambda outcome: self._done(job, outcome), lambda error: self._failed(job, error)
        )

    def _generate(self, job: Job) -> ImageEvent:
        """On the worker thread."""
        self._viewer.wait_for_inputs()  # for the job's own record, and for a mask just painted
        size = QSize(*self._engine.describe(job.request).size)
        return generation.make_picture(
            self._engine,
            job.request,
            lambda event: self._lane.post(self._heard, job, size, event),
            self._stop,
        )

    def _heard(self, job: Job, size: QSize, event: Event) -> None:
        match event:
            case calotype.StageEvent():
                self.progress.update(stage=event.label, step=None)
            case calotype.StepEvent():
                picture_seconds = time.monotonic() - self._began + event.seconds_left
                self.progress.update(
                    step=(event.step, event.steps),
                    step_seconds=event.seconds,
                    fraction=event.fraction,
                    seconds_left=event.seconds_left + self._rest_of(job, picture_seconds),
                )
            case calotype.PreviewEvent():
                self._viewer.show_preview(to_qimage(event.pixels), size)
            case calotype.MemoryEvent():
                self.stage_peaks.set(dict(event.stage_peaks))
            case calotype.NoticeEvent() if event.text not in self._told:
                self._told.add(event.text)
                self._news.append(in_window_terms(event.text))
                self._messages.tell(" ".join(self._news))

    def _rest_of(self, job: Job, picture_seconds: float) -> float:
        """The time that the job's later pictures will take."""
        if job.made > 1 and self.finished.value:  # the first one's includes loading
            picture_seconds = self.finished.value.seconds
        return picture_seconds * (job.request.count - 1)

    def _done(self, job: Job, outcome: generation.Outcome) -> None:
        self._viewer.show_result(to_qimage(outcome.picture.pixels), outcome.path)
        if outcome.path:
            self._queue.picture_made(job.id)
            self.finished.set(Finished(outcome.path, time.monotonic() - self._began))
        else:
            self._unsaved = (job, outcome.picture)
        self._paused_for_output = outcome.error is not None
        if outcome.error:
            self._queue.paused.set(True)
            safe = f"in {self._folders.refuge}" if outcome.path else "while Calotype stays open"
            sequel = f"The picture is safe {safe}, and the queue is paused."
            self._messages.fail(outcome.error, Remedy.CHOOSE_OUTPUT, sequel)
        else:
            self._empty_refuge()
        self._rest()

    def _failed(self, job: Job, error: Exception) -> None:
        self._viewer.drop_preview()
        if not isinstance(error, Cancelled):
            self._last_failed = job.id
            self._queue.change(job.id, failure=explain(error))
            on_gpu = isinstance(error, DeviceError) and job.request.device != "cpu"
            remedy = Remedy.EDIT_JOB if isinstance(error, InputError) else Remedy.RETRY
            self._messages.fail(error, Remedy.RETRY_ON_CPU if on_gpu else remedy)
        self._rest()

    def _rest(self) -> None:
        self.progress.set(None)
        self._advance()

    def _empty_refuge(self) -> None:
        refuge, output = self._folders.refuge, self._folders.output.value

        def work() -> Path | None:
            with suppress(InputError):  # they stay safe where they are
                return generation.bring_home(refuge, output)
            return None

        def done(moved: Path | None) -> None:
            if moved:
                self.rescued.set(moved)
                if self._viewer.path and self._viewer.path.parent == refuge:
                    self._viewer.open(moved)

        self._lane.submit(work, done)

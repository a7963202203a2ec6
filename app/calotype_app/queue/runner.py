"""Feeds the queue to the engine, one picture or one small batch at a time."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, QSize, Signal
from PySide6.QtGui import QImage

import calotype
from calotype import Cancelled, Event, ImageEvent, demo
from calotype_app.canvas.viewer import Viewer
from calotype_app.core.messages import explain, in_window_terms
from calotype_app.core.phrases import counted, duration
from calotype_app.core.pictures import to_qimage
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.queue.job_inputs import moves_of
from calotype_app.queue.jobs import Queue, QueuedJob, with_moved_pictures
from calotype_app.queue.output import Output, Saved, make_pictures
from calotype_app.queue.timings import Timings

_ONE_OFF_STAGES = ("plan", "load")  # which the next picture does not go through again

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobProgress:
    job_id: int
    stage: str = "Starting"
    step: tuple[int, int] | None = None
    step_seconds: float = 0
    pictures: int = 1  # that are made together
    fraction: float = 0  # of those
    seconds_left: float | None = None  # likewise
    stopping: bool = False


@dataclass(frozen=True)
class Run:
    """What was done between the queue's last rest and its next."""

    began: float
    pictures: int = 0
    failures: int = 0
    seconds: float = 0

    @property
    def summary(self) -> str:
        made = f" {self.pictures:,} pictures" if self.pictures != 1 else ""
        failed = f"; {counted(self.failures, 'job')} failed" if self.failures else ""
        return f"Finished{made} in {duration(self.seconds)}{failed}"


@dataclass(frozen=True, eq=False)
class _Made:
    job: QueuedJob
    picture: ImageEvent
    image: QImage


class Runner(QObject):
    """Pausing and reordering take effect between pictures; stopping, at once.

    A picture is saved while the next is being made.
    """

    heard = Signal(object, object)  # the Job, and each Event of the engine
    saved = Signal(object, object)  # the Job, and its picture's Path
    failed = Signal(object, object)  # the Job, which stays in the queue, and the exception

    def __init__(self, services: Services, queue: Queue, output: Output, viewer: Viewer) -> None:
        super().__init__()
        self.progress = Watched[JobProgress | None](None)
        self.working = Watched(False)  # from the first picture's start until the last is saved
        self.last_run = Watched[Run | None](None)
        self.stage_peaks = Watched[Mapping[str, int]]({})
        self.measured_model: object = None  # whose peaks those are
        #: Says whether it has taken a picture, which then stays out of the output folder.
        self.keeps: Callable[[QueuedJob, ImageEvent], bool] = lambda job, picture: False
        self.timings = Timings(services.settings)
        self._engine, self._writer = services.engine, services.writer
        self._messages = services.messages
        self._worker = services.engine_worker
        self._queue, self._output, self._viewer = queue, output, viewer
        self._stop = threading.Event()
        self._saving: list[_Made] = []
        self._unsaved: list[_Made] = []  # that no disk would take
        self._run = Run(0)
        self._began = 0.0
        self._told: set[str] = set()
        self._paused_for_output = False
        queue.jobs.changed.connect(self._advance)
        queue.paused.changed.connect(self._advance)
        output.chosen.connect(self._output_chosen)

    def seconds_left(self) -> float | None:
        """Of the whole queue, where that can be told."""
        progress = self.progress.value
        work = self._queue.work - Counter(made.job.workload for made in self._saving)
        running = self._queue.find(progress.job_id) if progress else None
        if not (progress and running) or progress.seconds_left is None:
            return self.timings.seconds(work)
        rest = self.timings.seconds(work - Counter({running.workload: progress.pictures}))
        return None if rest is None else rest + progress.seconds_left

    def repeat_notices(self) -> None:
        """Each notice is given once for all the pictures of one click."""
        self._told.clear()

    def retry(self, job_id: int, **changes: Any) -> None:
        if job := self._queue.find(job_id):
            request = replace(job.request, **changes)
            self._queue.change([job_id], failure="", awaited_file="", request=request)
            self._queue.paused.set(False)

    def cancel(self, job_ids: Collection[int]) -> list[QueuedJob]:
        """Returns the jobs that have left the queue."""
        progress = self.progress.value
        if progress and progress.job_id in job_ids:
            self.progress.update(stopping=True)
            self._interrupt()
        return self._queue.remove(job_ids)

    def cancel_with_undo(self, job_ids: Collection[int], verb: str = "Removed") -> None:
        if jobs := self.cancel(job_ids):
            pictures = sum(job.request.count for job in jobs)
            what = "the job" if len(jobs) == 1 else counted(len(jobs), "job")
            left = f", with {pictures:,} pictures still to make" if pictures > len(jobs) else ""
            self._messages.offer_undo(f"{verb} {what}{left}.", lambda: self._queue.put_back(jobs))

    def clear(self) -> None:
        self.cancel_with_undo({job.id for job in self._queue.jobs.value})

    def stop(self) -> None:
        if self.progress.value:
            self.cancel_with_undo([self.progress.value.job_id], "Stopped")

    def shut_down(self, timeout: float) -> None:
        """Abandon the picture in the making, unless it is done. Its job stays in the queue."""
        self._queue.paused.set(True)
        self._interrupt()
        self._worker.submit(self._engine.close)
        self._worker.finish(timeout)

    def _interrupt(self) -> None:
        self._stop.set()
        self._engine.stop()

    def _output_chosen(self) -> None:
        if self._paused_for_output:
            self._queue.paused.set(False)

    def _advance(self) -> None:
        if not self.progress.value and not self._queue.paused.value:
            while self._unsaved:
                self._save(self._unsaved.pop(0))
            if len(self._saving) < 2:  # a slow disk must not let pictures pile up in memory
                self._begin_next()
        if self.working.value and not self.progress.value and not self._saving:
            self.last_run.set(replace(self._run, seconds=time.monotonic() - self._run.began))
            self.working.set(False)

    def _begin_next(self) -> None:
        for job in self._queue.jobs.value:
            in_hand = sum(made.job.id == job.id for made in self._saving)
            if not job.failure and in_hand < job.request.count:
                self._begin(job, job.request_after(in_hand))
                return

    def _begin(self, job: QueuedJob, request: calotype.Request) -> None:
        def make() -> list[_Made]:
            self._writer.flush()  # the job's own record, and a picture just pasted
            current, wanted = job, request
            moves, absence = moves_of(job.inputs or {})
            if moves:
                current, wanted = job.following(moves), with_moved_pictures(request, moves)
                self._worker.post(self._queue.follow_moves, job.id, moves)
            if absence:
                raise absence
            report = partial(self._worker.post, self._heard, current)
            pictures = make_pictures(self._engine, wanted, report, self._stop)
            return [_Made(current, each, to_qimage(each.pixels)) for each in pictures]

        self._stop.clear()
        self._began = time.monotonic()
        self.progress.set(JobProgress(job.id))
        if not self.working.value:
            self._run = Run(self._began)
            self.working.set(True)
        self._worker.submit(make, self._made, partial(self._failed, job))

    def _heard(self, job: QueuedJob, event: Event) -> None:
        self.heard.emit(job, event)
        match event:
            case calotype.StageEvent():
                self.progress.update(stage=event.label, step=None)
            case calotype.StepEvent():
                self.progress.update(
                    step=(event.step, event.steps),
                    step_seconds=event.seconds,
                    pictures=event.pictures,
                    fraction=event.fraction,
                    seconds_left=event.seconds_left,
                )
            case calotype.PreviewEvent() if "document" not in job.notes:
                image = to_qimage(event.pixels)
                self._viewer.show_preview(image, QSize(*event.size) if event.size else image.size())
            case calotype.MemoryEvent():
                self.measured_model = job.request.model
                self.stage_peaks.set(dict(event.stage_peaks))
            # The demo's notice stands by the chooser.
            case calotype.NoticeEvent() if event.text not in {demo.NOTICE, *self._told}:
                self._told.add(event.text)
                self._messages.tell_also(in_window_terms(event.text))

    def _made(self, batch: list[_Made]) -> None:
        seconds, last = time.monotonic() - self._began, batch[-1]
        one_off = sum(last.picture.seconds.get(stage, 0) for stage in _ONE_OFF_STAGES)
        each = max(seconds - one_off, 0) / len(batch)
        self.timings.learn(last.job.request, last.picture.request, each)
        logger.info("Made %s in %.1f s", counted(len(batch), "picture"), seconds)
        for made in batch:
            self.heard.emit(made.job, made.picture)
            if self.keeps(made.job, made.picture):
                self._run = replace(self._run, pictures=self._run.pictures + 1)
                self._queue.picture_made(made.job.id)
            else:
                self._viewer.show_result(made.image)
                self._save(made)
        self._rest()

    def _save(self, made: _Made) -> None:
        self._saving.append(made)
        self._output.save(made.picture, partial(self._saved, made), made.job.notes.get("board", ""))

    def _saved(self, made: _Made, saved: Saved) -> None:
        self._paused_for_output = saved.error is not None
        if saved.error:
            self._queue.paused.set(True)
        if saved.path:
            self._run = replace(self._run, pictures=self._run.pictures + 1)
            self._viewer.name_result(made.image, saved.path)
            self.saved.emit(made.job, saved.path)
        self._saving.remove(made)  # only now, or a slot that adds a job would start this one again
        if saved.path:
            self._queue.picture_made(made.job.id)
        else:
            self._unsaved.append(made)
        self._advance()

    def _failed(self, job: QueuedJob, error: BaseException) -> None:
        self._viewer.drop_preview()
        if not isinstance(error, Cancelled):
            self._run = replace(self._run, failures=self._run.failures + 1)
            self._queue.change([job.id], failure=explain(error))
            self.failed.emit(self._queue.find(job.id) or job, error)
        self._rest()

    def _rest(self) -> None:
        self.progress.set(None)
        self._advance()

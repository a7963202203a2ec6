"""What becomes of a job that fails, and of the queue that the last run left."""

import os
import time
from collections import deque
from pathlib import Path

from PySide6.QtCore import QTimer

from calotype import DeviceError, InputError, Request, errors, library, provenance
from calotype.provenance import Content
from calotype.system.files import Stamp, stamp_of
from calotype_app.core.messages import Action, Messages, explain, in_window_terms
from calotype_app.core.services import Services
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.draft import Draft
from calotype_app.queue.jobs import Queue, QueuedJob
from calotype_app.queue.runner import Runner

POLL_MS = 2000
SEARCH_SHARE = 0.05  # of the time, at most, goes to looking for pictures that are gone
Stamps = dict[str, Stamp | int | None]
_ANY_FILE_FOR = "any file for:"  # and a model; awaited by a job that names no path
MAX_DEATHS = 4  # the engine gives up one GPU path after another, down to the CPU


class Failures:
    def __init__(
        self, runner: Runner, queue: Queue, draft: Draft, worker: SerialWorker, messages: Messages
    ) -> None:
        self._runner, self._queue, self._draft, self._messages = runner, queue, draft, messages
        self._worker = worker  # since a drive that has gone can take seconds to say so
        self._shown = -1  # the id of the job that the error is about
        self._when_failed: Stamps = {}
        self._last_seen: Stamps = {}
        self._sought = deque[Content]()  # those that this round of searches has yet to reach
        self._next_search = 0.0
        self._poll = QTimer(interval=POLL_MS)
        self._poll.timeout.connect(self._look_for_files)
        self._poll.start()
        runner.failed.connect(self._examine)
        queue.jobs.changed.connect(self._withdraw_if_mended)

    def _examine(self, job: QueuedJob, error: BaseException) -> None:
        def find() -> Stamps:
            file = str(_file_at_fault(job.request, error) or "")
            if not file and isinstance(error, errors.NotInstalled):
                file = f"{_ANY_FILE_FOR}{job.request.model or ''}"
            return {file: _stamp(file)} if file else {}

        if job.lasting:  # the others are for programs, which are told instead
            self._worker.submit(find, lambda stamps: self._report(job, error, stamps))

    def _report(self, job: QueuedJob, error: BaseException, stamps: Stamps) -> None:
        if isinstance(error, DeviceError) and job.request.device != "cpu":
            action = Action(
                "Try on the CPU", lambda: self._runner.retry(job.id, device="cpu", kernels="auto")
            )
        elif isinstance(error, InputError):
            action = Action("Edit the job", lambda: self._edit(job))
        else:
            action = Action("Try again", lambda: self._runner.retry(job.id))
        self._when_failed |= stamps
        for file in stamps:
            self._hold(job, file, explain(error))
        sequel = "The job stays queued, and runs once that file is in order." if stamps else ""
        self._shown = job.id
        self._messages.fail(error, action, sequel, topic=self)

    def _hold(self, job: QueuedJob, file: str, failure: str) -> None:
        """A night's jobs with the same model would each fail in turn."""
        ids = [job.id]
        if job.request.model == file:
            running = self._runner.progress.value
            waiting = (each for each in self._queue.jobs.value if each.lasting and not each.failure)
            alike = (each.id for each in waiting if each.request.model == file)
            ids += [each for each in alike if not running or each != running.job_id]
        self._queue.change(ids, failure=failure, awaited_file=file)

    def _look_for_files(self) -> None:
        files = {job.awaited_file for job in self._queue.jobs.value if job.awaited_file}
        if files and not self._worker.busy:
            self._worker.submit(lambda: {f: _stamp(f) for f in files}, self._release)
            if time.monotonic() >= self._next_search:
                self._search()

    def _search(self) -> None:
        """For one awaited picture, which may have turned up elsewhere, and on while they do."""
        if not self._sought:
            self._sought += dict.fromkeys(filter(None, map(_awaited, self._queue.jobs.value)))
        if not self._sought:
            return
        content, began = self._sought.popleft(), time.monotonic()

        def done(found: Path | None) -> None:
            if found is None:
                self._next_search = began + (time.monotonic() - began) / SEARCH_SHARE
                return
            ready = [job.id for job in self._queue.jobs.value if _awaited(job) == content]
            self._queue.change(ready, failure="", awaited_file="")
            self._search()

        self._worker.submit(lambda: provenance.locate(content), done)

    def _release(self, stamps: Stamps) -> None:
        """A file that is still being copied differs from one look to the next."""
        back = {
            file
            for file, stamp in stamps.items()
            if stamp and stamp == self._last_seen.get(file) and stamp != self._when_failed.get(file)
        }
        self._last_seen = stamps
        ready = [job.id for job in self._queue.jobs.value if job.awaited_file in back]
        self._queue.change(ready, failure="", awaited_file="")

    def _edit(self, job: QueuedJob) -> None:
        def undo() -> None:
            bring_back_draft()
            self._queue.put_back(removed)

        bring_back_draft = self._draft.snapshot()
        self._draft.restore(job.settings)
        removed = self._queue.remove([job.id])
        self._messages.offer_undo("The job has left the queue for the controls.", undo)

    def _withdraw_if_mended(self) -> None:
        job = self._queue.find(self._shown)
        if job is None or not job.failure:
            self._messages.withdraw(self)


def _stamp(awaited: str) -> Stamp | int | None:
    if awaited.startswith(_ANY_FILE_FOR):
        return library.holdings(awaited.removeprefix(_ANY_FILE_FOR) or None)
    return stamp_of(Path(awaited))


def _awaited(job: QueuedJob) -> Content | None:
    return job.inputs.get(job.awaited_file) if job.inputs else None


def _file_at_fault(request: Request, error: BaseException) -> Path | None:
    if not isinstance(error, InputError):
        return None
    named = (each.file for each in request.files())
    paths = (Path(each) for each in named if isinstance(each, str) and Path(each).is_absolute())
    return next((path for path in paths if not os.path.lexists(path)), error.message.file)


class Recovery:
    """After a close, the jobs wait for a click: the user may have wanted to be rid of them.

    After a death they go on by themselves, unless that brought the process down again.
    """

    def __init__(self, services: Services, queue: Queue, runner: Runner) -> None:
        self._services, self._queue, self._runner = services, queue, runner
        #: What the next start finds if the process dies now: deaths with no picture between them.
        self._deaths = services.settings.remembered("deaths", 0, int, int)
        self._deaths_so_far = self._deaths.value
        self.retry_gpu = Action("Try the GPU again", self._retry_gpu)
        runner.working.changed.connect(self._record)
        runner.saved.connect(self._survived)

    def start(self) -> None:
        self._queue.load(self._loaded)

    def close(self) -> None:
        self._deaths.set(0)

    def _loaded(self, waiting: int) -> None:
        services = self._services
        if waiting:
            services.page.set("studio")
        services.engine_worker.submit(
            services.engine.gpu_troubles, lambda troubles: self._explain(waiting, troubles)
        )

    def _explain(self, waiting: int, troubles: list[str]) -> None:
        deaths, action = self._deaths_so_far, None
        is_avoided = any(
            errors.Message(each).remedy is errors.Remedy.RETRY_GPU for each in troubles
        )
        said = list(map(in_window_terms, troubles))
        if deaths and not troubles:
            said.append("Calotype ended unexpectedly during a job.")
        if waiting and (deaths == 1 or (is_avoided and 0 < deaths < MAX_DEATHS)):
            said.append("The queue goes on from where it was.")
            self._queue.paused.set(False)
        elif waiting and self._queue.paused.value:
            jobs = "A job was" if waiting == 1 else f"{waiting:,} jobs were"
            again = "That has happened before, so the queue is paused: its first job may be why."
            said.append(again if deaths else f"{jobs} unfinished when Calotype last closed.")
            action = self._queue.resume
        if waiting and self._queue.differences:
            said += ["A waiting job may differ.", *self._queue.differences]
        if action:
            self._services.messages.tell(" ".join(said), action, topic=self._queue)
        elif said:
            self._services.messages.tell(" ".join(said), self.retry_gpu if is_avoided else None)
        if not waiting:
            self._survived()

    def _retry_gpu(self) -> None:
        services = self._services
        services.engine_worker.submit(
            services.engine.try_gpus_again,
            lambda _: services.messages.confirm("The next job tries the GPU again."),
        )

    def _survived(self) -> None:
        if self._deaths_so_far:
            self._deaths_so_far = 0
            self._record()

    def _record(self) -> None:
        self._deaths.set(self._deaths_so_far + 1 if self._runner.working.value else 0)
        self._services.settings.save()

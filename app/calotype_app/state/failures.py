"""What becomes of a job that fails. One that lacks a file runs when the file is back."""

import os
import time
from collections import deque
from pathlib import Path

from PySide6.QtCore import QTimer

from calotype import DeviceError, InputError, Request, provenance
from calotype.provenance import Content
from calotype.request_files import named_files
from calotype.system.files import Stamp, stamp_of
from calotype_app.state.draft import Draft
from calotype_app.state.messages import Action, Messages, explain
from calotype_app.state.queue import Job, Queue
from calotype_app.state.runner import Runner
from calotype_app.worker.serial import SerialWorker

POLL_MS = 2000
SEARCH_SHARE = 0.05  # of the time, at most, goes to looking for pictures that are gone

Stamps = dict[str, Stamp | None]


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

    def _examine(self, job: Job, error: BaseException) -> None:
        def find() -> Stamps:
            file = _file_at_fault(job.request, error)
            return {str(file): stamp_of(file)} if file else {}

        if job.lasting:  # the others are for programs, which are told instead
            self._worker.submit(find, lambda stamps: self._report(job, error, stamps))

    def _report(self, job: Job, error: BaseException, stamps: Stamps) -> None:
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

    def _hold(self, job: Job, file: str, failure: str) -> None:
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
            self._worker.submit(lambda: {f: stamp_of(Path(f)) for f in files}, self._release)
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

    def _edit(self, job: Job) -> None:
        def undo() -> None:
            bring_back_draft()
            self._queue.put_back(removed)

        bring_back_draft = self._draft.snapshot()
        self._draft.restore(job.request)
        removed = self._queue.remove([job.id])
        self._messages.offer_undo("The job has left the queue for the controls.", undo)

    def _withdraw_if_mended(self) -> None:
        job = self._queue.find(self._shown)
        if job is None or not job.failure:
            self._messages.withdraw(self)


def _awaited(job: Job) -> Content | None:
    return job.inputs.get(job.awaited_file) if job.inputs else None


def _file_at_fault(request: Request, error: BaseException) -> Path | None:
    if not isinstance(error, InputError):
        return None
    named = (each.file for each in named_files(request))
    paths = (Path(each) for each in named if isinstance(each, str) and Path(each).is_absolute())
    return next((path for path in paths if not os.path.lexists(path)), error.message.file)

"""The jobs that wait their turn."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict, cast

from calotype import InputError, Request
from calotype.provenance import Content
from calotype.provenance.migration import migrated
from calotype.request import rules
from calotype.request.options import Given, NamedFile
from calotype.request.request import nth_picture
from calotype.system.files import data_folder, expanded
from calotype_app.core.messages import Action, Messages
from calotype_app.core.phrases import counted
from calotype_app.core.settings import Saver
from calotype_app.core.store import Documents, SqliteStore
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker
from calotype_app.queue.timings import Workload

MAX_JOBS = 100_000


class JobNotes(TypedDict, total=False):
    """For whoever added a job and acts on its pictures. It is stored as JSON."""

    title: str  # in the queue's list
    before: str  # the picture to compare the result with
    board: str  # that was open when it was queued
    document: str  # the id of the one that its pictures are candidates for
    document_file: str  # where that was, if it had a file yet
    box: list[int]  # where in that
    sheet: str  # the grid that it is a cell of
    cell: int
    export: dict[str, Any]  # the options of an export that waits for it
    target: str
    series: bool
    replaces: list[int] | None  # the size and time of the file that the user agreed to replace


class QueuedJob(NamedTuple):
    id: int
    position: int  # jobs run in its order
    request: Request  # with the seed of its next picture, and the count of those still to make
    workload: Workload
    made: int = 0
    failure: str = ""  # a failed job stays, passed over, until it is retried or removed
    awaited_file: str = ""  # it is retried when this changes
    lasting: bool = True  # or it is of no use after a restart, and is not saved
    notes: JobNotes = JobNotes()
    #: What its input pictures held when it was queued, by path. None until they have been read.
    inputs: Mapping[str, Content] | None = None

    @property
    def total(self) -> int:
        return self.made + self.request.count

    @property
    def settings(self) -> Request:
        """For the controls, which have no use for the pictures that a canvas has cut for it."""
        if "document" not in self.notes:
            return self.request
        references = [each for each in self.request.references if isinstance(each, str)]
        controls = [each for each in self.request.controls if isinstance(each.picture, str)]
        regions = [each for each in self.request.regions if isinstance(each.mask, str)]
        own = {"references": references, "controls": controls, "regions": regions}
        return rules.edited(self.request, {"image": None, "size": None, **own})

    def request_after(self, pictures: int) -> Request:
        return replace(nth_picture(self.request, pictures), count=self.request.count - pictures)

    def following(self, moves: Mapping[str, str]) -> "QueuedJob":
        """With the new path of each picture that has moved, in its notes too."""
        notes = {k: moves.get(v, v) if isinstance(v, str) else v for k, v in self.notes.items()}
        inputs = {moves.get(path, path): content for path, content in (self.inputs or {}).items()}
        request = with_moved_pictures(self.request, moves)
        return self._replace(request=request, notes=cast(JobNotes, notes), inputs=inputs)

    def to_data(self) -> dict[str, object]:
        return {
            "position": self.position,
            "made": self.made,
            "failure": self.failure,
            "awaited_file": self.awaited_file,
            "notes": dict(self.notes),
            "inputs": {path: str(content) for path, content in (self.inputs or {}).items()},
            "request": self.request.to_dict(),
        }

    @classmethod
    def from_data(cls, name: str, data: Mapping[str, Any], request: Request) -> "QueuedJob":
        contents = {
            str(path): Content.parse(at) for path, at in dict(data.get("inputs", {})).items()
        }
        return cls(
            int(name),
            int(data["position"]),
            request,
            Workload.of(request),
            made=int(data["made"]),
            failure=str(data["failure"]),
            awaited_file=str(data.get("awaited_file", "")),
            notes=cast(JobNotes, dict(data.get("notes", {}))),
            inputs={path: content for path, content in contents.items() if content} or None,
        )


def with_moved_pictures(request: Request, moves: Mapping[str, str]) -> Request:
    def moved(each: NamedFile) -> Given:
        is_path = each.is_picture and isinstance(each.file, str)
        return moves.get(str(expanded(str(each.file))), each.file) if is_path else each.file

    return request.with_files(moved)


def queue_store() -> SqliteStore:
    def convert(data: Any) -> Documents:
        return {str(place): {**job, "position": place} for place, job in enumerate(data["jobs"])}

    return SqliteStore(data_folder() / "queue.sqlite", convert)


class Queue:
    """A job leaves only when its last picture is on disk, so a crash can lose neither.

    Only the jobs that change are written.
    """

    def __init__(self, writer: SerialWorker, messages: Messages) -> None:
        self.jobs = Watched[tuple[QueuedJob, ...]](())
        self.paused = Watched(False)
        self.board = Watched("")  # for the pictures of the jobs that are added now
        self.arrivals = Watched(0)  # counts the times that jobs have come
        self.work = Counter[Workload]()  # the pictures that wait, by what each takes to make
        self.differences: list[str] = []  # in the results of jobs that an earlier release left
        self.resume = Action("Resume", lambda: self.paused.set(False))
        self._messages = messages
        self._store = queue_store()
        self._saver = Saver(self._store, "queue", writer, messages)
        self._by_id: dict[int, QueuedJob] = {}
        self._numbers = count(time.time_ns() // 1000)  # after those of every earlier run
        self.paused.changed.connect(lambda: messages.withdraw(self))

    def load(self, done: Callable[[int], object]) -> None:
        """In the background. `done` hears how many jobs were left waiting, and those are paused."""

        def read(documents: Documents) -> tuple[list[QueuedJob], int, list[str]]:
            jobs, changes = [], []
            for name, data in documents.items():
                try:
                    request, notices = migrated(data["request"])
                    jobs.append(QueuedJob.from_data(name, data, request))
                    changes += notices
                except (InputError, ValueError, LookupError, TypeError):
                    continue  # it stays in the file
            return jobs, len(documents) - len(jobs), list(dict.fromkeys(changes))

        def take(jobs: list[QueuedJob], unreadable: int, changes: list[str]) -> None:
            self._saver.report_losses()
            if unreadable:
                self._messages.complain(
                    f"The queue leaves out {counted(unreadable, 'job')} that it cannot read: "
                    "damaged, or from a newer Calotype."
                )
            waiting = sum(not job.failure for job in jobs)
            if waiting:
                self.paused.set(True)
            self._apply(jobs, save=False)
            self._note_arrival()
            self.differences = changes
            done(waiting)

        self._saver.load(read, lambda found: take(*found))

    def find(self, job_id: int) -> QueuedJob | None:
        return self._by_id.get(job_id)

    def pictures_waiting(self) -> int:
        return sum(self.work.values())

    def add(
        self,
        requests: Iterable[Request],
        notes: Iterable[JobNotes] = (),
        *,
        lasting: bool = True,
    ) -> list[QueuedJob]:
        """Give each request its seed first, so that a resumed job makes the same pictures."""
        their_notes = iter(notes)
        common = JobNotes(board=self.board.value) if self.board.value else JobNotes()
        jobs = [
            QueuedJob(
                number,
                number,
                request,
                Workload.of(request),
                lasting=lasting,
                notes=common | next(their_notes, JobNotes()),
            )
            for request, number in zip(requests, self._numbers, strict=False)
        ]
        if len(self._by_id) + len(jobs) > MAX_JOBS:
            self._messages.complain(f"The queue holds {MAX_JOBS:,} jobs at most. Let some finish.")
            return []
        self._apply(jobs)
        self._note_arrival()
        if self.paused.value:
            waits = "The job is" if len(jobs) == 1 else f"{len(jobs):,} jobs are"
            self._messages.tell(f"{waits} waiting: the queue is paused.", self.resume, topic=self)
        return jobs

    def remove(self, job_ids: Collection[int]) -> list[QueuedJob]:
        removed = [job for job in map(self.find, job_ids) if job]
        self._apply([], removed)
        return removed

    def put_back(self, jobs: list[QueuedJob]) -> None:
        self._apply(jobs)
        self._note_arrival()

    def move(self, job_id: int, row: int) -> None:
        """The jobs between its old row and the new one trade positions."""
        if job := self.find(job_id):
            jobs = self.jobs.value
            moved = [other for other in jobs if other is not job]
            moved.insert(max(row, 0), job)
            pairs = zip(jobs, moved, strict=True)
            self._apply(
                [new._replace(position=old.position) for old, new in pairs if old is not new]
            )

    def change(self, job_ids: Iterable[int], **fields: Any) -> None:
        if "request" in fields:
            fields["workload"] = Workload.of(fields["request"])
        self._apply([job._replace(**fields) for job in map(self.find, job_ids) if job])

    def identify(self, inputs: Mapping[int, Mapping[str, Content]]) -> None:
        """By the ids of the jobs. Those without pictures are not written again."""
        unread = (job for job in map(self.find, inputs) if job and job.inputs is None)
        jobs = [job._replace(inputs=inputs[job.id]) for job in unread]
        self._apply([job for job in jobs if not job.inputs], save=False)
        self._apply([job for job in jobs if job.inputs])

    def follow_moves(self, job_id: int, moves: Mapping[str, str]) -> None:
        if job := self.find(job_id):
            self._apply([job.following(moves)])

    def picture_made(self, job_id: int) -> None:
        job = self.find(job_id)
        if job is None or job.request.count == 1:
            self.remove([job_id])
        else:
            self.change([job_id], request=job.request_after(1), made=job.made + 1)

    def _note_arrival(self) -> None:
        self.arrivals.set(self.arrivals.value + 1)

    def _apply(
        self, changed: list[QueuedJob], removed: Collection[QueuedJob] = (), *, save: bool = True
    ) -> None:
        gone = {str(job.id): None for job in removed}
        if not changed and not gone:
            return
        for job in (*removed, *changed):
            if (old := self._by_id.pop(job.id, None)) and not old.failure:
                self.work[old.workload] -= old.request.count
        for job in changed:
            self._by_id[job.id] = job
            if not job.failure:
                self.work[job.workload] += job.request.count
        self.work = +self.work
        if save:  # before anyone hears of it, so that a job is on record before it runs
            self._saver.save(
                lambda: gone | {str(job.id): job.to_data() for job in changed if job.lasting}
            )
        self.jobs.set(tuple(sorted(self._by_id.values(), key=attrgetter("position"))))

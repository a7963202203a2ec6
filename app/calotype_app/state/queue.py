"""The jobs that wait their turn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from calotype import Request
from calotype.request import MAX_SEED
from calotype_app.state.observable import Observable

_ids = count()


@dataclass(frozen=True)
class Job:
    request: Request  # with the seed of its next picture, and the count of those still to make
    made: int = 0
    failure: str = ""  # a failed job stays, passed over, until it is retried or removed
    id: int = field(default_factory=lambda: next(_ids))

    @property
    def total(self) -> int:
        return self.made + self.request.count


class Queue:
    """A job leaves only when its last picture is on disk, so a crash can lose neither."""

    def __init__(self, jobs: tuple[Job, ...] = ()) -> None:
        self.jobs = Observable(jobs)
        # What was left over waits for a click, in case it is what brought the program down.
        self.paused = Observable(any(not job.failure for job in jobs))

    @staticmethod
    def record(jobs: tuple[Job, ...]) -> dict[str, object]:
        return {
            "jobs": [
                {"request": job.request.to_dict(), "made": job.made, "failure": job.failure}
                for job in jobs
            ]
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Queue":
        return cls(
            tuple(
                Job(Request.from_dict(job["request"]), int(job["made"]), str(job["failure"]))
                for job in data["jobs"]
            )
        )

    def find(self, job_id: int) -> Job | None:
        return next((job for job in self.jobs.value if job.id == job_id), None)

    def waiting(self) -> list[Job]:
        return [job for job in self.jobs.value if not job.failure]

    def add(self, request: Request) -> None:
        self.jobs.set((*self.jobs.value, Job(request)))

    def remove(self, job_id: int) -> None:
        self.jobs.set(tuple(job for job in self.jobs.value if job.id != job_id))

    def move(self, job_id: int, position: int) -> None:
        if job := self.find(job_id):
            others = [other for other in self.jobs.value if other is not job]
            others.insert(max(position, 0), job)
            self.jobs.set(tuple(others))

    def change(self, job_id: int, **fields: Any) -> None:
        self.jobs.set(
            tuple(replace(job, **fields) if job.id == job_id else job for job in self.jobs.value)
        )

    def picture_made(self, job_id: int) -> None:
        job = self.find(job_id)
        if job is None or job.request.count == 1:
            self.remove(job_id)
            return
        seed = ((job.request.seed or 0) + 1) & MAX_SEED
        rest = replace(job.request, seed=seed, count=job.request.count - 1)
        self.change(job_id, request=rest, made=job.made + 1)

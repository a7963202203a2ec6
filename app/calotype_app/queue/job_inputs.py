"""Keeps track of the pictures that queued jobs and the controls name, by their content."""

import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from calotype import InputError, Request, provenance
from calotype.provenance import Content
from calotype.system.files import data_folder
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.draft import Draft
from calotype_app.queue.jobs import Queue, QueuedJob, with_moved_pictures

SLICE_SECONDS = 0.5  # so that a long batch does not keep the worker from its other work

Contents = Mapping[str, Content]  # by path


def moves_of(inputs: Contents) -> tuple[dict[str, str], InputError | None]:
    """The new paths of those that have moved, and what to say if one is gone."""
    moves, error = {}, None
    for name, content in inputs.items():
        if provenance.holds(path := Path(name), content):
            continue
        if found := provenance.locate(content, path.parent):
            moves[name] = str(found)
        elif error is None:
            state = "has changed since the job was queued" if path.exists() else "was not found"
            error = InputError(f"{path} {state}. Put it back, or edit the job.", file=path)
    return moves, error


class InputTracker:
    def __init__(
        self, queue: Queue, draft: Draft, worker: SerialWorker, writer: SerialWorker
    ) -> None:
        self._queue, self._draft, self._worker, self._writer = queue, draft, worker, writer
        self._draft_paths: list[Path] = []
        self._draft_contents: dict[Path, Content] = {}  # only the worker touches it
        queue.arrivals.changed.connect(self._identify_jobs)
        draft.request.changed.connect(self._draft_changed)

    def follow_draft(self) -> None:
        """For when files may have moved."""
        paths = self._draft_paths = _own_files(self._draft.request.value)

        def look() -> dict[str, str]:
            known, moves = self._draft_contents, {}
            self._draft_contents = {}
            for path in paths:
                if content := provenance.identify(path):
                    self._draft_contents[path] = content
                elif path in known and (found := provenance.locate(known[path])):
                    self._draft_contents[found], moves[str(path)] = known[path], str(found)
            return moves

        def follow(moves: dict[str, str]) -> None:
            if moves:
                self._draft.request.set(with_moved_pictures(self._draft.request.value, moves))

        if paths:
            self._worker.submit(look, follow)

    def _draft_changed(self) -> None:
        if _own_files(self._draft.request.value) != self._draft_paths:
            self.follow_draft()

    def _identify_jobs(self) -> None:
        def done(found: dict[int, Contents], is_all: bool) -> None:
            self._queue.identify(found)
            if not is_all:
                self._identify_jobs()

        jobs = self._queue.jobs.value
        self._worker.submit(lambda: self._identified(jobs), lambda result: done(*result))

    def _identified(self, jobs: tuple[QueuedJob, ...]) -> tuple[dict[int, Contents], bool]:
        """Also whether those are all."""
        self._writer.flush()  # a mask just painted
        found: dict[int, Contents] = {}
        identify, until = cache(provenance.identify), time.monotonic() + SLICE_SECONDS
        for job in (job for job in jobs if job.inputs is None):
            if time.monotonic() > until:
                return found, False
            contents = {str(path): identify(path) for path in job.request.picture_paths()}
            found[job.id] = {name: content for name, content in contents.items() if content}
        return found, True


def _own_files(request: Request) -> list[Path]:
    """Painted masks and pasted pictures stay where they are."""
    data = data_folder()
    return [path for path in request.picture_paths() if not path.is_relative_to(data)]

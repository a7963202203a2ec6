"""Keeps track of the pictures that queued jobs and the controls name, by their content."""

import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from calotype import InputError, Request, provenance
from calotype.provenance import Content
from calotype.system.files import data_folder
from calotype_app.core.services import Services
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
        self, services: Services, queue: Queue, draft: Draft, worker: SerialWorker
    ) -> None:
        self._queue, self._draft, self._worker = queue, draft, worker
        self._writer = services.writer
        self._draft_paths: list[Path] = []
        #: Saved, since a picture may be moved while the window is closed.
        self._saved = services.settings.remembered("input_contents", dict[str, str](), _texts, dict)
        self._draft_contents = self._saved.value  # only the worker replaces it
        queue.arrivals.changed.connect(self._identify_jobs)
        draft.request.changed.connect(self._draft_changed)

    def follow_draft(self) -> None:
        """For when files may have moved."""
        paths = self._draft_paths = _own_files(self._draft.request.value)

        def look() -> tuple[dict[str, str], dict[str, str]]:
            contents, moves = {}, {}
            for path in paths:
                content = provenance.identify(path)
                if content is None:
                    content = Content.parse(self._draft_contents.get(str(path)))
                    if content and (found := provenance.locate(content)):
                        contents[str(found)], moves[str(path)] = str(content), str(found)
                if content:  # also of one that is away, which may yet turn up
                    contents[str(path)] = str(content)
            self._draft_contents = contents
            return contents, moves

        def follow(contents: dict[str, str], moves: dict[str, str]) -> None:
            self._saved.set(contents)
            if moves:
                self._draft.request.set(with_moved_pictures(self._draft.request.value, moves))

        if paths or self._saved.value:
            self._worker.submit(look, lambda result: follow(*result), key="draft")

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
        self._writer.flush()  # a picture just pasted
        found: dict[int, Contents] = {}
        identify, until = cache(provenance.identify), time.monotonic() + SLICE_SECONDS
        for job in (job for job in jobs if job.inputs is None):
            if time.monotonic() > until:
                return found, False
            contents = {str(path): identify(path) for path in job.request.picture_paths()}
            found[job.id] = {name: content for name, content in contents.items() if content}
        return found, True


def _texts(data: Mapping[object, object]) -> dict[str, str]:
    return {str(path): str(content) for path, content in dict(data).items()}


def _own_files(request: Request) -> list[Path]:
    """Pictures in the data folder, such as pasted ones, stay where they are."""
    data = data_folder()
    return [path for path in request.picture_paths() if not path.is_relative_to(data)]

"""Commands on a finished picture that need no settings. Each is an ordinary job in the queue."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from calotype import Request, library
from calotype.library import Offer
from calotype.request import LANCZOS
from calotype_app.state.editor import Editor
from calotype_app.state.messages import in_window_terms
from calotype_app.state.queue import Job, Queue
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services
from calotype_app.state.viewer import Viewer
from calotype_app.worker import follow_ups
from calotype_app.worker.follow_ups import FollowUp

Tool = Literal["upscaler", "detector"]

NO_UPSCALER = "No upscaler is installed, so the picture is only resized. One adds sharpness."
NO_DETECTOR = "Finding faces needs a small detector, which is not installed."
_FINDERS = {"upscaler": library.upscaler, "detector": library.detector}


class Finishing:
    """The result is a new file, which is shown against the picture that it came from."""

    def __init__(
        self, services: Services, editor: Editor, queue: Queue, runner: Runner, viewer: Viewer
    ) -> None:
        self._editor, self._queue, self._runner, self._viewer = editor, queue, runner, viewer
        self._messages, self._worker = services.messages, services.new_worker("finishing")
        runner.saved.connect(self._compare)

    def vary(self, picture: Path, how: Literal["subtle", "strong"]) -> None:
        self._add(lambda draft: [follow_ups.vary(picture, draft, how)])

    def upscale(self, pictures: Iterable[Path], *, detail: bool = False) -> None:
        make = follow_ups.upscale_with_detail if detail else follow_ups.upscale
        self._add(lambda draft: [make(picture, draft) for picture in pictures], "upscaler")

    def upscale_for(self, exports: Iterable[tuple[Path, float, dict[str, Any]]]) -> None:
        """Each picture by its own scale, with notes for whoever waits for it."""

        def make(draft: Request) -> list[FollowUp]:
            return [
                replace(follow_ups.upscale(picture, draft, scale), notes=notes)
                for picture, scale, notes in exports
            ]

        self._add(make, "upscaler")

    def fix_faces(self, pictures: Iterable[Path]) -> None:
        self._add(
            lambda draft: [follow_ups.fix_faces(each, draft) for each in pictures], "detector"
        )

    def show_before(self, picture: Path) -> None:
        """Against the picture that it was made from."""

        def show(source: Path | None) -> None:
            if source:
                self._viewer.compare(source, picture, slider=True)
            else:
                self._messages.confirm("To compare, select two pictures with Ctrl or Shift.")

        self._worker.submit(lambda: follow_ups.source_of(picture), show)

    def _add(self, make: Callable[[Request], list[FollowUp]], tool: Tool | None = None) -> None:
        def work() -> tuple[list[FollowUp], Offer | None]:
            made, found = make(draft), _FINDERS[tool](near) if tool else None
            if tool == "upscaler":
                file = found if isinstance(found, Path) else LANCZOS
                made = [replace(x, request=replace(x.request, upscaler=file)) for x in made]
            return made, found if isinstance(found, Offer) else None

        def done(made: list[FollowUp], lacking: Offer | None) -> None:
            self._messages.clear()
            if lacking and tool == "detector":
                self._offer_detector(lacking, made)
                return
            if lacking:
                self._editor.downloads.offer(lacking, NO_UPSCALER)
            self._enqueue(made)

        draft = self._editor.forecaster.request()
        near = Path(draft.model) if draft.model else None
        self._worker.submit(work, lambda result: done(*result))

    def _enqueue(self, made: list[FollowUp]) -> None:
        self._viewer.follow()
        self._runner.repeat_notices()
        if notices := dict.fromkeys(notice for each in made for notice in each.notices):
            self._messages.tell_also(" ".join(map(in_window_terms, notices)))
        self._queue.add(
            (each.request for each in made),
            ({"title": each.title, "before": str(each.source), **each.notes} for each in made),
        )

    def _offer_detector(self, offer: Offer, made: list[FollowUp]) -> None:
        def go_on() -> None:  # once the library knows of it
            self._worker.submit(library.scan, lambda _: self._enqueue(made))

        self._editor.downloads.offer(offer, NO_DETECTOR, go_on)

    def _compare(self, job: Job, path: Path) -> None:
        def show(is_there: bool) -> None:
            if is_there and self._viewer.path == path:
                self._viewer.compare(before, path, slider=True)

        if "before" in job.notes and self._viewer.path == path:
            before = Path(job.notes["before"])  # a variation runs without it
            self._worker.submit(before.exists, show)

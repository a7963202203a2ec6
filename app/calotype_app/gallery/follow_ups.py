"""Commands that carry on from a finished picture with its settings, as ordinary jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from calotype import InputError, Request, explore, library, provenance
from calotype.library import Download
from calotype.request import LANCZOS, rules
from calotype.request.request import random_seed
from calotype_app.canvas.viewer import Viewer
from calotype_app.core.messages import in_window_terms
from calotype_app.core.services import Services
from calotype_app.editor.editor import Editor
from calotype_app.queue.jobs import JobNotes, Queue, QueuedJob
from calotype_app.queue.runner import Runner

#: For a picture that no seed can make again, such as a photograph.
VARY_STRENGTHS = {"subtle": 0.35, "strong": 0.7}
Tool = Literal["upscaler", "detector"]
NO_UPSCALER = "No upscaler is installed, so the picture is only resized. One adds sharpness."
NO_DETECTOR = "Finding faces needs a small detector, which is not installed."


@dataclass(frozen=True)
class UpscaleOptions:
    file: str = ""  # empty is the best that is installed
    scale: float = 0.0  # 0 is the upscaler's own, or 2 with detail
    detail: float = 0.3  # the strength of Upscale with detail


USUAL = UpscaleOptions()


@dataclass(frozen=True)
class FollowUp:
    title: str
    source: Path
    request: Request
    notices: tuple[str, ...] = ()
    notes: JobNotes = field(default_factory=lambda: JobNotes())


def vary(picture: Path, draft: Request, how: Literal["subtle", "strong"]) -> FollowUp:
    """As many as the controls' count."""
    title, own = f"Vary {picture.name}", _restored(picture)
    if own and _can_be_made_again(own):
        request = rules.on_this_machine(own.request, draft)
        return FollowUp(title, picture, explore.variations(request, how, draft.count))
    base, notices = _to_redraw(picture, draft)
    request = replace(base, strength=VARY_STRENGTHS[how], count=draft.count)
    return FollowUp(title, picture, request, notices)


def upscale(picture: Path, draft: Request, scale: float | None = None) -> FollowUp:
    settings = provenance.read_settings(picture)
    # It only names the new file.
    prompt = provenance.without_folders(settings.prompt)[:200] if settings else ""
    request = Request(prompt=prompt, image=picture, upscale=True, scale=scale, seed=0)
    return FollowUp(f"Upscale {picture.name}", picture, rules.on_this_machine(request, draft))


def upscale_with_detail(picture: Path, draft: Request, options: UpscaleOptions = USUAL) -> FollowUp:
    base, notices = _to_redraw(picture, draft)
    request = replace(base, upscale=True, scale=options.scale or 2, redraw=options.detail)
    return FollowUp(f"Add detail to {picture.name}", picture, request, notices)


def fix_faces(picture: Path, draft: Request) -> FollowUp:
    base, notices = _to_redraw(picture, draft)
    request = replace(base, strength=0, fix_faces=True)
    return FollowUp(f"Fix faces in {picture.name}", picture, request, notices)


def source_of(picture: Path) -> Path | None:
    own = _restored(picture)
    if own and "image" in own.missing:
        raise InputError(*own.missing["image"])
    return Path(str(own.request.image)) if own and own.request.image else None


def _can_be_made_again(own: provenance.Restored) -> bool:
    """From noise: an upscaled picture would come out the same whatever its seed."""
    request = own.request
    from_noise = request.seed is not None and not request.upscale and request.strength != 0
    return from_noise and request.model is not None and not own.notices


def _is_export(made: list[FollowUp]) -> bool:
    return any("export" in each.notes for each in made)


def _with_part(request: Request, part: str) -> Request:
    return replace(request, parts=tuple(dict.fromkeys([part, *request.parts])))


def _restored(picture: Path) -> provenance.Restored | None:
    return provenance.restore(picture) if provenance.read_settings(picture) else None


def _to_redraw(picture: Path, draft: Request) -> tuple[Request, tuple[str, ...]]:
    """The model and prompt that made it, as far as they can be had, with it as the start image."""
    own = provenance.restore_original(picture)
    if own and own.request.model:
        request, notices = rules.on_this_machine(own.request, draft), tuple(own.notices)
    elif own:
        request = replace(draft, **rules.values_of(own.request, ("prompt", "negative", "styles")))
        notices = (f"The model of {picture.name} was not found, so the chosen one is used.",)
    else:
        request = draft
        notices = (f"{picture.name} holds no settings, so the chosen model and prompt are used.",)
    return rules.follow_up(request, picture, seed=random_seed(), precision=draft.precision), notices


class Finishing:
    """The result is a new file, which is shown against the picture that it came from."""

    def __init__(
        self, services: Services, editor: Editor, queue: Queue, runner: Runner, viewer: Viewer
    ) -> None:
        self._editor, self._queue, self._runner, self._viewer = editor, queue, runner, viewer
        self._messages, self._worker = services.messages, services.new_worker("finishing")
        self.options = services.settings.plain("upscale", USUAL)
        runner.saved.connect(self._compare)
        editor.library.listing.changed.connect(self._mind_tools)

    def close(self, timeout: float) -> None:
        self._worker.finish(timeout)

    def vary(self, picture: Path, how: Literal["subtle", "strong"]) -> None:
        self._add(lambda draft: [vary(picture, draft, how)])

    def upscale(self, pictures: Iterable[Path], *, detail: bool = False) -> None:
        def make(picture: Path, draft: Request) -> FollowUp:
            if detail:
                return upscale_with_detail(picture, draft, options)
            return upscale(picture, draft, options.scale or None)

        options = self.options.value
        self._add(lambda draft: [make(picture, draft) for picture in pictures], "upscaler")

    def upscale_for(self, exports: Iterable[tuple[Path, float, JobNotes]]) -> None:
        """Each picture by its own scale, with notes for whoever waits for it."""

        def make(draft: Request) -> list[FollowUp]:
            return [
                replace(upscale(picture, draft, scale), notes=notes)
                for picture, scale, notes in exports
            ]

        self._add(make, "upscaler")

    def fix_faces(self, pictures: Iterable[Path]) -> None:
        self._add(lambda draft: [fix_faces(each, draft) for each in pictures], "detector")

    def show_before(self, picture: Path) -> None:
        """Against the picture that it was made from."""

        def show(source: Path | None) -> None:
            if source:
                self._viewer.compare(source, picture, slider=True)
            else:
                self._messages.confirm("To compare, select two pictures with Ctrl or Shift.")

        self._worker.submit(lambda: source_of(picture), show)

    def _add(self, make: Callable[[Request], list[FollowUp]], tool: Tool | None = None) -> None:
        def work() -> tuple[list[FollowUp], Download | None]:
            find = library.upscaler if tool == "upscaler" else library.detector
            made, found = make(draft), find(near) if tool and not chosen else None
            if tool == "upscaler":
                file = chosen or (found if isinstance(found, Path) else LANCZOS)
                made = [replace(x, request=replace(x.request, upscaler=file)) for x in made]
            elif chosen:
                made = [replace(x, request=_with_part(x.request, chosen)) for x in made]
            return made, found if isinstance(found, Download) else None

        def done(made: list[FollowUp], lacking: Download | None) -> None:
            if not _is_export(made):  # whose other pictures may have something to tell
                self._messages.clear()
            if lacking and tool == "detector":
                self._offer_detector(lacking, made)
                return
            if lacking:
                self._editor.downloads.offer(lacking, NO_UPSCALER, topic=NO_UPSCALER)
            self._enqueue(made)

        draft = self._editor.forecaster.request()
        given = self._editor.forecaster.facts.value.tools.items()
        dropped = next((part for part, kind in given if kind == tool), "")
        chosen = self.options.value.file if tool == "upscaler" else dropped
        near = Path(draft.model) if draft.model else None
        self._worker.submit(work, lambda result: done(*result))

    def _enqueue(self, made: list[FollowUp]) -> None:
        if not _is_export(made):  # which is only a step on the way
            self._viewer.follow()
        self._runner.repeat_notices()
        if notices := dict.fromkeys(notice for each in made for notice in each.notices):
            self._messages.tell_also(" ".join(map(in_window_terms, notices)))
        self._queue.add(
            (each.request for each in made),
            ({"title": each.title, "before": str(each.source), **each.notes} for each in made),
        )

    def _offer_detector(self, offer: Download, made: list[FollowUp]) -> None:
        def go_on() -> None:  # once the library knows of it
            self._worker.submit(library.scan, lambda _: self._enqueue(made))

        self._editor.downloads.offer(offer, NO_DETECTOR, go_on, topic=NO_DETECTOR)

    def _mind_tools(self) -> None:
        """A notice of a missing tool goes when one is there."""
        shown = self._messages.notice.value
        if shown and shown.topic in (NO_UPSCALER, NO_DETECTOR):
            tool = "upscaler" if shown.topic is NO_UPSCALER else "detector"
            entries = self._editor.library.listing.value.entries.values()
            if any(entry.kind == tool for entry in entries):
                self._messages.withdraw(shown.topic)

    def _compare(self, job: QueuedJob, path: Path) -> None:
        def show(is_there: bool) -> None:
            if is_there and self._viewer.path == path:
                self._viewer.compare(before, path, slider=True)

        if "before" in job.notes and self._viewer.path == path:
            before = Path(job.notes["before"])  # a variation runs without it
            self._worker.submit(before.exists, show)

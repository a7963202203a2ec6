"""Generate on a document: its jobs, and their pictures, which are tried in place."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

import calotype
from calotype import ImageEvent, Request
from calotype.errors import Message
from calotype.images.blend import Box
from calotype_app.canvas import generating, regions
from calotype_app.canvas.document import Document, Layer, State
from calotype_app.canvas.generating import SOFT_EDGE, Job, Scope, Task
from calotype_app.canvas.intents import Intent
from calotype_app.canvas.raster import Raster
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.messages import Action, in_window_terms
from calotype_app.core.phrases import counted
from calotype_app.core.pictures import to_qimage
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched, watch_all
from calotype_app.editor.editor import Editor
from calotype_app.editor.model_status import ModelStatus
from calotype_app.queue.jobs import JobNotes, Queue, QueuedJob
from calotype_app.queue.runner import Runner

_UNDECIDED = "a candidate that is only shown"  # a notice's topic


@dataclass(frozen=True, eq=False)
class Preview:
    image: QImage
    box: Box


class Candidates(QObject):
    """Those that are `offered` stand in the strip. All stay with their document."""

    asked = Signal()

    def __init__(
        self, services: Services, bench: Workbench, editor: Editor, queue: Queue, runner: Runner
    ) -> None:
        super().__init__()
        self.scope = Watched[Scope | None](None)  # it follows the document a moment later
        self.verb = Watched(Task.GENERATE.value)
        self.strengths = Watched[dict[Task, float]]({})  # those that the user has set
        self.soft_edge = services.settings.remembered("soft_edge", SOFT_EDGE, _edge, int)
        self.offered = Watched[tuple[Layer, ...]](())
        self.shown = Watched[Layer | None](None)
        self.preview = Watched[Preview | None](None)
        self.peeking = Watched(False)  # at what lies below
        self.awaited = Watched(0)  # pictures that are still to come for this document
        self._bench, self._editor, self._queue, self._runner = bench, editor, queue, runner
        self._messages, self._worker = services.messages, services.new_worker("candidates")
        self._document: Document | None = None
        self._intent: Intent | None = None  # of the last job, which Again repeats
        self._unseen: dict[str, list[str]] = {}  # by id: those that came off the canvas
        self._forecast_for: object = None
        self._follows = True  # each new one is shown, until the user turns to another
        bench.draft = lambda: editor.draft.request.value
        runner.keeps = self._keep_picture
        runner.heard.connect(self._heard)
        runner.progress.changed.connect(self._drop_preview)
        queue.jobs.changed.connect(self._count)
        bench.document.changed.connect(self._turn)
        bench.committed.changed.connect(self._examine)
        for source in (self.scope, self.strengths, self.soft_edge):
            source.changed.connect(self._adapt_forecast)
        watch_all(self._name_the_job, self.scope, editor.forecaster.facts)

    def close(self, timeout: float) -> None:
        self._worker.finish(timeout)

    def job(self, scope: Scope, facts: ModelStatus) -> Job:
        return Job(scope, facts, self.strengths.value.get(scope.task), self.soft_edge.value)

    def set_strength(self, strength: float) -> None:
        if scope := self.scope.value:
            self.strengths.set(self.strengths.value | {scope.task: strength})

    def ask(self, intent: Intent | None, *, anew: bool = False) -> None:
        self._runner.repeat_notices()
        self._editor.generate(anew=anew, send=intent and partial(self.generate, intent=intent))

    def generate(self, drafts: list[Request], intent: Intent | None = None) -> None:
        def prepare() -> tuple[Job, list[Request]]:
            self._editor.inputs.wait()
            job = self.job(Scope.of(state), facts)
            if intent is None:
                return asked(job, state, drafts)
            seen = intent.state_for(state, is_instructed=job.is_instructed)
            job = replace(job, scope=Scope.of(seen), strength=intent.strength_for(job))
            own = [intent.draft_for(each, is_instructed=job.is_instructed) for each in drafts]
            return asked(job, seen, own)

        def asked(job: Job, seen: State, own: list[Request]) -> tuple[Job, list[Request]]:
            requests = job.requests(seen, own, notices.append)
            return job, regions.expanded(requests) if expands else requests

        def add(job: Job, requests: list[Request]) -> None:
            for notice in dict.fromkeys(notices):
                self._messages.tell_also(in_window_terms(notice))
            notes = JobNotes(document=document.id, box=list(job.box))
            if file:
                notes["document_file"] = str(file)
            titles = (
                f"{intent.value if intent else job.verb}: {each.prompt}".removesuffix(": ")
                for each in requests
            )
            self._queue.add(requests, (notes | {"title": title} for title in titles))

        assert self._document
        document, state = self._document, self._document.state
        facts = self._editor.forecaster.facts.value
        notices: list[Message] = []
        file = self._bench.file
        expands = self._editor.draft.wildcards.value
        self._follows, self._intent = True, intent
        refused = partial(self._messages.fail, topic=self)
        self._worker.submit(prepare, lambda found: add(*found), refused)
        self.asked.emit()

    def again(self) -> None:
        self.ask(self._intent, anew=True)

    def show(self, candidate: Layer) -> None:
        self._follows = False
        self.preview.set(None)
        self.shown.set(candidate)

    def step(self, places: int) -> None:
        if (offered := self.offered.value) and self.shown.value:
            self.show(offered[(offered.index(self.shown.value) + places) % len(offered)])

    def keep(self) -> None:
        """As a layer. The rest are put away, and no more are made."""
        if (chosen := self.shown.value) and self._document:
            self._bench.apply(
                f"Keep “{chosen.name}”",
                lambda state: replace(
                    state.with_layer(generating.kept(chosen)), selection=Raster()
                ),
            )
            self.dismiss()

    def once_decided(self, run: Callable[[], object]) -> None:
        """For what takes the document's pixels, which lack a candidate that is only shown."""

        def keep_and_run() -> None:
            self.keep()
            self._bench.once_saved(run)

        if self.shown.value:
            said = "This candidate is not part of the picture yet. Keep it, or press Esc."
            self._messages.tell(said, Action("Keep it and go on", keep_and_run), topic=_UNDECIDED)
        else:
            self._bench.once_saved(run)

    def reject(self) -> None:
        """The one that is shown leaves the strip."""
        if chosen := self.shown.value:
            place = self.offered.value.index(chosen)
            rest = tuple(each for each in self.offered.value if each is not chosen)
            self._offer(rest, rest[min(place, len(rest) - 1)] if rest else None)

    def dismiss(self) -> None:
        self._runner.cancel({job.id for job in self._jobs()})
        self.put_away()

    def put_away(self) -> None:
        self._offer((), None)

    def offer_earlier(self) -> None:
        if self._document and (known := self._document.candidates):
            self._offer(known, known[-1])

    def _offer(self, offered: tuple[Layer, ...], shown: Layer | None) -> None:
        if shown is None:
            self._messages.withdraw(_UNDECIDED)
        gone = [each for each in self.offered.value if each not in offered]
        self.preview.set(None)
        self.shown.set(None)
        self.offered.set(offered)
        self.shown.set(shown)
        if self._document and gone:
            self._document.retired.emit([t for each in gone for t in each.raster.tiles.values()])

    def _jobs(self) -> list[QueuedJob]:
        if self._document is None:
            return []
        own = self._document.id
        return [job for job in self._queue.jobs.value if job.notes.get("document") == own]

    def _count(self) -> None:
        self.awaited.set(sum(job.request.count for job in self._jobs() if not job.failure))

    def _turn(self) -> None:
        self.put_away()
        self._document = self._bench.document.value
        self._editor.on_canvas = self.generate if self._document else None
        self._count()
        if (document := self._document) and (unseen := self._unseen.pop(document.id, None)):
            self._messages.withdraw(document)
            offered = tuple(each for each in document.candidates if each.id in unseen)
            self._offer(offered, next(iter(offered), None))
            self.asked.emit()

    def _examine(self) -> None:
        self._messages.withdraw(self)  # it was about the canvas as it was
        if state := self._bench.committed.value:
            self._worker.submit(partial(Scope.of, state), self.scope.set, key="scope")
        else:
            self._worker.forget("scope")
            self.scope.set(None)

    def _name_the_job(self) -> None:
        scope, facts = self.scope.value, self._editor.forecaster.facts.value
        self.verb.set(self.job(scope, facts).verb if scope else Task.GENERATE.value)

    def _adapt_forecast(self) -> None:
        """Not after every stroke, when it would hold up live painting."""
        scope = self.scope.value
        gist = scope and scope.gist, self.strengths.value, self.soft_edge.value
        if gist != self._forecast_for:
            self._forecast_for = gist
            self._editor.forecaster.adapt(
                lambda draft, facts: self.job(scope, facts).stand_in(draft) if scope else draft
            )

    def _heard(self, job: QueuedJob, event: calotype.Event) -> None:
        def is_wanted() -> bool:
            is_own = self._document is not None and job.notes.get("document") == self._document.id
            is_awaited = is_own and self._queue.find(job.id) is not None
            return is_awaited and self._follows and not self.shown.value

        def show(image: QImage) -> None:
            if is_wanted():
                self.preview.set(Preview(image, Box(*job.notes["box"])))

        if isinstance(event, calotype.PreviewEvent) and is_wanted():
            make = partial(generating.preview, job.request, event.pixels)
            self._worker.submit(lambda: to_qimage(make()), show, lambda _: None, key="preview")

    def _drop_preview(self) -> None:
        if self._runner.progress.value is None:  # after a picture that is on its way, if any
            self._worker.forget("preview")
            shown = self.preview.value
            self._worker.after(
                lambda: self.preview.set(None) if self.preview.value is shown else None
            )

    def _keep_picture(self, job: QueuedJob, picture: ImageEvent) -> bool:
        """If its document is gone, it goes to the gallery."""

        def add(document: Document, candidate: Layer) -> None:
            document.set_candidates((*document.candidates, candidate))
            if document is self._document and is_wanted:
                offered = tuple(
                    x for x in (*self.offered.value, candidate) if x in document.candidates
                )
                stays = self.shown.value in offered and not self._follows
                self._offer(offered, self.shown.value if stays else candidate)
                self._follows = False
            elif is_wanted:
                self._unseen.setdefault(document.id, []).append(candidate.id)
                show = Action("Show", partial(self._bench.turn_to, document))
                ready = counted(len(self._unseen[document.id]), "new candidate")
                self._messages.tell(f"{document.name} has {ready}.", show, topic=document)

        is_wanted = self._queue.find(job.id) is not None
        if (document := self._bench.find(job.notes.get("document"))) is None:
            return False
        make = partial(generating.candidate, picture, Box(*job.notes["box"]), document.state.space)
        self._worker.submit(make, partial(add, document))
        return True


def _edge(data: int) -> int:
    return min(max(int(data), 0), generating.WIDEST_EDGE)

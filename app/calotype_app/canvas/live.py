"""Live painting: one frame at a time, each from the newest canvas, while no job is at work."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PySide6.QtCore import QObject
from PySide6.QtGui import QImage

import calotype
from calotype import Cancelled, ImageEvent, Request, demo
from calotype.images.blend import Box
from calotype.request.request import random_seed
from calotype_app.canvas import generating, live_frames, regions
from calotype_app.canvas.document import Document, State
from calotype_app.canvas.live_frames import Sketch, Wish
from calotype_app.canvas.workbench import LOOK, Workbench
from calotype_app.core.messages import Action, explain, in_window_terms
from calotype_app.core.phrases import option_label, option_phrase
from calotype_app.core.pictures import to_qimage
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched, watch_all
from calotype_app.editor.editor import Editor
from calotype_app.queue.runner import Runner

STRENGTH = 0.7  # at much less, a sketch comes back as it is
SLOW_SECONDS = 1.0
_ONE_OFF_STAGES = ("plan", "load", "text")
_LEFT_OUT = ("hires", "fix_faces", "write_prompt")


@dataclass(frozen=True, eq=False)
class LiveFrame:
    wish: Wish
    request: Request
    box: Box
    picture: ImageEvent
    image: QImage
    seconds: float  # without what the next frame will not have to do again
    fault: str  # of a region that is left out


class Live(QObject):
    """A frame is never dropped for a newer stroke, or none would be seen until the brush rests."""

    def __init__(
        self,
        services: Services,
        bench: Workbench,
        editor: Editor,
        runner: Runner,
        soft_edge: Watched[int],
    ) -> None:
        super().__init__()
        self.on = Watched(False)
        self.frame = Watched[LiveFrame | None](None)
        self.status = Watched("")
        self.strength = services.settings.remembered("live_strength", STRENGTH, _share, float)
        self._seed = Watched(random_seed())  # unless one is locked
        self._engine, self._worker = services.engine, services.engine_worker
        self._bench, self._editor, self._runner = bench, editor, runner
        self._messages, self._soft_edge = services.messages, soft_edge
        self._document: Document | None = None
        self._draft: Request | None = None  # None until the model is known
        self._asked: Wish | None = None
        self._stop: threading.Event | None = None  # of the frame that is being made
        self._sketch, self._outcome = Sketch(), ""
        self._told: set[object] = set()
        self._recent: deque[float] = deque(maxlen=2)  # a first frame also pays for warming up
        draft = editor.draft
        settings = draft.request, draft.muted, draft.muted_controls, editor.forecaster.facts
        watch_all(self._read_settings, self.on, self._seed, *settings)
        for source in (self.strength, soft_edge, draft.wildcards, runner.working, bench.committed):
            source.changed.connect(self._advance)
        bench.document.changed.connect(self._turn)

    def switch(self, *, on: bool) -> None:
        """Without a document, it begins one."""
        self._asked, self._sketch = None, Sketch()
        self._told.clear()
        self._recent.clear()
        self._messages.withdraw(self)
        self.frame.set(None)
        self._report("Starting…")
        self._interrupt()
        self.on.set(on)
        if on and self._bench.tool.value == LOOK:
            self._bench.take("brush")

    def new_seed(self) -> None:
        if self._editor.draft.request.value.seed is None:
            self._seed.set(random_seed())
        else:
            self._editor.draft.edit(seed=random_seed())

    def keep(self) -> None:
        """The frame that is shown, as a layer."""

        def edit(frame: LiveFrame, state: State) -> State:
            record = self._engine.record(frame.request, frame.picture)
            picture = replace(frame.picture, metadata=record)
            return state.with_layer(generating.candidate(picture, frame.box, state.space))

        if frame := self.frame.value:
            self._bench.compute("Keep the live picture", partial(edit, frame))

    def _turn(self) -> None:
        if self._document:
            self._document.changed.disconnect(self._advance)
            self.switch(on=False)
        self._document = self._bench.document.value
        if self._document:
            self._document.changed.connect(self._advance)
        self._advance()

    def _read_settings(self) -> None:
        if not self.on.value:
            return
        draft, facts = self._editor.forecaster.request(), self._editor.forecaster.facts.value
        self._draft = None
        if facts.model != draft.model:
            self._interrupt()
        elif facts.description:
            seed = self._seed.value if draft.seed is None else draft.seed
            self._draft = replace(live_frames.one_pass(draft, facts), seed=seed)
            for name in (name for name in _LEFT_OUT if getattr(draft, name)):
                self._tell(f"Live painting leaves out {option_label(name)}.")
            if offer := facts.lacking(replace(draft, fix_faces=False)):
                self._tell(f"Live painting goes without what needs {offer.title}.")
        elif facts.problem:
            self._asked = None
            self._interrupt()
            self._report(explain(facts.problem))
        self._advance()

    def _interrupt(self) -> None:
        if self._stop:
            self._stop.set()

    def _advance(self) -> None:
        if not (self.on.value and self._document and self._draft):
            return
        if self._runner.working.value:
            self._interrupt()
            self.status.set("Waiting for the queue…")
        elif self._stop is None:
            if (wish := self._wish(self._document, self._draft)) != self._asked:
                self._asked, self._stop = wish, threading.Event()
                make = partial(self._make, wish, self._sketch, self._stop)
                self._worker.submit(make, self._made, self._failed)
            self.status.set(self._outcome)

    def _wish(self, document: Document, draft: Request) -> Wish:
        """Each size needs a plan, so a selection or a crop counts only once it is let go of."""
        done, editor = document.committed, self._editor
        state = replace(document.state, frame=done.frame, selection=done.selection)
        settings = self.strength.value, self._soft_edge.value, editor.draft.wildcards.value
        facts, look = editor.forecaster.facts.value, live_frames.look_of(state)
        return Wish(state, facts, look, draft, *settings)

    def _make(self, wish: Wish, sketch: Sketch, stop: threading.Event) -> LiveFrame:
        began, tell = time.perf_counter(), partial(self._worker.post, self._tell)
        if wish.draft.references or wish.draft.controls:
            self._editor.inputs.wait()
        request, box = sketch.request(wish, tell)
        for event in self._engine.frame(request, stop):
            match event:
                case calotype.NoticeEvent() if event.text != demo.NOTICE:
                    tell(event.text)
                case calotype.StepEvent(step=2) if event.seconds * event.steps > SLOW_SECONDS:
                    self._worker.post(self._mind_speed, event.seconds * event.steps)
                case ImageEvent():
                    one_off = sum(event.seconds.get(stage, 0) for stage in _ONE_OFF_STAGES)
                    seconds, image = time.perf_counter() - began - one_off, to_qimage(event.pixels)
                    fault = regions.fault(wish.state)
                    return LiveFrame(wish, request, box, event, image, seconds, fault)
        raise Cancelled

    def _made(self, frame: LiveFrame) -> None:
        stop, self._stop = self._stop, None
        if stop and stop.is_set() and self._asked is None:  # as when it was switched off
            self._advance()
            return
        self.frame.set(frame)
        self._report(frame.fault or f"{frame.seconds:.2f} s a frame")
        self._recent.append(frame.seconds)
        if len(self._recent) > 1:
            self._mind_speed(min(self._recent))
        self._advance()

    def _failed(self, error: BaseException) -> None:
        """It is tried again only once something has changed."""
        self._stop = None
        if isinstance(error, Cancelled):
            self._asked = None
        elif self.on.value:
            self.frame.set(None)
            self._report(explain(error))
        self._advance()

    def _report(self, outcome: str) -> None:
        self._outcome = outcome
        self.status.set(outcome)

    def _tell(self, notice: str) -> None:
        if self.on.value and notice not in self._told:
            self._told.add(notice)
            self._messages.tell_also(in_window_terms(notice))

    def _mind_speed(self, seconds: float) -> None:
        draft, facts = self._draft, self._editor.forecaster.facts.value
        if not (self.on.value and draft and facts.description) or seconds <= SLOW_SECONDS:
            return
        if (settings := (draft.model, draft.steps, draft.size)) in self._told:
            return
        self._told.add(settings)
        used = facts.description.request
        text = f"A frame takes {seconds:.1f} s or more, which is too slow to follow the brush."
        if quicker := live_frames.quicker_settings(used, facts):
            said = (option_phrase(*each) for each in quicker.items())
            text += f" It is quicker with {', '.join(said)}."
        if used.is_guided and not (facts.description.preset or facts.description.is_demo):
            text += " A Lightning, Turbo or LCM model or LoRA needs only four steps."
        action = Action("Use these settings", partial(self._hasten, quicker)) if quicker else None
        self._messages.tell(text, action, topic=self)

    def _hasten(self, settings: dict[str, Any]) -> None:
        draft = self._editor.draft
        self._recent.clear()
        draft.undoably("Changed to few-step settings.", partial(draft.edit, **settings))


def _share(data: float) -> float:
    return min(max(float(data), 0), 1)

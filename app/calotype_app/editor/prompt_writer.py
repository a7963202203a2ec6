"""Improve and Describe: a language model writes, and what it finishes becomes the prompt."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from calotype import Cancelled, NoticeEvent, PromptEvent, Request, StageEvent, demo
from calotype.library import NoWriter
from calotype.prompts.tags import split_markup
from calotype_app.core.inputs import InputFiles
from calotype_app.core.messages import Action, in_window_terms
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft
from calotype_app.models.downloads import Downloads

_Answer = tuple[PromptEvent, list[str]]  # and its notices


class PromptWriter:
    """It takes its turn with the engine between two pictures."""

    def __init__(
        self, services: Services, draft: Draft, downloads: Downloads, inputs: InputFiles
    ) -> None:
        #: The words so far, or what comes before them. None when it rests.
        self.progress = Watched[str | None](None)
        self._engine, self._worker = services.engine, services.engine_worker
        self._messages, self._draft = services.messages, draft
        self._downloads, self._inputs = downloads, inputs
        self._stop = threading.Event()
        self._turn = threading.Lock()
        self._has_engine = False  # so that Stop never ends a picture

    def improve(self) -> None:
        """A written prompt that the user has not changed is written anew from its idea."""
        request = self._draft.request.value
        if request.prompt.strip():
            self._begin(request.idea or request.prompt, None)
        else:
            self._messages.tell("Type an idea first, such as “a fox in the snow”.")

    def describe(self, picture: Path) -> None:
        """The prompt's LoRA tags stay."""
        self._begin(" ".join(split_markup(self._draft.request.value.prompt)[1]), picture)

    def switch_for_each(self, on: bool) -> None:
        """Any download is offered now, and not when a job fails for want of it."""

        def lacking(error: BaseException) -> None:
            if isinstance(error, NoWriter):
                self._downloads.offer(error.offer, f"Improving needs {error.offer.title}.")

        self._draft.edit(write_prompt=on)
        if on:
            check = partial(self._engine.forecast_prompt, self._request("any idea"))
            self._worker.submit(check, failed=lacking)

    def stop(self) -> None:
        with self._turn:
            self._stop.set()
            if self._has_engine:
                self._engine.stop()
        self._worker.forget(self)
        self.progress.set(None)

    def _request(self, idea: str) -> Request:
        """Without the seed, which may be locked: each click is another try."""
        request = self._draft.switched_on()
        return replace(request, prompt=idea, model=request.model or demo.NAME, seed=None)

    def _begin(self, idea: str, picture: Path | None) -> None:
        self.stop()
        self._messages.clear()
        self._stop = threading.Event()
        self.progress.set("Waiting for the picture…" if self._worker.busy else "Starting…")
        self._worker.submit(
            partial(self._write, self._request(idea), picture, self._stop),
            partial(self._take, self._draft.request.value.prompt, "" if picture else idea),
            partial(self._failed, picture),
            key=self,
        )

    def _write(self, request: Request, picture: Path | None, stop: threading.Event) -> _Answer:
        def show(text: str) -> None:
            if not stop.is_set():
                self.progress.set(text)

        self._inputs.wait()  # for a picture that was just pasted
        events, notices = self._engine.write_prompt(request, picture), []
        with self._turn:
            if stop.is_set():
                raise Cancelled
            self._has_engine = True
        try:
            for event in events:
                match event:
                    case StageEvent():
                        self._worker.post(show, f"{event.label}…")
                    case NoticeEvent():
                        notices.append(in_window_terms(event.text))
                    case PromptEvent():
                        last = event
                        self._worker.post(show, event.text)
        finally:
            with self._turn:
                self._has_engine = False
        return last, notices

    def _take(self, before: str, idea: str, answer: _Answer) -> None:
        written, notices = answer

        def use() -> None:
            edit = partial(self._draft.edit, prompt=written.text, idea=idea, write_prompt=False)
            done = "Improved the prompt." if idea else "Described the picture."
            self._draft.undoably(" ".join([done, *notices]), edit)

        self.progress.set(None)
        if written.state == "kept":
            self._messages.tell(" ".join(notices))
        elif self._draft.request.value.prompt == before:
            use()
        else:
            said = f"You changed the prompt while this was written: {written.text}"
            self._messages.tell(said, Action("Use it", use))

    def _failed(self, picture: Path | None, error: BaseException) -> None:
        self.progress.set(None)
        if isinstance(error, NoWriter):
            again = partial(self.describe, picture) if picture else self.improve
            why = f"{'Describe' if picture else 'Improve'} needs {error.offer.title}."
            self._downloads.offer(error.offer, why, again)
        elif not isinstance(error, Cancelled):
            self._messages.fail(error)

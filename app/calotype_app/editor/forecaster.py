"""What the engine says about the draft before anything runs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QTimer

from calotype import Request
from calotype.events import Forecast
from calotype_app.core.messages import explain
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.draft import Draft
from calotype_app.editor.model_status import Adapter, ModelStatus, forget_files, read_status

if TYPE_CHECKING:
    from calotype import Engine

T = TypeVar("T")

FORECAST_DELAY_MS = 200
NOTABLE_BYTES = 256 * 2**20


class Forecaster:
    def __init__(
        self,
        engine: Engine,
        draft: Draft,
        worker: SerialWorker,
        wait_for_disk: Callable[[], object],
    ) -> None:
        self.facts = Watched(ModelStatus())
        self.forecast = Watched[Forecast | str | None](None)  # or why there is none
        self._engine, self._draft, self._worker = engine, draft, worker
        self._wait_for_disk = wait_for_disk
        self._their_bytes = 0
        self._adapter: Adapter = lambda request, facts: request
        self._outdated = threading.Event()
        self._delay = QTimer(singleShot=True, interval=FORECAST_DELAY_MS)
        self._delay.timeout.connect(self._plan)
        for source in (draft.request, draft.muted, draft.muted_controls):
            source.changed.connect(self.refresh)

    @property
    def pending(self) -> bool:
        return self._worker.busy or self._delay.isActive()

    def request(self) -> Request:
        """The draft without what the controls show as hidden, switched off or refused."""
        return self.facts.value.usable(self._draft.switched_on())

    def adapt(self, adapter: Adapter) -> None:
        """For the canvas, whose job is not the draft's own. It is called in the background."""
        self._adapter = adapter
        self.refresh()

    def stop(self) -> None:
        """Drop the forecast that is being made, if there is one."""
        self._outdated.set()
        self._worker.forget("forecast")
        self._delay.stop()

    def refresh(self) -> None:
        self.stop()
        request = self._draft.request.value
        read = partial(
            read_status, self._engine, switched_on=self._draft.switched_on(), adapter=self._adapter
        )
        self._worker.submit(
            lambda: self._ask(read, request),
            self._learn,
            lambda error: self._learn(ModelStatus(request.model, problem=error)),
            key="facts",
        )

    def mind_files(self) -> None:
        """Parts, controls and detectors may have come or gone."""
        self._worker.submit(forget_files)
        self.refresh()

    def mind_memory(self, their_bytes: int) -> None:
        """The forecast rests on free memory, so it is made again when much comes or goes."""
        if abs(their_bytes - self._their_bytes) > NOTABLE_BYTES:
            self._their_bytes = their_bytes
            self._delay.start()

    def _learn(self, facts: ModelStatus) -> None:
        if facts.model != self.facts.value.model or facts.problem:
            self.forecast.set(None)
        self.facts.set(facts)
        self._delay.start()

    def _plan(self) -> None:
        if self.facts.value.description:
            request = replace(self.facts.value.at_hand(self.request()), previews=True, count=1)
            self.stop()
            self._outdated = threading.Event()
            is_outdated, adapter, facts = self._outdated.is_set, self._adapter, self.facts.value
            self._worker.submit(
                lambda: self._ask(
                    lambda each: self._engine.forecast(adapter(each, facts), is_outdated), request
                ),
                self.forecast.set,
                lambda error: self.forecast.set(explain(error)),
                key="forecast",
            )

    def _ask(self, question: Callable[[Request], T], request: Request) -> T:
        if request.image or request.references or request.controls:  # pasted just now
            self._wait_for_disk()
        return question(request)

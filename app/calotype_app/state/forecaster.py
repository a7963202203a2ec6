"""What the engine says about the draft before anything runs."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QTimer

from calotype import Description, Engine, InputError, LoraReport, Request
from calotype.reports import Forecast
from calotype.request import OPTIONS
from calotype_app.state.draft import Draft
from calotype_app.state.messages import explain
from calotype_app.state.watched import Watched
from calotype_app.worker.serial import SerialWorker

T = TypeVar("T")

FORECAST_DELAY_MS = 200
NOTABLE_BYTES = 256 * 2**20
_WITHOUT_MASK_OR_HIRES: dict[str, Any] = {
    name: OPTIONS[name].default
    for name in ("mask", "only_masked", "mask_blur", "hires", "upscaler")
}


@dataclass(frozen=True)
class Facts:
    """About one model. `description` is None until it has been read, or if it cannot be."""

    model: object = None
    description: Description | None = None  # as if there were no second pass and no mask
    problem: BaseException | None = None
    final_size: tuple[int, int] | None = None
    strength: float | None = None  # what the engine takes where the user sets none
    loras: Mapping[str, LoraReport | str] = field(default_factory=dict)  # or why there is none

    def heeds(self, setting: str) -> bool:
        return self.description is not None and setting in self.description.effective

    def refusal(self, lora: str) -> str | None:
        report = self.loras.get(lora)
        return report.refusal if isinstance(report, LoraReport) else report


class Forecaster:
    def __init__(
        self,
        engine: Engine,
        draft: Draft,
        worker: SerialWorker,
        wait_for_disk: Callable[[], object],
    ) -> None:
        self.facts = Watched(Facts())
        self.forecast = Watched[Forecast | str | None](None)  # or why there is none
        self._engine, self._draft, self._worker = engine, draft, worker
        self._wait_for_disk = wait_for_disk
        self._their_bytes = 0
        self._outdated = threading.Event()
        self._delay = QTimer(singleShot=True, interval=FORECAST_DELAY_MS)
        self._delay.timeout.connect(self._plan)
        draft.request.changed.connect(self.refresh)
        draft.muted.changed.connect(self.refresh)

    @property
    def pending(self) -> bool:
        return self._worker.busy or self._delay.isActive()

    def request(self) -> Request:
        """The draft without what the controls show as hidden, switched off or refused."""
        request, facts = self._draft.request.value, self.facts.value
        loras = [lora for lora in request.loras if lora.file not in self._draft.muted.value]
        request = replace(request, loras=tuple(loras))
        if facts.model != request.model or facts.description is None:
            return request
        cfg = facts.description.defaults.cfg if request.cfg is None else request.cfg
        return replace(
            request,
            loras=tuple(lora for lora in loras if not facts.refusal(str(lora.file))),
            references=request.references if facts.heeds("references") else (),
            negative=request.negative if cfg > 1 else "",
        )

    def stop(self) -> None:
        """Drop the forecast that is being made, if there is one."""
        self._outdated.set()
        self._worker.forget("forecast")
        self._delay.stop()

    def refresh(self) -> None:
        self.stop()
        request = self._draft.request.value
        self._worker.submit(
            lambda: self._ask(_read_facts, request),
            self._learn,
            lambda error: self._learn(Facts(request.model, problem=error)),
            key="facts",
        )

    def mind_memory(self, their_bytes: int) -> None:
        """The forecast rests on free memory, so it is made again when much comes or goes."""
        if abs(their_bytes - self._their_bytes) > NOTABLE_BYTES:
            self._their_bytes = their_bytes
            self._delay.start()

    def _learn(self, facts: Facts) -> None:
        if facts.model != self.facts.value.model or facts.problem:
            self.forecast.set(None)
        self.facts.set(facts)
        self._delay.start()

    def _plan(self) -> None:
        if self.facts.value.description:
            request = replace(self.request(), previews=True, count=1)
            self.stop()
            self._outdated = threading.Event()
            forecast = partial(Engine.forecast, cancelled=self._outdated.is_set)
            self._worker.submit(
                lambda: self._ask(forecast, request),
                self.forecast.set,
                lambda error: self.forecast.set(explain(error)),
                key="forecast",
            )

    def _ask(self, question: Callable[[Engine, Request], T], request: Request) -> T:
        if request.image or request.references:  # one may have been pasted or painted just now
            self._wait_for_disk()
        return question(self._engine, request)


def _read_facts(engine: Engine, request: Request) -> Facts:
    """The controls need the model's facts even when some setting is wrong.

    So each setting is tried on its own, and it is left to the forecast to say what is wrong.
    """
    plain = Request(
        prompt="",
        model=request.model,
        parts=request.parts,
        size=request.size,
        cfg=request.cfg,
        prediction=request.prediction,
        zero_terminal_snr=request.zero_terminal_snr,
    )
    description = engine.describe(plain)
    loras: dict[str, LoraReport | str] = {}
    for file in (str(lora.file) for lora in request.loras):
        try:
            loras[file] = engine.lora_report(plain, file)
        except InputError as error:
            loras[file] = str(error)

    references = request.references if "references" in description.effective else ()
    first = replace(request, loras=(), references=references, **_WITHOUT_MASK_OR_HIRES)
    final_size = None
    with suppress(InputError):
        description = engine.describe(first)
        if request.hires:
            final_size = engine.describe(replace(first, hires=request.hires)).size
    strength = description.request.strength
    if request.mask and request.strength is None:
        with suppress(InputError):
            strength = engine.describe(replace(first, mask=request.mask)).request.strength
    return Facts(request.model, description, final_size=final_size, strength=strength, loras=loras)

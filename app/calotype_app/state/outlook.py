"""What the engine says about the draft before anything runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from PySide6.QtCore import QTimer

from calotype import Engine, InputError, Request, library
from calotype.adapters.lora import LoraReport
from calotype.jobs.description import Description
from calotype.jobs.recipe import DEFAULT_STRENGTH, default_strength, uses_negative
from calotype.reports import Forecast
from calotype_app.state.draft import Draft
from calotype_app.state.messages import explain
from calotype_app.state.observable import Observable
from calotype_app.worker.lane import Lane

T = TypeVar("T")

FORECAST_DELAY_MS = 200
NOTABLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Facts:
    """About one model. `description` is None until it has been read, or if it cannot be."""

    model: object = None
    description: Description | None = None  # as if there were no second pass and no mask
    problem: Exception | None = None
    final_size: tuple[int, int] | None = None
    strength: float = DEFAULT_STRENGTH  # what the engine takes where the user sets none
    loras: Mapping[str, LoraReport | str] = field(default_factory=dict)  # or why there is none

    def heeds(self, setting: str) -> bool:
        return self.description is not None and setting in self.description.effective

    def refusal(self, lora: str) -> str | None:
        report = self.loras.get(lora)
        return report.refusal if isinstance(report, LoraReport) else report


class Outlook:
    def __init__(
        self, engine: Engine, draft: Draft, lane: Lane, wait_for_disk: Callable[[], object]
    ) -> None:
        self.facts = Observable(Facts())
        self.forecast = Observable[Forecast | str | None](None)  # or why there is none
        self._engine, self._draft, self._lane = engine, draft, lane
        self._wait_for_disk = wait_for_disk
        self._their_bytes = 0
        self._delay = QTimer(singleShot=True, interval=FORECAST_DELAY_MS)
        self._delay.timeout.connect(self._plan)
        draft.request.on_change(lambda _: self.refresh())
        draft.muted.on_change(lambda _: self.refresh())

    @property
    def pending(self) -> bool:
        return self._lane.busy or self._delay.isActive()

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
            negative=request.negative if uses_negative(replace(request, cfg=cfg)) else "",
        )

    def refresh(self) -> None:
        request = self._draft.request.value
        self._lane.submit(
            lambda: self._ask(_read_facts, request),
            self._learn,
            lambda error: self._learn(Facts(request.model, problem=error)),
            key="facts",
        )

    def mind_other_programs(self, their_bytes: int) -> None:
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
            self._lane.submit(
                lambda: self._ask(Engine.forecast, request),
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
    first = replace(request, loras=(), references=references, mask=None, hires=None)
    final_size = None
    with suppress(InputError):
        description = engine.describe(first)
        if request.hires:
            final_size = engine.describe(replace(first, hires=request.hires)).size
    variant = library.examine(description.path).variant if request.mask else ""
    strength = default_strength(request, "inpainting" in variant)
    return Facts(request.model, description, final_size=final_size, strength=strength, loras=loras)

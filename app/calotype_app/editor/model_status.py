"""What the engine and the library say about a draft's model, LoRAs and controls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from calotype import InputError, Request, library
from calotype.library import Download
from calotype.library.tools import Tools, has_use
from calotype.request import AS_REFERENCE, Control, rules

if TYPE_CHECKING:
    from calotype import Description, Engine, LoraReport

Keep = Literal["edges", "depth", "style", "map"]


@dataclass(frozen=True)
class ControlReport:
    refusal: str = ""  # why it cannot steer this model
    lacking: Download | None = None
    kind: str = ""
    types: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelStatus:
    """About one model. `description` is None until it has been read, or if it cannot be."""

    model: object = None
    description: Description | None = None  # as if there were no second pass and no mask
    problem: BaseException | None = None
    final: Description | None = None  # with them
    loras: Mapping[str, LoraReport | str] = field(default_factory=dict)  # or why there is none
    controls: Mapping[tuple[object, str], ControlReport] = field(default_factory=dict)
    tools: Mapping[str, str] = field(default_factory=dict)  # the kinds of those parts
    detector: Download | None = None  # if face repair is on, and lacks it

    def heeds(self, setting: str) -> bool:
        return self.description is not None and setting in self.description.effective

    def refusal(self, lora: str) -> str | None:
        report = self.loras.get(lora)
        return report if report is None or isinstance(report, str) else report.refusal

    def control(self, control: Control) -> ControlReport:
        return self.controls.get((control.file, control.map), ControlReport())

    def usable(self, request: Request) -> Request:
        """Without what the controls show as hidden or refused."""
        if self.model != request.model or self.description is None:
            return request
        cfg = self.description.defaults.cfg if request.cfg is None else request.cfg
        controls = tuple(each for each in request.controls if not self.control(each).refusal)
        request = replace(
            request,
            loras=tuple(lora for lora in request.loras if not self.refusal(str(lora.file))),
            references=request.references if self.heeds("references") else (),
            controls=controls,
            **rules.defaults(() if replace(request, cfg=cfg).uses_negative else rules.OF_CFG),
        )
        return self._without_idle_tools(rules.without_idle(request))

    def lacking(self, request: Request) -> Download | None:
        """What must be downloaded before this can run."""
        offers = [self.control(each).lacking for each in request.controls]
        return next(filter(None, [*offers, self.detector if request.fix_faces else None]), None)

    def at_hand(self, request: Request) -> Request:
        """Without what waits for a download."""
        controls = tuple(each for each in request.controls if not self.control(each).lacking)
        fix_faces = request.fix_faces and not self.detector
        return self._without_idle_tools(replace(request, controls=controls, fix_faces=fix_faces))

    def _without_idle_tools(self, request: Request) -> Request:
        idle = {part for part, kind in self.tools.items() if not has_use(kind, request)}
        return replace(request, parts=tuple(part for part in request.parts if part not in idle))


Adapter = Callable[[Request, ModelStatus], Request]


def keep_of(control: Control, kind: str = "") -> Keep:
    if control.map != "none":
        return "edges" if control.map == "canny" else "depth"
    return "style" if control.type == "style" or kind == "ip-adapter" else "map"


def read_status(
    engine: Engine, request: Request, switched_on: Request, adapter: Adapter
) -> ModelStatus:
    """The controls need the model's facts even when some setting is wrong.

    So each setting is tried on its own, and it is left to the forecast to say what is wrong.
    """
    tools = {str(part): entry.kind for part, entry in Tools(request).given.items()}
    plain = Request(
        prompt="",
        model=request.model,
        parts=tuple(part for part in request.parts if part not in tools),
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
    controls: dict[tuple[object, str], ControlReport] = {
        (each.file, each.map): _control_report(each, description, set(tools.values()))
        for each in request.controls
    }
    is_sought = request.fix_faces and "detector" not in tools.values()
    found = _detector(description.path) if is_sought else None
    detector = found if isinstance(found, Download) else None
    facts = ModelStatus(request.model, description, None, None, loras, controls, tools, detector)

    with suppress(InputError):
        whole = adapter(facts.at_hand(facts.usable(switched_on)), facts)
        first = facts.at_hand(rules.first_pass(whole))
        facts = replace(facts, description=engine.describe(first))
        is_all = first == whole
        facts = replace(facts, final=facts.description if is_all else engine.describe(whole))
    return facts


def forget_files() -> None:
    """Facts are read at every keystroke, so what headers say is kept until the next scan."""
    for cached in (_detector, _fit):
        cached.cache_clear()


@lru_cache
def _detector(model: Path) -> Path | Download:
    return library.detector(near=model)


def _control_report(control: Control, model: Description, given: set[str]) -> ControlReport:
    edits = "references" in model.effective
    try:
        report = _fit(str(control.file), keep_of(control), model.path, edits)
    except InputError as error:
        return ControlReport(error.message)
    if report.lacking is None:
        return report
    files = tuple(file for file in report.lacking.files if file.role not in given)
    offer = replace(report.lacking, files=files, title=" and ".join(each.title for each in files))
    return replace(report, lacking=offer if files else None)


@lru_cache
def _fit(file: str, keep: Keep, model: Path, edits: bool) -> ControlReport:
    # A model that is shown the map needs nothing else, so this is the depth model's offer.
    for_map = library.control_choice(model, "depth", edits=True) if keep == "depth" else None
    lacking = for_map.lacking if for_map else None
    if file == AS_REFERENCE:
        if not edits:
            return ControlReport("This model does not edit by instruction.")
        return ControlReport(lacking=lacking)
    if not Path(file).exists():
        choice = library.control_choice(model, "edges" if keep == "map" else keep)
        if choice and str(choice.file) == file:
            return ControlReport(lacking=choice.lacking)
    facts = library.control_facts(Path(file), model)
    return ControlReport(facts.misfit or "", facts.lacking or lacking, facts.kind, facts.types)

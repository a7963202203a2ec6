"""Several LoRAs on one model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from threading import Lock

from cachetools import LRUCache

from calotype.adapters.lora.files import LoraFile
from calotype.adapters.lora.patches import LoraPatch, Strength
from calotype.errors import InputError
from calotype.models.base import Model, Role

#: A LoRA, its strength, and its strength on the text encoders where that differs.
Choice = tuple[LoraFile, float, float | None]

_REMEMBERED = 4  # the running job's, and what forecasts have asked for meanwhile


@dataclass(frozen=True)
class Applied:
    model: Model
    notices: tuple[str, ...] = ()
    text_key: Hashable = ()  # equal where the LoRAs change the text encoders alike
    strengths: tuple[tuple[Strength, float], ...] = ()

    def activate(self) -> None:
        """Put these strengths into the model's graphs. Call it before running them."""
        for strength, value in self.strengths:
            strength.set(value)


@dataclass(frozen=True)
class _Patched:
    model: Model
    notices: tuple[str, ...]
    strengths: Mapping[tuple[int, Role], Strength]  # by a LoRA's place in the stack, and part


class LoraStack:
    """Remembers patched models, so that new strengths use the graphs that are already planned."""

    def __init__(self) -> None:
        self._recent: LRUCache[Hashable, _Patched] = LRUCache(_REMEMBERED)
        self._lock = Lock()

    def apply(self, model: Model, choices: Sequence[Choice]) -> Applied:
        """From headers alone, and safe while a job runs. A LoRA that does not fit is refused."""
        if not choices:
            return Applied(model)
        # A strength of zero leaves its part unpatched: exactly as without, and at no cost.
        used = [
            (choice[0].identity, bool(choice[1]), bool(_strength(choice, "clip_l")))
            for choice in choices
        ]
        key = model, *used
        with self._lock:
            if (patched := self._recent.get(key)) is None:
                patched = self._recent[key] = _patch(model, choices)
        values = {(n, role): _strength(choices[n], role) for n, role in patched.strengths}
        text_key = tuple(
            (choices[n][0].identity, role, value)
            for (n, role), value in values.items()
            if role != "denoiser"
        )
        strengths = tuple(zip(patched.strengths.values(), values.values(), strict=True))
        return Applied(patched.model, patched.notices, text_key, strengths)

    def clear(self) -> None:
        """Let go of the models and files that are remembered."""
        with self._lock:
            self._recent.clear()


def _strength(choice: Choice, role: Role) -> float:
    _, strength, text_strength = choice
    return strength if role == "denoiser" or text_strength is None else text_strength


def _patch(model: Model, choices: Sequence[Choice]) -> _Patched:
    matches, reports = zip(*(lora.match(model) for lora, _, _ in choices), strict=True)
    if refusal := next((report.refusal for report in reports if report.refusal), None):
        raise InputError(refusal)
    strengths = {
        (n, role): Strength()
        for n, match in enumerate(matches)
        for role in match.edits
        if _strength(choices[n], role)
    }
    patches = {}
    for role, part in model.parts.items():
        loras = [
            (each, matches[n].edits[role]) for (n, at), each in strengths.items() if at == role
        ]
        if loras:
            patches[role] = LoraPatch(part, loras)
    notices = tuple(report.warning for report in reports if report.warning)
    return _Patched(model.patched(patches) if patches else model, notices, strengths)

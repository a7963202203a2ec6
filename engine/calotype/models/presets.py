"""Settings for checkpoints and LoRAs that were distilled to few steps. Only their names say so."""

import re
from dataclasses import dataclass, replace
from typing import Any

_STEPS = re.compile(r"\b(\d{1,2}) ?steps?\b")
_WORD_BREAKS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z]|\d)|(?<=\d)(?=\D)")


@dataclass(frozen=True)
class Preset:
    """To be offered, not applied: a name may mislead. None leaves a setting as it is."""

    title: str
    steps: int
    cfg: float | None
    sampler: str | None
    schedule: str | None

    @property
    def settings(self) -> dict[str, Any]:
        """Those that it sets, by option."""
        return {name: x for name, x in vars(self).items() if name != "title" and x is not None}


#: By a word of the name; the first that fits.
_PRESETS = {
    r"dmd 2": Preset("DMD2", 4, 1.0, "lcm", "simple"),
    r"lcm": Preset("LCM", 6, 1.0, "lcm", "simple"),
    r"hyper .*cfg": Preset("Hyper", 8, 5.0, "euler", "sgm-uniform"),
    r"hyper(?! real| detail)": Preset("Hyper", 8, 1.0, "euler", "sgm-uniform"),
    r"lightning": Preset("Lightning", 4, 1.0, "euler", "sgm-uniform"),
    r"^sd( ?xl)? turbo": Preset("Turbo", 4, 1.0, "euler-a", "sgm-uniform"),
    r"turbo": Preset("Turbo", 8, 2.0, "dpmpp-sde", "karras"),  # merges of it with other models
}


def words(name: str) -> str:
    """`dreamshaperXL_v21TurboDPMSDE` is "dreamshaper xl v 21 turbo dpmsde"."""
    return " ".join(filter(None, _WORD_BREAKS.split(name))).lower()


def preset_for(name: str, *, flow: bool) -> Preset | None:
    """A flow model keeps its sampler and schedule, and runs without CFG."""
    text = words(name)
    fitting = (each for word, each in _PRESETS.items() if re.search(rf"\b{word}\b", text))
    if (preset := next(fitting, None)) is None:
        return None
    if (stated := _STEPS.search(text)) and int(stated[1]):
        preset = replace(preset, steps=int(stated[1]))
    return replace(preset, cfg=1.0, sampler=None, schedule=None) if flow else preset

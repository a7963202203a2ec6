"""Our name for each sampler and schedule, and how other programs spell them."""

from collections.abc import Mapping
from typing import NamedTuple

#: Each with the label that A1111 or Forge gives it.
SAMPLERS: Mapping[str, str] = {
    "euler": "Euler",
    "euler-a": "Euler a",
    "heun": "Heun",
    "ddim": "DDIM",
    "dpmpp-2m": "DPM++ 2M",
    "dpmpp-2m-sde": "DPM++ 2M SDE",
    "dpmpp-3m-sde": "DPM++ 3M SDE",
    "dpmpp-sde": "DPM++ SDE",
    "unipc": "UniPC",
    "unipc-bh2": "UniPC BH2",
    "res-multistep": "Res Multistep",
    "er-sde": "ER SDE",
    "lcm": "LCM",
}
SCHEDULES: Mapping[str, str] = {
    "normal": "Normal",
    "simple": "Simple",
    "karras": "Karras",
    "exponential": "Exponential",
    "sgm-uniform": "SGM Uniform",
    "beta": "Beta",
    "ays": "Align Your Steps",
    "kl-optimal": "KL Optimal",
}


class Sampling(NamedTuple):
    sampler: str
    schedule: str | None  # where the spelling includes one, as "DPM++ 2M Karras" does


def sampling_named(text: str) -> Sampling | None:
    """What another program, or a hurried user, means by a sampler's name."""
    return _SAMPLINGS.get(_squeezed(text))


def sampler_name(text: str) -> str | None:
    """None also where the spelling gives a schedule, which would be lost."""
    named = sampling_named(text)
    return named.sampler if named and not named.schedule else None


def schedule_name(text: str) -> str | None:
    return _SCHEDULE_SPELLINGS.get(_squeezed(text))


def _squeezed(name: str) -> str:
    name = name.lower().replace("++", "pp").replace("ancestral", "a")
    return "".join(filter(str.isalnum, name))


def _spellings(labels: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
    own = {_squeezed(text): name for name, label in labels.items() for text in (name, label)}
    return own | {_squeezed(text): name for text, name in others.items()}


_SAMPLER_SPELLINGS = _spellings(SAMPLERS, {"ddim_v3": "ddim"})
_SCHEDULE_SPELLINGS = _spellings(
    SCHEDULES, {"uniform": "normal", "native": "normal", "discrete": "normal"}
)
# NovelAI and early InvokeAI write `k_euler`. ComfyUI's `_gpu` only draws its noise elsewhere.
# A1111 once, and many savers still, append the schedule; InvokeAI shortens Karras to `_k`.
_SAMPLINGS = {
    prefix + spelling + place + ending: Sampling(sampler, schedule)
    for spelling, sampler in _SAMPLER_SPELLINGS.items()
    for prefix in ("", "k")
    for place in ("", "gpu")
    for ending, schedule in (("", None), ("k", "karras"), *_SCHEDULE_SPELLINGS.items())
}

"""How a picture was made, whichever program made it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from calotype.request import OPTIONS
from calotype.system.files import well_formed

_MOST_LISTED = 40

Source = Literal[
    "calotype", "a1111", "comfyui", "invokeai", "fooocus", "swarmui", "novelai", "civitai", "other"
]


@dataclass(frozen=True)
class Resource:
    """A model file as a picture names it. The name is a stranger's text, never a path to open."""

    name: str
    hash: str = ""
    strength: float | None = None  # a LoRA's; None where a tag in the prompt gives it
    version_id: str = ""  # Civitai's number for it
    text_strength: float | None = None  # a LoRA's on the text encoders, where it differs


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None is whatever the picture does not say. Numbers are finite but not range-checked."""

    source: Source = "calotype"
    prompt: str = ""
    negative: str = ""
    steps: int | None = None
    sampler: str | None = None  # as its program spells it: "DPM++ 2M", "dpmpp_2m"
    schedule: str | None = None
    cfg: float | None = None
    guidance: float | None = None
    seed: int | None = None
    rng: Literal["cpu", "cuda"] | None = None
    size: tuple[int, int] | None = None  # before any high-resolution pass
    clip_skip: int | None = None
    strength: float | None = None
    hires: float | None = None
    hires_strength: float | None = None
    hires_steps: int | None = None
    model: Resource | None = None
    vae: Resource | None = None
    parts: tuple[Resource, ...] = ()
    loras: tuple[Resource, ...] = ()
    embeddings: tuple[Resource, ...] = ()
    upscaler: Resource | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # further ones of a Request, by name
    imitated_noise: bool = False  # its `cuda` noise was computed so, and not by a card
    shift_levels: int | None = None  # how many noise levels ComfyUI's shift node keeps
    lost: tuple[str, ...] = ()  # what went into another program's picture and has no place here
    others: Mapping[str, str] = field(default_factory=dict)  # A1111's further `Key: value` pairs
    request: Mapping[str, Any] | None = None  # Calotype's whole job as JSON data

    def files(self, role: str) -> list[Mapping[str, Any]]:
        """The entries of `request` for one kind of file. Anyone can write such a record."""
        files = (self.request or {}).get("files")
        return _tables(files.get(role) if isinstance(files, dict) else None)

    def items(self, option: str) -> list[Mapping[str, Any]]:
        """The same for an option such as `controls`."""
        return _tables((self.request or {}).get(option))


def _tables(value: object) -> list[Mapping[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def whole(value: object) -> int | None:
    """A whole number from a file's JSON or text, if it is one."""
    text = str(value).strip() if isinstance(value, int | str) else ""
    return int(text) if text.removeprefix("-").isdecimal() and len(text) <= 30 else None


def real(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def text(value: object) -> str | None:
    return well_formed(value) if isinstance(value, str) else None


def size(width: object, height: object) -> tuple[int, int] | None:
    across, down = whole(width), whole(height)
    return (across, down) if across and down else None


def parsed(value: object) -> Any:
    """The JSON that a text holds, or None. Anything else is taken to be parsed already."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.strip("\0"))
    except (ValueError, RecursionError):
        return None


def listing(what: str, names: Iterable[str]) -> list[str]:
    """One item for `lost`, or none without names."""
    unique = [(text(name) or "")[:60] for name in dict.fromkeys(names)]
    more = f" and {len(unique) - _MOST_LISTED} more" if unique[_MOST_LISTED:] else ""
    return [f"{what} {', '.join(unique[:_MOST_LISTED])}{more}"] if unique else []


def steps_before_strength(steps: int | None, strength: float | None) -> int | None:
    """A1111 counts the steps that a second pass runs, and we count them before its strength."""
    strength = OPTIONS["hires_strength"].default if strength is None else strength
    return math.ceil(steps / strength) if steps and strength > 0.01 else None

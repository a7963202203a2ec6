"""How a picture was made, whichever program made it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Resource:
    """A model file as a picture names it. The name is a stranger's text, never a path to open."""

    name: str
    hash: str = ""
    strength: float | None = None  # a LoRA's; None where a tag in the prompt gives it


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None is whatever the picture does not say. Numbers are finite but not range-checked."""

    source: Literal["calotype", "a1111", "comfyui"] = "calotype"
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
    others: Mapping[str, str] = field(default_factory=dict)  # A1111's further `Key: value` pairs
    request: Mapping[str, Any] | None = None  # Calotype's whole job as JSON data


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
    """JSON can spell half a surrogate pair, which no terminal or file takes."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def size(width: object, height: object) -> tuple[int, int] | None:
    across, down = whole(width), whole(height)
    return (across, down) if across and down else None

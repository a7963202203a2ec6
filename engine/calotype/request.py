"""Everything that decides a picture, checked as far as it can be without opening a file."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from calotype.errors import InputError

#: Our name for each sampler and schedule, and the label that A1111 gives it.
SAMPLERS: Mapping[str, str] = {
    "euler": "Euler",
    "euler-a": "Euler a",
    "heun": "Heun",
    "ddim": "DDIM",
    "dpmpp-2m": "DPM++ 2M",
    "dpmpp-2m-sde": "DPM++ 2M SDE",
    "dpmpp-sde": "DPM++ SDE",
    "unipc": "UniPC",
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
}

MIN_SIDE = 16
MAX_SIDE = 8192
MAX_PROMPT_CHARACTERS = 20_000
MAX_SEED = 2**64 - 1
MAX_LORA_STRENGTH = 100.0
MAX_FILES: Mapping[str, int] = {"parts": 16, "references": 10, "loras": 64}
WHOLE_RANGES: Mapping[str, tuple[int, int]] = {
    "steps": (1, 1000),
    "seed": (0, MAX_SEED),
    "count": (1, 10_000),
    "clip_skip": (1, 12),
    "hires_steps": (1, 1000),
    "memory": (1, 2**50),
    "max_buffer": (1, 2**50),
}
REAL_RANGES: Mapping[str, tuple[float, float]] = {
    "cfg": (0, 100),
    "guidance": (0, 100),
    "strength": (0, 1),
    "hires": (1, 8),
    "hires_strength": (0, 1),
}
_CHOICES: Mapping[str, Collection[str]] = {
    "rng": ("cpu", "cuda"),
    "prediction": ("epsilon", "v"),
    "vae_tiling": ("auto", "on", "off"),
    "kernels": ("auto", "matrix", "portable"),
}
_SWITCHES = ("zero_terminal_snr", "fast_decode", "text_on_cpu", "vae_on_cpu", "previews")
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Lora:
    """A LoRA by file or by its name in the library."""

    file: str | Path
    strength: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "file", _path_text("lora", self.file))
        limit = MAX_LORA_STRENGTH
        strength = _real(f"The strength of {self.file}", self.strength, -limit, limit)
        object.__setattr__(self, "strength", strength)


@dataclass(frozen=True, kw_only=True)
class Request:
    """One job. Fields mirror the options of `calotype generate`; None means the model's default."""

    prompt: str
    negative: str = ""
    model: str | Path | None = None  # a file, a folder or a library name; None is the demo
    parts: tuple[str | Path, ...] = ()
    loras: tuple[Lora, ...] = ()

    size: tuple[int, int] | None = None  # width, height
    steps: int | None = None
    cfg: float | None = None
    guidance: float | None = None
    sampler: str | None = None
    schedule: str | None = None
    seed: int | None = None  # None draws one; each further picture adds 1
    rng: Literal["cpu", "cuda"] = "cpu"
    count: int = 1
    clip_skip: int | None = None
    prediction: Literal["epsilon", "v"] | None = None
    zero_terminal_snr: bool | None = None

    image: str | Path | None = None
    strength: float | None = None  # how much of `image` is redrawn
    mask: str | Path | None = None  # white is repainted
    references: tuple[str | Path, ...] = ()
    hires: float | None = None  # the scale of a second pass
    hires_strength: float = 0.5
    hires_steps: int | None = None  # None repeats `steps`
    fast_decode: bool = False  # decode with the tiny autoencoder

    vae_tiling: Literal["auto", "on", "off"] = "auto"
    memory: int | None = None  # bytes
    max_buffer: int | None = None
    device: Literal["auto", "cpu", "gpu"] | int = "auto"
    kernels: Literal["auto", "matrix", "portable"] = "auto"
    text_on_cpu: bool = False
    vae_on_cpu: bool = False
    previews: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value))
        for name in ("mask", "strength"):
            if self.image is None and getattr(self, name) is not None:
                raise InputError(f"--{name} needs a start picture. Give one with --image.")
        if self.device == "cpu" and self.kernels == "matrix":
            raise InputError("--kernels matrix needs a GPU, not --device cpu. Leave one out.")
        if self.mask is not None and self.hires is not None:
            raise InputError(
                "--hires would redraw the pixels that --mask keeps. Run them as two jobs."
            )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which `from_dict` of any later release reads."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        loras = [[lora.file, lora.strength] for lora in self.loras]
        return {"version": FORMAT_VERSION, **values, "loras": loras}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Request":
        if not isinstance(data, Mapping) or data.get("version") != FORMAT_VERSION:
            raise InputError("These settings are damaged or come from a newer Calotype.")
        values = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        return cls(**{"prompt": "", **values})


def sampler_name(text: str) -> str | None:
    """Our name for a sampler as A1111, ComfyUI or a hurried user spells it."""
    return _lookup(text, SAMPLERS)


def schedule_name(text: str) -> str | None:
    return _lookup(text, SCHEDULES)


def _lookup(text: str, labels: Mapping[str, str]) -> str | None:
    def squeezed(name: str) -> str:
        name = name.lower().replace("++", "pp").replace("ancestral", "a")
        return "".join(filter(str.isalnum, name))

    wanted = squeezed(text)
    return next((name for name in labels if wanted in map(squeezed, (name, labels[name]))), None)


def _checked(name: str, value: Any) -> Any:
    """The value of one field in its one canonical form."""
    option = "--" + name.replace("_", "-")
    if name in WHOLE_RANGES:
        return _whole(option, value, *WHOLE_RANGES[name])
    if name in REAL_RANGES:
        return _real(option, value, *REAL_RANGES[name])
    if name in _CHOICES:
        return _choice(option, value, _CHOICES[name])
    if name in _SWITCHES:
        return _choice(option, value, (True, False))
    match name:
        case "prompt":
            return _prompt("The prompt", value)
        case "negative":
            return _prompt("The negative prompt", value)
        case "sampler":
            return _choice(option, sampler_name(str(value)) or value, tuple(SAMPLERS))
        case "schedule":
            return _choice(option, schedule_name(str(value)) or value, tuple(SCHEDULES))
        case "size":
            return _size(value)
        case "device":
            named = value in ("auto", "cpu", "gpu")
            if not named and not (type(value) is int and value >= 0):
                raise _refusal(option, "auto, cpu, gpu or an index from `calotype devices`", value)
            return value
        case "loras":
            return tuple(map(_lora, _several(name, value)))
        case "parts" | "references":
            return tuple(_path_text(name[:-1], file) for file in _several(name, value))
        case _:
            return _path_text(name, value)


def _refusal(subject: str, wanted: str, value: object) -> InputError:
    huge = isinstance(value, int) and abs(value) > 10**40  # too long for repr()
    given = "a number that large" if huge else f"{value!r:.80}"
    return InputError(f"{subject} must be {wanted}, not {given}.")


def _whole(subject: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise _refusal(subject, f"a whole number from {low} to {high}", value)
    return int(value)


def _real(subject: str, value: Any, low: float, high: float) -> float:
    number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not low <= number <= high:
        raise _refusal(subject, f"a number from {low:g} to {high:g}", value)
    return float(value)


def _choice(subject: str, value: Any, choices: Collection[object]) -> Any:
    if value not in choices:
        raise _refusal(subject, "one of " + ", ".join(map(str, choices)), value)
    return value


def _prompt(subject: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _refusal(subject, "text", value)
    if len(value) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"{subject} has {len(value):,} characters. Shorten it to {MAX_PROMPT_CHARACTERS:,}."
        )
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"{subject} is not valid Unicode. Give it as UTF-8.") from None
    return value


def _size(value: Any) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise _refusal("--size", "a width and a height", value)
    width, height = (_whole("Each side of --size", side, MIN_SIDE, MAX_SIDE) for side in value)
    return width, height


def _path_text(name: str, value: Any) -> str:
    text = fspath(value) if isinstance(value, str | PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise _refusal(f"--{name}", "the name of a file", value)
    return text


def _several(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise _refusal(name, "a list", value)
    items = tuple(value)
    if len(items) > MAX_FILES[name]:
        raise InputError(
            f"--{name[:-1]} is given {len(items)} times. Use {MAX_FILES[name]} at most."
        )
    return items


def _lora(value: Any) -> Lora:
    if isinstance(value, tuple | list) and len(value) == 2:
        return Lora(*value)
    return value if isinstance(value, Lora) else Lora(value)

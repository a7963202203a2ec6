"""Amounts and options as people read them."""

from collections.abc import Sequence
from datetime import date
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from calotype import Lora, Region, Request
from calotype.request import OPTIONS
from calotype.request.options import Choice

_SHARED_OPENING = 16  # characters of a prompt that are worth cutting where others begin alike


def duration(seconds: float) -> str:
    whole = max(1, round(seconds))
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    return f"{whole // 3600} h {whole % 3600 // 60} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: tuple[int, int]) -> str:
    return "{} × {}".format(*size)


def clipped(text: str, most: int) -> str:
    return f"{text[:most]}…" if len(text) > most else text


def day_name(day: date) -> str:
    recent = {0: "Today", 1: "Yesterday"}
    return recent.get((date.today() - day).days, f"{day.day} {day:%B %Y}")


def option_label(name: str) -> str:
    return OPTIONS[name].label.removeprefix("the ")


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves CFG and LoRA as they are."""
    return text[:1].upper() + text[1:]


def value_text(name: str, value: Any) -> str:
    option = OPTIONS[name]
    if value is None or value == ():
        return "demo" if name == "model" else "none" if option.file_kinds else "default"
    if name == "size":
        return size_text(value)
    if isinstance(value, tuple | list):
        return ", ".join(value_text(name, each) for each in value)
    if isinstance(value, Region):
        return value.prompt
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    if file := getattr(value, "file", None):  # a LoRA or a control
        return f"{PurePath(file).stem} {value.strength:g}"
    if isinstance(option.kind, Choice):
        return option.kind.labels.get(value, str(value))
    return PurePath(str(value)).stem if option.file_kinds else str(value) or "none"


def option_phrase(name: str, value: Any) -> str:
    return option_label(name) + ("" if value is True else f" {value_text(name, value)}")


def differing(request: Request, others: Sequence[Request]) -> list[str]:
    """Without the prompt. The seed, which nearly always differs, comes last."""
    names = [
        name
        for name, option in OPTIONS.items()
        if option.of_picture
        and name != "prompt"
        and any(getattr(other, name) != getattr(request, name) for other in others)
    ]
    names.sort(key=lambda name: name == "seed")
    return [_phrase(name, request, others) for name in names]


def distinct_part(prompt: str, others: Sequence[str]) -> str:
    """From the word at which it parts from the others, so that a narrow row still tells."""
    unlike = [other for other in others if other != prompt]
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(prompt, *unlike, strict=False))
    start = prompt.rfind(" ", 0, len(list(alike))) + 1 if unlike else 0
    return f"…{prompt[start:]}" if start >= _SHARED_OPENING else prompt


def _phrase(name: str, request: Request, others: Sequence[Request]) -> str:
    value = getattr(request, name)
    if name == "loras":
        own: tuple[Lora, ...] = tuple(
            lora for lora in value if any(lora not in other.loras for other in others)
        )
        return value_text(name, own or value) if value else "no LoRA"
    if name in ("model", "size", "sampler", "schedule") and value is not None:
        return value_text(name, value)
    if value is True:
        return option_label(name)
    return f"{option_label(name)} {value_text(name, value)[:60]}"

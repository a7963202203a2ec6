"""Option values as people type them. What cannot be read raises ArgumentTypeError."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from calotype.request import options
from calotype.request.items import Lora, LoraKind
from calotype.request.options import Kind, Option

_SIZE = re.compile(r"\s*([0-9]{1,9})(?:\s*[x×*,]\s*([0-9]{1,9}))?\s*", re.IGNORECASE)
_BYTES = re.compile(
    r"\s*([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([kmgt])(i?b?)|b?)\s*", re.IGNORECASE
)


class Spelling(NamedTuple):
    pattern: str
    read: Callable[[str], Any]


def switch(text: str) -> bool:
    if (word := text.strip().lower()) not in ("on", "off", "true", "false", "yes", "no", "1", "0"):
        raise ArgumentTypeError(f"{text!r:.80} is neither on nor off")
    return word in ("on", "true", "yes", "1")


def whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.80} is not a whole number") from None


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.80} is not a number such as 1.5") from None


def numbers(text: str) -> list[float]:
    return list(map(number, text.strip("[] ").replace(",", " ").split()))


def margins(text: str) -> list[int]:
    if len(sides := text.split(",")) != 4:
        raise ArgumentTypeError(f"{text!r:.80} is not four margins such as 128,0,128,0")
    return list(map(whole, sides))


def variation(text: str) -> tuple[int, float]:
    other_seed, colon, amount = text.partition(":")
    if not colon:
        raise ArgumentTypeError(f"{text!r:.80} is not a seed and an amount such as 7:0.2")
    return whole(other_seed), number(amount)


def seed(text: str) -> int | None:
    """As in A1111, -1 asks for a random one."""
    return None if text.strip() in ("-1", "random") else whole(text)


def size(text: str) -> tuple[int, int]:
    if not (match := _SIZE.fullmatch(text)):
        raise ArgumentTypeError(f"{text!r:.80} is not a width and a height such as 768x512")
    return int(match[1]), int(match[2] or match[1])


def byte_count(text: str) -> int:
    """4GB is decimal; 4GiB and 4G are binary."""
    if not (match := _BYTES.fullmatch(text)):
        raise ArgumentTypeError(f"{text!r:.80} is not an amount such as 4GiB or 512MiB")
    amount, prefix, unit = match.groups("")
    if not prefix and float(amount) < 1024:
        raise ArgumentTypeError(f"{text.strip()} needs a unit, as in 4GiB or 512MiB")
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(amount) * (1000 if unit.lower() == "b" else 1024) ** power)


def device(text: str) -> str | int:
    return whole(text) if text.isdecimal() else text.lower()


def lora(text: str) -> Lora:
    """FILE, FILE:STRENGTH or FILE:STRENGTH:te=X, where FILE may hold colons of its own."""
    rest, mark, text_strength = text.rpartition(":te=")
    if mark:
        return replace(lora(rest), text_strength=number(text_strength))
    file, colon, strength = text.rpartition(":")
    if not colon:
        return Lora(text)
    try:
        return Lora(file, float(strength))
    except ValueError:
        before, after = (part.lower().endswith(".safetensors") for part in (file, strength))
        if before and not after:
            raise ArgumentTypeError(f"the strength {strength!r:.80} is not a number") from None
        return Lora(text)


#: How a value is shown in help and read, by its option's name or else by its kind.
_SPELLINGS: dict[type[Kind] | str, Spelling] = {
    options.Whole: Spelling("N", whole),
    options.Seed: Spelling("N", seed),
    options.ByteCount: Spelling("SIZE", byte_count),
    options.Number: Spelling("X", number),
    options.Switch: Spelling("on|off", switch),
    options.Choice: Spelling("NAME", str),
    options.DeviceChoice: Spelling("auto|cpu|gpu|INDEX", device),
    options.Text: Spelling("TEXT", str),
    options.File: Spelling("FILE", str),
    options.PictureKind: Spelling("FILE", str),
    options.Sigmas: Spelling("A,B,...", numbers),
    LoraKind: Spelling("FILE[:STRENGTH][:te=X]", lora),
    "model": Spelling("FILE|FOLDER|NAME", str),
    "upscaler": Spelling("FILE|NAME", str),
    "styles": Spelling("NAME", str),
    "size": Spelling("WxH", size),
    "variation": Spelling("SEED:AMOUNT", variation),
    "extend": Spelling("LEFT,TOP,RIGHT,BOTTOM", margins),
    "mask_blur": Spelling("PX", whole),
    "redraw": Spelling("STRENGTH", number),
}


def spelling(option: Option) -> Spelling | None:
    """Of one item, where the option is a list. None if no single text can hold a value."""
    return _SPELLINGS.get(option.name) or _SPELLINGS.get(type(option.item))

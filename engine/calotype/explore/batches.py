"""Requests that differ in their seed or their prompt, and the files that list prompts."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from calotype.errors import InputError, OptionName
from calotype.request import Request
from calotype.request.request import MAX_PROMPT_CHARACTERS, nth_picture, random_seed, seeded
from calotype.system.files import decoded, expanded

MAX_PICTURES = 10_000
_VARIATION_AMOUNTS = {"subtle": 0.08, "strong": 0.3}
MAX_FILE_BYTES = 16 << 20
_FENCE = re.compile(r"```\w*")  # around a list that was copied from a chat


def refuse_too_many(pictures: int) -> None:
    if pictures > MAX_PICTURES:
        raise InputError(f"That makes {pictures:,} pictures. Ask for {MAX_PICTURES:,} at most.")


def one_by_one(requests: Sequence[Request]) -> list[Request]:
    """A request for each picture, with its seed chosen."""
    refuse_too_many(sum(request.count for request in requests))
    return [nth_picture(each, n) for each in map(seeded, requests) for n in range(each.count)]


def from_prompts(request: Request, prompts: Sequence[str]) -> list[Request]:
    refuse_too_many(len(prompts) * request.count)
    return [replace(request, prompt=prompt) for prompt in prompts]


def variations(request: Request, how: Literal["subtle", "strong"], count: int = 4) -> Request:
    """Pictures like the one that `request` makes."""
    if request.seed is None:
        raise InputError("To vary a picture, ", OptionName("seed"), " must be the one it had.")
    return replace(request, variation=(random_seed(), _VARIATION_AMOUNTS[how]), count=count)


def read_prompts(file: str | Path) -> list[str]:
    """One a line, without the blank ones. The name "-" is standard input."""
    if file == "-":
        return _lines("Standard input", sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
    return read_lines(expanded(file))


def read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            return _lines(str(path), file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _lines(name: str, data: bytes) -> list[str]:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB. Split it.")
    text = unicodedata.normalize("NFC", decoded(data, name)).replace("\N{NO-BREAK SPACE}", " ")
    if "\0" in text:
        raise InputError(f"{name} is not a text file. Save it as UTF-8, with one entry a line.")
    lines = [line.strip() for line in text.split("\n")]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_PROMPT_CHARACTERS:
            limit = f"{MAX_PROMPT_CHARACTERS:,}"
            raise InputError(f"Line {number} of {name} has over {limit} characters. Shorten it.")
    entries = [line for line in lines if line and not _FENCE.fullmatch(line)]
    if not entries:
        raise InputError(f"{name} is empty. Give it one entry a line.")
    return entries

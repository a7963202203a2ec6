"""Requests that differ in their seed or their prompt, and the files that list prompts."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from calotype.errors import InputError, OptionName
from calotype.explore.wildcard_syntax import without_comments
from calotype.prompts.templates import apart_from_comments, inside
from calotype.request import Request
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype.request.request import nth_picture, random_seed, seeded
from calotype.request.style import PLACEHOLDER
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


def from_prompts(request: Request, prompts: Sequence[str], template: str = "") -> list[Request]:
    """Each prompt takes the place of `{prompt}` in the template, or else follows it."""
    refuse_too_many(len(prompts) * request.count)
    if template.strip() and not PLACEHOLDER.search(template):
        template = apart_from_comments(template.strip().rstrip(",")) + ", {prompt}"
    return [replace(request, prompt=inside(prompt, [template])) for prompt in prompts]


def variations(request: Request, how: Literal["subtle", "strong"], count: int = 4) -> Request:
    """Pictures like the one that `request` makes."""
    if request.seed is None:
        raise InputError("To vary a picture, ", OptionName("seed"), " must be the one it had.")
    return replace(request, variation=(random_seed(), _VARIATION_AMOUNTS[how]), count=count)


def read_prompts(file: str | Path) -> list[str]:
    """One a line, without blank lines and comments. The name "-" is standard input."""
    name = "Standard input" if file == "-" else str(expanded(file))
    if file == "-":
        lines = _lines(name, sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
    else:
        lines = read_lines(expanded(file))
    if not (prompts := prompts_among(lines)):
        raise InputError(f"{name} is empty or all comments. Give it one prompt a line.")
    return prompts


def prompts_among(lines: Iterable[str]) -> list[str]:
    """Without the lines that are blank or all comment."""
    stripped = map(str.strip, lines)
    return [line for line in stripped if line and (line[0] not in "#/" or without_comments(line))]


def normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            return _lines(str(path), file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _lines(name: str, data: bytes) -> list[str]:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB. Split it.")
    text = normalised(decoded(data, name))
    if "\0" in text:
        raise InputError(f"{name} is not a text file. Save it as UTF-8, with one entry a line.")
    lines = [line.strip() for line in text.split("\n")]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_PROMPT_CHARACTERS:
            limit = f"{MAX_PROMPT_CHARACTERS:,}"
            raise InputError(f"Line {number} of {name} has over {limit} characters. Shorten it.")
    return [line for line in lines if line and not _FENCE.fullmatch(line)]

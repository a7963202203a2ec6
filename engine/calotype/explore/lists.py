"""Text files of one entry a line: prompt lists and wildcards."""

import re
import sys
import unicodedata
from pathlib import Path

from calotype.errors import InputError
from calotype.request.request import MAX_PROMPT_CHARACTERS
from calotype.system.files import decoded, expanded

MAX_FILE_BYTES = 16 << 20
_FENCE = re.compile(r"```\w*")  # around a list that was copied from a chat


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

"""Writing to the terminal, in its own terms. Results go to stdout, and all else to stderr."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

from calotype import demo
from calotype.errors import OptionName, Remedy, Term, worded
from calotype.request import OPTIONS
from calotype.request.options import Several

# Names and prompts come from strangers' files, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
REMEDIES = {
    Remedy.USE_CPU: "Try --device cpu.",
    Remedy.RETRY_GPU: "Run `calotype devices --retry` to try it again.",
    Remedy.CHOOSE_DEVICE: "See `calotype devices`.",
    Remedy.CHOOSE_MODEL: "`calotype models` lists them.",
    Remedy.DOWNLOAD: "Get it with `calotype download`; `calotype models` lists the names.",
    Remedy.GIVE_PART: "Put what is missing beside the model, or add it with --part.",
    Remedy.GIVE_LORA: "Put it there, or remove the tag and give the file with --lora.",
    Remedy.GIVE_IMAGE: "Give one with --image.",
    Remedy.EXPAND_WILDCARDS: "--wildcards expands wildcards.",
}


class OutputFailed(Exception):
    """Standard output cannot be written, as on a full disk."""


def show(text: str) -> None:
    with _printing():
        _write(text, sys.stdout)


def flush() -> None:
    with _printing():
        sys.stdout.flush()


def tell(text: str) -> None:
    _write(in_command_terms(text), sys.stderr)


def show_json(value: object) -> None:
    show(json.dumps(value, indent=2, default=str))


def show_fields(fields: Mapping[str, object]) -> None:
    """Aligned `name  value` lines, leaving out what is empty."""
    given = {name: value for name, value in fields.items() if value not in (None, "", [], ())}
    width = max(map(len, given), default=0) + 2
    for name, value in given.items():
        lines = map(str, value) if isinstance(value, list | tuple) else str(value).splitlines()
        show(f"{name:{width}}" + ("\n" + " " * width).join(lines))


@contextmanager
def _printing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputFailed(error.strerror) from None


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    text = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def flag(name: str) -> str:
    """A flag that may be repeated gives one item of its list."""
    if name == "upscale":
        return "`calotype upscale`"
    if name in OPTIONS and isinstance(OPTIONS[name].kind, Several):
        name = name.removesuffix("s")
    return "--" + name.replace("_", "-")


def in_command_terms(message: str) -> str:
    return worded(message, _words_for)


def _words_for(term: Term) -> str:
    if isinstance(term, OptionName):
        return "the prompt" if term.name == "prompt" else flag(term.name)
    return REMEDIES[term]


class Notices:
    def __init__(self) -> None:
        self.told: list[str] = []

    def tell(self, notice: str) -> None:
        if (text := in_command_terms(notice)) in self.told:
            return
        self.told.append(text)
        tell(text)
        if notice == demo.NOTICE:
            examples = " or ".join(f'"{prompt}"' for prompt in demo.EXAMPLE_PROMPTS[:2])
            tell(f"Try {examples}. `calotype models` lists real models, for use with --model.")

"""Writing to the terminal. Results go to stdout, and everything else to stderr."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

from calotype.cli.wording import in_command_terms

# Names and prompts come from strangers' files, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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

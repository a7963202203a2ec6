"""Text files that users and other programs write."""

import json
from pathlib import Path

from calotype.errors import InputError


def read_text(path: Path, most_bytes: int) -> str:
    """A file that a user may have edited. Its lines end in a plain line feed."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise InputError(f"{path} is not an ordinary file.")
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None
    if len(data) > most_bytes:
        raise InputError(f"{path} is not read, since it is larger than {most_bytes >> 10:,} KiB.")
    return decoded(data, str(path))


def decoded(data: bytes, source: str) -> str:
    """Unicode in any of its forms. An old code page cannot be told from another, so is refused."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {source} is not UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")

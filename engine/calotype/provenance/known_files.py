"""Finds the files of a picture again without the picture saying where they are.

A PNG holds a key for each file that went into it, and this computer alone knows the key's path.
So a shared picture shows nothing of its maker's folders, and a stranger's can point to no file.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from calotype import locations
from calotype.storage import stamp, write

_KEY = re.compile("[0-9a-f]{24}")


def remember(path: Path) -> str:
    path = path.absolute()
    key = _key(path)
    with suppress(OSError):  # the picture matters more than the way back to its files
        if recall(key) != path:
            write(_folder() / key, os.fsencode(path))
    return key


def recall(key: str) -> Path | None:
    """The file, if it was used here and has not changed since."""
    if not _KEY.fullmatch(key):
        return None
    try:
        path = Path(os.fsdecode((_folder() / key).read_bytes()))
        return path if _key(path) == key else None
    except (OSError, ValueError):
        return None


def _key(path: Path) -> str:
    version = stamp(path)
    return hashlib.sha256(
        os.fsencode(path) + repr(version and version.lasting).encode()
    ).hexdigest()[:24]


def _folder() -> Path:
    return locations.data_folder() / "known-files-v1"

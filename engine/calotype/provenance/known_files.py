"""What this computer alone knows of its pictures: the paths that went into them.

A PNG holds keys, and only the notes here turn a key into a path. So a shared picture shows
nothing of its maker's folders, and a stranger's cannot name a path.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from calotype.library.walk import files_of
from calotype.prompts.tags import without_folders
from calotype.system.files import Stamp, data_folder, read_versioned, stamp_of, write_versioned

_VERSION = 2
_NAME = re.compile("[0-9a-z]{1,64}")
_SLICES, _SLICE = 64, 64 << 10


def note(name: str, **fields: object) -> None:
    with suppress(OSError):  # the picture matters more than the way back to its files
        write_versioned(_folder(_VERSION) / f"{name}.json", _VERSION, **fields)


def noted(name: str) -> dict[str, Any]:
    """Empty if there is no such note. The name may come from a stranger's picture."""
    if not _NAME.fullmatch(name):
        return {}
    return read_versioned(_folder(_VERSION) / f"{name}.json", _VERSION) or {}


def remember(path: Path) -> str:
    """The key of a model's file or folder."""
    path = path.absolute()
    key = key_of(path, stamp_of(path))
    if "sample" not in noted(key):
        with suppress(OSError):
            note(key, file=str(path), sample=_sample(path))
    return key


def recall(key: str) -> Path | None:
    """The model's file or folder, if it was used here and holds what it held then."""
    if (path := path_of(key)) is None:
        return None
    if key_of(path, stamp_of(path)) == key:
        return path
    with suppress(OSError):
        if (sample := noted(key).get("sample")) and sample == _sample(path):
            return path
    return None


def as_shown(typed: Any) -> Any:
    """A prompt without its folders, or a list of regions with such prompts."""
    if isinstance(typed, list):
        return [
            {"prompt": as_shown(each.get("prompt"))} for each in typed if isinstance(each, dict)
        ]
    return without_folders(typed) if isinstance(typed, str) else None


def remember_prompts(prompts: Mapping[str, Any]) -> str:
    """The key of prompts that hold paths. It is random, so that it confirms no guess at them."""
    note(key := secrets.token_hex(12), prompts=dict(prompts))
    return key


def recall_prompts(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record's prompts as they were typed, by option, if that was on this computer."""
    typed = noted(str(record.get("prompts_key"))).get("prompts")
    return {
        name: text
        for name, text in (typed.items() if isinstance(typed, dict) else ())
        if (shown := as_shown(text)) is not None and shown == record.get(name)
    }


def path_of(key: str) -> Path | None:
    """Where the file was when it got its key."""
    if isinstance(path := noted(key).get("file"), str):
        return Path(path)
    with suppress(OSError):
        if _NAME.fullmatch(key) and (stored := (_folder(1) / key).read_bytes()):
            return Path(os.fsdecode(stored))
    return None


def key_of(path: Path, version: Stamp | None) -> str:
    return hashlib.sha256(
        os.fsencode(path) + repr(version and version.lasting).encode()
    ).hexdigest()[:24]


def _sample(path: Path) -> str:
    """A hash of the size and of evenly spread slices, since no picture waits for gigabytes."""
    digest = hashlib.sha256()
    for each in files_of(path) if path.is_dir() else [path]:
        size = each.stat().st_size
        digest.update(f"{each.relative_to(path).as_posix()!a} {size}".encode())
        with each.open("rb") as file:
            for start in (*range(0, size, max(size // _SLICES, _SLICE)), max(size - _SLICE, 0)):
                file.seek(start)
                digest.update(file.read(_SLICE))
    return digest.hexdigest()


def _folder(version: int) -> Path:
    return data_folder() / f"known-files-v{version}"

"""The hashes by which A1111 and Civitai know a file, each computed once and then remembered."""

import hashlib
import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from calotype.errors import InputError
from calotype.formats import open_tensors, safetensors
from calotype.system.files import Stamp, cache_folder, read_versioned, stamp_of, write_versioned

_VERSION = 1
_CHUNK = 64 << 20  # between chunks, hashing waits its turn for the interpreter's lock
_working: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def sha256(path: Path, *, lora: bool = False) -> str:
    """Of the whole file; empty for a folder. A PNG's `Model hash` is its first 10 digits.

    A LoRA's is of its tensors alone, so that edited notes do not matter.
    """
    return _hash(path, "tensors" if lora else "file")


def lora_hash(path: Path) -> str:
    """The trainer's own, if it has one. A PNG's `Lora hashes` are the first 12 digits."""
    return declared_hash(open_tensors(path).metadata) or sha256(path, lora=True)


def declared_hash(lora_metadata: Mapping[str, Any]) -> str:
    declared = str(lora_metadata.get("sshs_model_hash", "")).lower()
    return declared if re.fullmatch(r"[0-9a-f]{12,64}", declared) else ""


def hash_if_ready(path: Path, *, lora: bool = False) -> str:
    """`sha256` without waiting. While it is empty, a thread works it out."""
    extent = "tensors" if lora else "file"

    def work() -> None:
        with suppress(InputError):  # a file that has gone has no hash
            _hash(path, extent)

    if digest := _recall(path, extent):
        return digest
    if not _working[_record(path, extent)].locked():
        threading.Thread(target=work, name="hashing", daemon=True).start()
    return ""


def remembered(path: Path) -> tuple[str, ...]:
    """Those of a file's hashes that are known without reading it."""
    return tuple(filter(None, (_recall(path, extent) for extent in ("file", "tensors"))))


def remember(path: Path, digest: str) -> None:
    """Note a SHA-256 that a download has worked out anyway."""
    _note(path, "file", stamp_of(path), digest)


def _hash(path: Path, extent: str) -> str:
    if path.is_dir():
        return ""
    with _working[_record(path, extent)]:
        if digest := _recall(path, extent):
            return digest
        try:
            version, digest = stamp_of(path), _compute(path, extent)
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Put it back.") from None
        if stamp_of(path) != version:
            raise InputError(f"{path} changed while it was read. Try again once it is whole.")
        _note(path, extent, version, digest)
        return digest


def _compute(path: Path, extent: str) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        start = file.read(64)
        skips_header = extent == "tensors" and safetensors.matches(start)
        file.seek(8 + int.from_bytes(start[:8], "little") if skips_header else 0)
        buffer = np.empty(min(_CHUNK, path.stat().st_size), np.uint8).data
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


def _record(path: Path, extent: str) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return cache_folder() / "hashes" / f"{key}-{extent}.json"


def _recall(path: Path, extent: str) -> str | None:
    match read_versioned(_record(path, extent), _VERSION), stamp_of(path):
        case {"stamp": then, "sha256": str(digest)}, Stamp() as now if then == list(now.lasting):
            return digest
    return None


def _note(path: Path, extent: str, version: Stamp | None, digest: str) -> None:
    with suppress(OSError):  # it is computed again next time
        lasting = version and version.lasting
        write_versioned(_record(path, extent), _VERSION, stamp=lasting, sha256=digest)

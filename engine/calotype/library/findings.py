"""What earlier scans found, kept on disk."""

import hashlib
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from calotype.library.entries import Entry
from calotype.system.files import cache_folder, read_versioned, stamp_of, write_versioned

#: By file: the sizes and times of all that was read, and the entry or why there is none.
Findings = dict[Path, tuple[list[int], Entry | str]]

_FORMAT = 2
_RECOGNISING_PACKAGES = ("formats", "models", "adapters", "library")


def load_findings() -> Findings:
    try:
        rows = (read_versioned(_cache_file(), _cache_version()) or {"files": []})["files"]
        return {Path(path): (stamps, _restored(Path(path), what)) for path, stamps, what in rows}
    except (KeyError, TypeError, ValueError):
        return {}


def save_findings(findings: Findings) -> None:
    rows = [(str(path), stamps, _saved(what)) for path, (stamps, what) in findings.items()]
    with suppress(OSError):  # the next scan is merely slower
        write_versioned(_cache_file(), _cache_version(), files=rows)


def _saved(what: Entry | str) -> object:
    if isinstance(what, str):
        return what
    return vars(what) | {"path": None, "preview": what.preview and what.preview.name}


def _restored(path: Path, saved: Any) -> Entry | str:
    if isinstance(saved, str):
        return saved
    tuples = {key: tuple(value) for key, value in dict(saved).items() if isinstance(value, list)}
    entry = Entry(**saved | tuples | {"path": path})
    parts = tuple((role, width) for role, width in entry.parts)
    return replace(entry, parts=parts, preview=entry.preview and path.with_name(saved["preview"]))


def _cache_file() -> Path:
    return cache_folder() / "library.json"


@cache
def _cache_version() -> list[object]:
    """Other code may recognise more, also in a checkout whose version number stands still."""
    package = Path(__file__).parents[1]
    sources = (file for name in _RECOGNISING_PACKAGES for file in (package / name).rglob("*.py"))
    code = sorted(sources) or [Path(sys.executable)]  # a bundle has no sources
    stamps = [each.lasting for each in map(stamp_of, code) if each]
    return [_FORMAT, version("calotype"), hashlib.sha256(repr(stamps).encode()).hexdigest()]

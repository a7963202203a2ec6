"""What earlier scans found, kept on disk."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from calotype import locations
from calotype.library import records
from calotype.library.entries import Entry

Stamp = list[int]  # changes when a file does
Findings = dict[Path, tuple[Stamp, Entry | str]]  # the text says why a file is not used

_FORMAT = 1


def load_findings() -> Findings:
    try:
        rows = (records.load(_cache_file(), _cache_version()) or {"files": []})["files"]
        return {Path(path): (stamp, _restored(Path(path), what)) for path, stamp, what in rows}
    except (KeyError, TypeError, ValueError):
        return {}


def save_findings(findings: Findings) -> None:
    rows = [
        (str(path), stamp, what if isinstance(what, str) else vars(what) | {"path": None})
        for path, (stamp, what) in findings.items()
    ]
    with suppress(OSError):  # the next scan is merely slower
        records.save(_cache_file(), _cache_version(), files=rows)


def _restored(path: Path, saved: Any) -> Entry | str:
    if isinstance(saved, str):
        return saved
    entry = Entry(**saved | {"path": path})
    parts = tuple((role, width) for role, width in entry.parts)
    return replace(entry, parts=parts, trigger_words=tuple(entry.trigger_words))


def _cache_file() -> Path:
    return locations.cache_folder() / "library.json"


@cache
def _cache_version() -> list[object]:
    return [_FORMAT, version("calotype")]  # another release may recognise more

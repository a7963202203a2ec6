"""Scans the model folders, reading only the headers of files that are new or have changed."""

import hashlib
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from calotype.errors import Cancelled, InputError
from calotype.formats.limits import Unusable
from calotype.formats.shards import shards_of
from calotype.library import sidecars
from calotype.library.folders import browsing_folder, download_folder, folders, settings_problem
from calotype.library.index import Contents, Entry
from calotype.library.lora_tables import LoraTables
from calotype.library.walk import Walk, files_of
from calotype.system.collector import collector_paused
from calotype.system.files import cache_folder, read_versioned, stamp_of, write_versioned

#: By file: the sizes and times of all that was read, and the entry or why there is none.
Findings = dict[Path, tuple[list[int], Entry | str]]
_CACHE_FORMAT = 2
_RECOGNISING_PACKAGES = ("formats", "models", "adapters", "library")
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 0.25, 1.0
_WORK_SECONDS, _REST_SECONDS = 0.03, 0.001
_scanning = threading.Lock()
#: At most one, under the folders that it came from. The walk is there once it is complete.
_latest: dict[tuple[Path, ...], tuple[Contents, Walk | None]] = {}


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
    return [_CACHE_FORMAT, version("calotype"), hashlib.sha256(repr(stamps).encode()).hexdigest()]


def scan(
    cancelled: Callable[[], bool] = lambda: False,
    found: Callable[[Contents], object] = lambda contents: None,
) -> Contents:
    """A long scan passes what it has so far to `found`: soon, and then once a second.

    Raises Cancelled when asked to; the next scan goes on from there.
    """
    with _scanning:
        roots, cached = _roots(), load_findings()
        walk, reader = Walk(roots), _Reader(cached)
        findings: Findings = {}
        problems = _folder_problems()
        report_at = time.monotonic() + _FIRST_REPORT_SECONDS
        for path in walk.candidates():
            if cancelled():
                save_findings(cached | findings)
                raise Cancelled
            if path is None:
                continue
            try:
                findings[path] = reader.finding(path, browsing_folder(path, walk.roots))
            except InputError as error:  # the drive or its permissions may mend: not cached
                problems[path] = str(error)
            if time.monotonic() > report_at:
                found(_publish(roots, _contents(cached | findings, problems), None))
                report_at = time.monotonic() + _REPORT_SECONDS
        if findings != cached:
            save_findings(findings)
        return _publish(roots, _contents(findings, problems | walk.problems), walk)


def known() -> Contents:
    """The latest scan, or a new one if files have come or gone. It never waits for another's."""
    contents, walk = _latest.get(_roots(), (None, None))
    if _scanning.locked():
        return contents or _contents(load_findings(), {})
    return contents if contents and (walk is None or walk.is_current()) else scan()


class _Reader:
    def __init__(self, cached: Findings) -> None:
        self._cached = cached
        self._tables = LoraTables()
        self._names_in = lru_cache(1)(sidecars.by_lower_case)
        self._rest_at = 0.0

    def finding(self, path: Path, folder: str) -> tuple[list[int], Entry | str]:
        beside = sidecars.files_beside(path, self._names_in(path.parent))
        stamps = _stamps(path, list(beside.values()))
        earlier, what = self._cached.get(path, ([], ""))
        if not stamps or stamps != earlier:
            what = self._examine(path)
            if isinstance(what, Entry) and beside:
                what = what.with_sidecar(sidecars.read_files(beside, notes=False))
        if isinstance(what, Entry) and what.folder != folder:
            what = replace(what, folder=folder)
        return stamps, what

    def _examine(self, path: Path) -> Entry | str:
        if time.monotonic() > self._rest_at:
            time.sleep(_REST_SECONDS)  # gives a window's thread more than one turn
            self._rest_at = time.monotonic() + _WORK_SECONDS
        try:
            with collector_paused():
                return self._tables.examine(path)
        except InputError as error:
            if isinstance(error.__context__, OSError):
                raise
            return str(error)
        except OSError as error:
            raise InputError(
                f"{path} cannot be read ({error.strerror}). Check its drive."
            ) from None


def _roots() -> tuple[Path, ...]:
    return (*folders(), download_folder())


def _folder_problems() -> dict[Path, str]:
    problems = dict(filter(None, [settings_problem()]))
    for folder in folders():
        try:
            next(folder.iterdir(), None)
        except OSError as error:
            problems[folder] = (
                f"{folder} cannot be read ({error.strerror}). Connect its drive, or remove it "
                "from the model folders."
            )
    return problems


def _stamps(path: Path, beside: list[Path]) -> list[int]:
    try:
        own = [stamp_of(file) for file in (files_of if path.is_dir() else shards_of)(path)]
    except (OSError, Unusable):
        return []  # examining it says why
    stamps = filter(None, [*own, *map(stamp_of, beside)]) if all(own) else ()
    return [number for each in stamps for number in each.lasting]


def _contents(findings: Findings, problems: dict[Path, str]) -> Contents:
    entries = [entry for _, entry in findings.values() if isinstance(entry, Entry)]
    refusals = {path: text for path, (_, text) in findings.items() if isinstance(text, str)}
    entries.sort(key=lambda entry: (entry.name.casefold(), str(entry.path)))
    return Contents(tuple(entries), problems | refusals)


def _publish(roots: tuple[Path, ...], contents: Contents, walk: Walk | None) -> Contents:
    global _latest
    _latest = {roots: (contents, walk)}
    return contents

"""Scans the model folders, reading only the headers of files that are new or changed."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from calotype.errors import Cancelled, InputError
from calotype.formats.limits import Unusable
from calotype.formats.shards import shards_of
from calotype.library.contents import Contents
from calotype.library.entries import Entry, examine
from calotype.library.findings import Findings, Stamp, load_findings, save_findings
from calotype.library.folders import download_folder, folders, settings_problem
from calotype.library.walking import candidates, files_of

_REPORT_SECONDS = 1.0
_scanning = threading.Lock()
_latest: dict[tuple[Path, ...], Contents] = {}  # at most one, under the folders it came from


def scan(
    cancelled: Callable[[], bool] = lambda: False,
    found: Callable[[Contents], object] = lambda contents: None,
) -> Contents:
    """A long scan passes what it has so far to `found`, about once a second.

    Raises Cancelled when asked to; the next scan goes on from there.
    """
    with _scanning:
        roots, cached = _roots(), load_findings()
        findings: Findings = {}
        problems = _folder_problems()
        reported = time.monotonic()
        for path in candidates(roots):
            if cancelled():
                save_findings(cached | findings)
                raise Cancelled
            if path is None:
                continue
            try:
                findings[path] = _finding(path, cached)
            except InputError as error:  # the drive or its permissions may mend: not cached
                problems[path] = str(error)
            if time.monotonic() - reported > _REPORT_SECONDS:
                found(_publish(roots, cached | findings, problems))
                reported = time.monotonic()
        if findings != cached:
            save_findings(findings)
        return _publish(roots, findings, problems)


def known() -> Contents:
    """The latest scan of the present folders. Makes the first, but never waits for another's."""
    if contents := _latest.get(_roots()):
        return contents
    return _contents(load_findings(), {}) if _scanning.locked() else scan()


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


def _finding(path: Path, cached: Findings) -> tuple[Stamp, Entry | str]:
    stamp = _stamp(path)
    if stamp and path in cached and cached[path][0] == stamp:
        return cached[path]
    time.sleep(0.001)  # gives the interpreter to a window's thread for more than one turn
    try:
        with _collector_paused():
            return stamp, examine(path)
    except InputError as error:
        if isinstance(error.__context__, OSError):
            raise
        return stamp, str(error)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its drive.") from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A header is thousands of short-lived objects. They would keep setting off full collections,
    each of which stops every thread."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _stamp(path: Path) -> Stamp:
    try:
        statuses = [file.stat() for file in (files_of if path.is_dir() else shards_of)(path)]
    except (OSError, Unusable):
        return []  # examining it says why
    return [number for status in statuses for number in (status.st_size, status.st_mtime_ns)]


def _contents(findings: Findings, problems: dict[Path, str]) -> Contents:
    entries = [entry for _, entry in findings.values() if isinstance(entry, Entry)]
    refusals = {path: text for path, (_, text) in findings.items() if isinstance(text, str)}
    entries.sort(key=lambda entry: (entry.name.casefold(), str(entry.path)))
    return Contents(tuple(entries), problems | refusals)


def _publish(roots: tuple[Path, ...], findings: Findings, problems: dict[Path, str]) -> Contents:
    global _latest
    contents = _contents(findings, problems)
    _latest = {roots: contents}
    return contents

"""Lets the next start know that a process died while a GPU was working for it.

Each process keeps a journal, which names the path in use and is empty between runs. A crash adds
Python's traceback to it. A journal whose lock nobody holds was left by a dead process.
"""

import atexit
import faulthandler
import functools
import logging
import os
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import psutil
from filelock import FileLock
from pydantic import TypeAdapter

from calotype.errors import Message
from calotype.runtime import records
from calotype.runtime.records import Subject

_CLOCK_DRIFT_SECONDS = 30


@dataclass(frozen=True)
class _Work:
    subject: Subject
    place: str
    booted: float
    traces_every_crash: bool
    version: Literal[1] = 1


_CODING = TypeAdapter(_Work)
_log = logging.getLogger(__name__)
_lock = threading.RLock()
_untold: list[str] = []


class _Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{uuid.uuid4().hex}.journal"
        self._lock = _lock_of(self._path)
        self._lock.acquire()
        self._file = self._path.open("ab", buffering=0)
        self._process, self._booted = os.getpid(), psutil.boot_time()
        self._traces = not faulthandler.is_enabled()  # else the program has its own use for it
        if self._traces:
            faulthandler.enable(self._file, all_threads=False)
        self._lines: list[bytes] = []
        atexit.register(self._close)

    def begin(self, subject: Subject, place: str) -> bytes:
        # On Windows a library can end the process without raising anything.
        work = _Work(subject, place, self._booted, self._traces and sys.platform != "win32")
        self._lines.append(line := _CODING.dump_json(work) + b"\n")
        self._rewrite()
        return line

    def end(self, line: bytes) -> None:
        self._lines.remove(line)
        self._rewrite()

    def _rewrite(self) -> None:
        if os.getpid() == self._process:  # a forked child shares the file
            with suppress(OSError, ValueError):  # a full disk, or a thread that outlived `_close`
                self._file.truncate(0)
                self._file.write(b"".join(self._lines[-1:]))

    def _close(self) -> None:
        if os.getpid() == self._process:
            if self._traces:
                faulthandler.disable()
            self._file.close()
            _remove(self._path, self._lock)


@functools.cache
def _journal() -> _Journal | None:
    try:
        return _Journal(_folder())
    except (OSError, NotImplementedError):  # a file system may have no locks
        return None


@contextmanager
def watching(subject: Subject, place: str) -> Iterator[None]:
    """If the process dies within this, `subject` is blamed."""
    with _lock:
        journal = _journal()
        line = journal.begin(subject, place) if journal else b""
    try:
        yield
    finally:
        if journal:
            with _lock:
                journal.end(line)


def inquire() -> None:
    """Turns the journals of dead processes into records and news."""
    with _lock:
        for path in _folder().glob("*.journal"):
            lock = _lock_of(path)
            with suppress(OSError):  # among them filelock's Timeout, if its process is alive
                lock.acquire(blocking=False)
                try:
                    text = path.read_text("utf-8", errors="replace")
                finally:
                    _remove(path, lock)
                _judge(text)


def take_news() -> list[Message]:
    """Deaths for which nothing is avoided, each told once."""
    with _lock:
        news, _untold[:] = list(map(Message, _untold)), []
    return news


def _judge(journal: str) -> None:
    line, _, trace = journal.partition("\n")
    try:
        work = _CODING.validate_json(line)
    except ValueError:
        if journal:
            _log.error("An earlier process crashed while no GPU was at work:\n%s", journal)
        return
    _log.error("An earlier process ended while working on %s. %s\n%s", work.place, line, trace)
    record, during = records.read(work.subject), f"while working on {work.place}"
    same_boot = abs(psutil.boot_time() - work.booted) < _CLOCK_DRIFT_SECONDS
    if trace:
        cause = trace.splitlines()[0].rpartition(": ")[2].lower()
        records.avoid(work.subject, f"Calotype crashed ({cause}) {during}.")
    elif work.traces_every_crash and same_boot:
        _untold.append(f"Last time, Calotype was killed {during}: by a user, or for lack of RAM.")
    elif record.unexplained_ends:
        records.avoid(work.subject, f"Calotype has twice ended abruptly {during}.")
    else:
        records.write(replace(record, unexplained_ends=1))
        _untold.append(
            f"Last time, Calotype ended abruptly {during}. "
            "If that happens again, it will compute in another way."
        )


def _folder() -> Path:
    return records.folder() / "running"


def _lock_of(journal: Path) -> FileLock:
    return FileLock(journal.with_suffix(".lock"), thread_local=False)


def _remove(journal: Path, lock: FileLock) -> None:
    with suppress(OSError):
        journal.unlink()
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()

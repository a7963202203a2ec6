"""Copies bytes from files and arrays into mapped memory, on several cores."""

import os
from concurrent.futures import Future, ThreadPoolExecutor, wait

from calotype.formats.tensors import Span
from calotype.system.arrays import Bytes

_PART, _FEWEST_PARTS = 2 << 20, 4
_WORTH_A_THREAD = 512 << 10
_threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), thread_name_prefix="copying")

_Copy = tuple[Bytes | Span, Bytes]


class Copies:
    """A large one is shared among threads, and small ones go to a thread together."""

    def __init__(self) -> None:
        self._started: list[Future[None]] = []
        self._gathered: list[_Copy] = []
        self._gathered_bytes = 0

    def add(self, source: Bytes | Span, target: Bytes) -> None:
        """Into the start of `target`, which is complete after `finish`."""
        size = len(source)
        part = min(max(size // _FEWEST_PARTS, _WORTH_A_THREAD), _PART)
        for at in range(0, size, part):
            self._gathered.append((source[at : at + part] if size > part else source, target[at:]))
            self._gathered_bytes += min(part, size - at)
            if self._gathered_bytes >= _WORTH_A_THREAD:
                self._started.append(_threads.submit(_copy, self._take()))

    def flush(self) -> None:
        """Makes those at once that are too few for a thread."""
        _copy(self._take())

    def finish(self) -> None:
        """Raises only once all have ended, so that their targets may then be freed."""
        started = list(self._started)
        try:
            self.flush()
        finally:
            self.abandon()
        for each in started:
            each.result()

    def abandon(self) -> None:
        """Waits for those that have begun, and drops their errors."""
        self._take()
        if self._started:
            wait(self._started)
            self._started.clear()

    def _take(self) -> list[_Copy]:
        taken, self._gathered, self._gathered_bytes = self._gathered, [], 0
        return taken


def copy(source: Bytes | Span, target: Bytes) -> None:
    copies = Copies()
    copies.add(source, target)
    copies.finish()


def _copy(copies: list[_Copy]) -> None:
    for source, target in copies:
        if isinstance(source, Span):
            source.copy_to(target)
        else:
            target[: len(source)] = source

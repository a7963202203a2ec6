"""Long work: cancelling it, sharing it among cores, and waiting for what cannot be cancelled."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Event, Thread
from typing import Generic, TypeVar

from calotype.errors import Cancelled

_is_cancelled: ContextVar[Callable[[], bool] | None] = ContextVar("is_cancelled", default=None)
Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_SECONDS = 0.02


@contextmanager
def cancellable(is_cancelled: Callable[[], bool] | None) -> Iterator[None]:
    """Within this, on this thread, `check_cancelled` asks `is_cancelled`."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def cancellation() -> Callable[[], bool]:
    """What `check_cancelled` asks here, for work that goes on elsewhere."""
    return _is_cancelled.get() or (lambda: False)


def check_cancelled() -> None:
    is_cancelled = _is_cancelled.get()
    if is_cancelled and is_cancelled():
        raise Cancelled


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], *, most: int = 4
) -> list[Result]:
    """For work that lets go of the interpreter's lock. `most` threads bound its memory."""
    listed = list(items)
    threads = min(os.cpu_count() or 1, most, len(listed))
    if threads < 2:
        return list(map(work, listed))
    with ThreadPoolExecutor(threads, "parts") as pool:
        return list(pool.map(work, listed))


class Background(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._future: Future[Result] = Future()
        # Not an executor's thread, for which the process would wait on its way out.
        # It has this thread's context, so that what cancels the caller cancels it too.
        Thread(target=copy_context().run, args=(self._do, work), daemon=True).start()

    def wait(self) -> None:
        wait([self._future])

    def result(self, stop: Event) -> Result:
        while wait([self._future], _POLL_SECONDS).not_done:
            if stop.is_set():
                raise Cancelled
        return self._future.result()

    def _do(self, work: Callable[[], Result]) -> None:
        try:
            self._future.set_result(work())
        except BaseException as error:  # a Rust library's panic is no Exception
            self._future.set_exception(error)

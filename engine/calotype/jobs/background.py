"""Work that cannot be interrupted, done on a thread so that waiting for it can be."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from threading import Event, Thread
from typing import Generic, TypeVar

from calotype.errors import Cancelled

Result = TypeVar("Result")

_POLL_SECONDS = 0.02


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

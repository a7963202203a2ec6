"""Lets long work that knows nothing of jobs, such as tracing and planning, be dropped midway."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from calotype.errors import Cancelled

_is_cancelled: ContextVar[Callable[[], bool] | None] = ContextVar("is_cancelled", default=None)


@contextmanager
def cancellable(is_cancelled: Callable[[], bool] | None) -> Iterator[None]:
    """Within this, on this thread, `check_cancelled` asks `is_cancelled`."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def check_cancelled() -> None:
    is_cancelled = _is_cancelled.get()
    if is_cancelled and is_cancelled():
        raise Cancelled

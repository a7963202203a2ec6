"""Large copies on several threads, from an array or straight from a file."""

import os
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait

from calotype.formats.tensors import Span
from calotype.system.arrays import Bytes

_PART = 2 << 20
_WORTH_A_THREAD = 256 << 10
_threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), thread_name_prefix="copying")


def start_copy(source: Bytes | Span, target: Bytes) -> list[Future[None]]:
    """Into the start of `target`, which is complete after `await_copies`."""
    if len(source) < _WORTH_A_THREAD:
        _copy(source, target)
        return []
    starts = range(0, len(source), _PART)
    return [_threads.submit(_copy, source[at : at + _PART], target[at:]) for at in starts]


def await_copies(copies: Collection[Future[None]]) -> None:
    """Raises only once all have ended, so that their targets may then be freed."""
    wait(copies)
    for each in copies:
        each.result()


def copy(source: Bytes | Span, target: Bytes) -> None:
    await_copies(start_copy(source, target))


def _copy(source: Bytes | Span, target: Bytes) -> None:
    if isinstance(source, Span):
        source.copy_to(target)
    else:
        target[: len(source)] = source

"""Spreads the pieces of a step over the processor's cores.

Left alone, numpy uses every core for matrix products and one for everything else. So BLAS is held
to one thread, and each core takes whole pieces, which also keeps a piece in that core's cache.
"""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context

from threadpoolctl import ThreadpoolController

from calotype.compiler.executor import Stop, check

#: The pieces of one step write to different places, and may run in any order.
Piece = Callable[[], object]
#: Returns once all the pieces are done.
Spread = Callable[[Iterable[Piece]], None]

#: Numbers for one numpy call: few enough to stay in the cache through several passes, and many
#: enough that the threads seldom meet at the interpreter's lock.
BLOCK = 1 << 19


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def count() -> int:
    """As many as BLAS would have used, which heeds OMP_NUM_THREADS."""
    threads = (int(library["num_threads"]) for library in _blas().info())
    return max(threads, default=os.cpu_count() or 1)


@contextmanager
def spreading(stop: Stop) -> Iterator[Spread]:
    def work(pending: Iterator[Piece]) -> None:
        for piece in pending:
            check(stop)
            piece()

    def run(pieces: Iterable[Piece]) -> None:
        listed = list(pieces)
        pending = iter(listed)
        # The context carries numpy's error settings.
        others = [
            pool.submit(copy_context().run, work, pending)
            for _ in range(min(cores, len(listed)) - 1)
        ]
        try:
            work(pending)
        finally:
            listed.clear()  # after an error, nobody begins another piece
            wait(others)
        for other in others:
            other.result()

    cores = count()
    with _blas().limit(limits=1), ThreadPoolExecutor(cores, "numpy") as pool:
        yield run


def ranges(end: int, length: int, first: int = 0) -> list[slice]:
    return [slice(start, min(start + length, end)) for start in range(first, end, length)]


def by_rows(work: Callable[[slice], object], rows: int, columns: int) -> Iterator[Piece]:
    for some in ranges(rows, max(BLOCK // columns, 1)):
        yield functools.partial(work, some)

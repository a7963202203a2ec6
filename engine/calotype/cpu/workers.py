"""Spreads the pieces of a step over the processor's cores, and gives each core its scratch.

Left alone, numpy uses every core for matmuls and one for everything else. So BLAS and OpenCV are
held to one thread, and each core takes whole pieces, which also keeps a piece in its cache.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

from calotype.compiler.executor import Stop, check
from calotype.compiler.steps import round_up
from calotype.system.arrays import Bytes

Call = Callable[[], object]
#: Pieces write to different places, and may run in any order.
Piece = Call
#: Returns once all the pieces are done.
Spread = Callable[[Iterable[Piece]], None]

#: Numbers for one numpy call: few enough to stay in the cache through several passes, and many
#: enough that the threads seldom meet at the interpreter's lock.
BLOCK = 1 << 19
_WORTH_A_CORE = 1 << 18  # numbers
VECTOR = 16  # numbers in the widest register, and in a cache line
#: numpy copies rows that are shorter than its buffer into it, which triples the time of a sum.
_UFUNC_BUFFER = 512

_scratch = threading.local()


def barrier() -> None:
    """In the place of a piece: those before it are done before the next is asked for."""


def in_turn(calls: Iterable[Call]) -> Piece:
    """Their arguments are all made first.

    A large call leaves none of the interpreter in the cache, so any Python between two of them
    holds its lock ten times as long.
    """
    return functools.partial(_call_each, list(calls))


def on_its_core(calls: Iterator[Call]) -> Piece:
    """As `in_turn`, for calls that use scratch: the core that takes the piece makes them."""
    return lambda: _call_each(list(calls))


def _call_each(calls: list[Call]) -> None:
    for call in calls:
        call()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def count() -> int:
    """As many as BLAS would have used, which heeds OMP_NUM_THREADS."""
    threads = (int(library["num_threads"]) for library in _blas().info())
    return max(threads, default=os.cpu_count() or 1)


@functools.cache
def small_matmul() -> int:
    """Up to so many multiplications, a matmul is fastest as it is. 0 where larger is better.

    With AVX-512, OpenBLAS multiplies small matrices where they lie, and first copies any others.
    """
    kinds = {library.get("architecture") for library in _blas().info()}
    return 100**3 if kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0


@contextmanager
def spreading(stop: Stop) -> Iterator[Spread]:
    def work(pending: Iterator[Piece]) -> None:
        for piece in pending:
            check(stop)
            piece()

    def together(listed: list[Piece]) -> None:
        pending = iter(listed)
        # The context carries numpy's settings.
        others = [
            pool.submit(copy_context().run, work, pending)
            for _ in range(min(cores, len(listed)) - 1)
        ]
        try:
            work(pending)
        finally:
            listed.clear()  # after an error, nobody begins another piece
            for other in others:
                other.exception()  # waits
        for other in others:
            other.result()

    def run(pieces: Iterable[Piece]) -> None:
        listed: list[Piece] = []
        for piece in chain(pieces, [barrier]):
            if piece is barrier:
                together(listed)
            else:
                listed.append(piece)

    import cv2  # which is slow to import

    cores, opencv_threads = count(), cv2.getNumThreads()
    with _blas().limit(limits=1), ThreadPoolExecutor(cores, "numpy") as pool, np.errstate():
        np.setbufsize(_UFUNC_BUFFER)
        cv2.setNumThreads(1)
        try:
            yield run
        finally:
            cv2.setNumThreads(opencv_threads)
            vars(_scratch).clear()


def aligned(nbytes: int) -> Bytes:
    raw = np.empty(nbytes + 4 * VECTOR, np.uint8)
    start = -raw.ctypes.data % (4 * VECTOR)
    return raw[start : start + nbytes]


def scratch(name: str, *shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """This thread's memory of that name, with whatever it held. New memory is slow to touch."""
    held = vars(_scratch)
    try:
        return np.ndarray(shape, dtype, held[name])
    except (KeyError, TypeError):  # it is too small
        held.pop(name, None)
        held[name] = aligned(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, held[name])


def ranges(end: int, length: int, first: int = 0) -> list[slice]:
    return [slice(start, min(start + length, end)) for start in range(first, end, length)]


def even(total: int, longest: int) -> int:
    """The length of the fewest equal parts that are no longer than that, or else 1."""
    return -(-total // -(-total // max(longest, 1)))


def row_ranges(rows: int, columns: int, most: int = BLOCK) -> list[slice]:
    """Of about `most` numbers or fewer, and so many that the cores share them evenly."""
    size = rows * columns
    sharing = min(count(), size // _WORTH_A_CORE + 1)
    return ranges(rows, -(-rows // round_up(size // most + 1, sharing)))


def by_rows(work: Callable[[slice], object], rows: int, columns: int) -> list[Piece]:
    return [functools.partial(work, some) for some in row_ranges(rows, columns)]

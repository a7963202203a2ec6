"""Large copies on several threads. One alone spends most of its time on a file's page faults."""

import os
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from calotype.arrays import Bytes

_PART = 2 << 20
_WORTH_A_THREAD = 256 << 10
_threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), thread_name_prefix="copying")


def start_copy(source: Bytes, target: Bytes) -> list[Future[None]]:
    """Into the start of `target`, which is complete once every future is."""
    target = target[: len(source)]
    if len(source) < _WORTH_A_THREAD:
        target[:] = source
        return []
    parts = [slice(start, start + _PART) for start in range(0, len(source), _PART)]
    return [_threads.submit(np.copyto, target[part], source[part]) for part in parts]


def copy(source: Bytes, target: Bytes) -> None:
    for future in start_copy(source, target):
        future.result()

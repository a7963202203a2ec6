"""Pauses Python's cycle collector while a plan is made or a header read.

Both make very many objects and no cycles. Left on, the collector walks them again and again, which
adds a third to a plan's time and holds up every other thread.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 100_000


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Declares them all old, or the first collection would walk them after all. That also resets
        # the counts, so done after every small job it would keep the collector from ever running.
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()

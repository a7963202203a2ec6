"""Pauses Python's cycle collector while a plan is made.

Tracing and planning make a million objects and no garbage. Left on, the collector walks them again
and again, which adds a third to the time and holds up every other thread.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Declares them all old, or the first collection would walk them after all.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()

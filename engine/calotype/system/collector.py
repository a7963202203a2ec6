"""Keeps Python's garbage collector from slowing a plan or stalling a window.

A full collection stops every thread while it visits every object, and a model's graphs and plans
are hundreds of thousands.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MANY_OBJECTS = 25_000
_YOUNG_COLLECTIONS = 2  # between two full ones, which so visit about that many objects


@contextmanager
def collector_paused() -> Iterator[None]:
    """For planning and reading headers, which make very many objects and no cycles.

    Left on, the collector walks them again and again, which adds a third to a plan's time and holds
    up every other thread.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Declares them all old, or the first collection would walk them after all. That also resets
        # the counts, so done after every small job it would keep the collector from ever running.
        if gc.get_count()[0] > MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


class Freezer:
    """Freezes what survives a collection, so that the next visits only what is newer.

    Frozen objects still go when their last reference does. Only their cycles wait for `thaw`.
    """

    def __init__(self) -> None:
        self._has_frozen = False
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
        gc.callbacks.append(self)

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        # A paused collector leaves a whole plan to one young collection.
        is_crowded = phase == "start" and gc.get_count()[0] > MANY_OBJECTS
        if is_crowded or (phase == "stop" and info["generation"] == 2):
            gc.freeze()
            self._has_frozen = True

    def thaw(self) -> None:
        if self._has_frozen:
            gc.unfreeze()
            gc.collect()
            self._has_frozen = False

"""Keeps Python's garbage collector from stalling the window.

A full collection stops every thread while it visits every object, and a model's graphs and plans
are hundreds of thousands. So what survives one is frozen, and the next visits only what is newer.
Frozen objects still go when their last reference does. Only frozen cycles stay, until a pause in
the user's work.
"""

import gc

from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QCursor

THAW_AFTER_MS = 5 * 60_000
MAX_VISITED = 25_000
YOUNG_COLLECTIONS = 2  # between two full ones, which so visit about that many objects


class Collector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._pointer = QCursor.pos()
        self._frozen_more = False
        self._pause = QTimer(self, interval=THAW_AFTER_MS)
        self._pause.timeout.connect(self._thaw_if_unwatched)
        self._pause.start()
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], YOUNG_COLLECTIONS)
        gc.callbacks.append(self._freeze_survivors)

    def note_activity(self) -> None:
        self._pause.start()

    def _freeze_survivors(self, phase: str, info: dict[str, int]) -> None:
        # The planner pauses the collector, and so leaves a whole plan to one young collection.
        is_crowded = phase == "start" and gc.get_count()[0] > MAX_VISITED
        if is_crowded or (phase == "stop" and info["generation"] == 2):
            gc.freeze()
            self._frozen_more = True

    def _thaw_if_unwatched(self) -> None:
        before, self._pointer = self._pointer, QCursor.pos()
        if self._frozen_more and before == self._pointer:
            gc.unfreeze()
            gc.collect()
            self._frozen_more = False

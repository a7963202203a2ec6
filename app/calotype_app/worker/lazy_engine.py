"""The engine, imported by the first worker that needs it, so that the first paint does not wait."""

import threading
from collections.abc import Callable
from typing import Any

import calotype


class LazyEngine:
    """Has the methods of `Engine`. Only `stop` is for the window's thread."""

    def __init__(self) -> None:
        self._engine: calotype.Engine | None = None
        self._making = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *given, **named: getattr(self._made(), name)(*given, **named)

    def stop(self) -> None:
        if self._engine:
            self._engine.stop()

    def _made(self) -> "calotype.Engine":
        with self._making:
            self._engine = self._engine or calotype.Engine()
            return self._engine

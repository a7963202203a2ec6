"""What every part of the window's state is built on."""

import threading
from collections.abc import Callable
from typing import Any, Literal, cast

import calotype
from calotype_app.core.messages import Messages
from calotype_app.core.settings import WindowSettings
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker

Page = Literal["studio", "models"]


class Services:
    def __init__(self) -> None:
        self.engine = cast("calotype.Engine", LazyEngine())
        self.messages = Messages()
        self.workers: list[SerialWorker] = []
        self.engine_worker = self.new_worker("engine")
        self.writer = self.new_worker("writer")  # a job starts once all given to it is on disk
        self.settings = WindowSettings(self.writer, self.messages)
        self.page = Watched[Page]("studio")

    def new_worker(self, name: str) -> SerialWorker:
        """A thread that ends with the window. Errors that its tasks leave alone are shown."""
        self.workers.append(SerialWorker(name, self.messages.fail))
        return self.workers[-1]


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

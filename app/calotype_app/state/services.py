"""What every part of the window's state is built on."""

from typing import Literal, cast

import calotype
from calotype_app.state.messages import Messages
from calotype_app.state.settings import Settings
from calotype_app.state.watched import Watched
from calotype_app.worker.lazy_engine import LazyEngine
from calotype_app.worker.serial import SerialWorker

Page = Literal["studio", "models"]


class Services:
    def __init__(self) -> None:
        self.engine = cast("calotype.Engine", LazyEngine())
        self.messages = Messages()
        self.workers: list[SerialWorker] = []
        self.engine_worker = self.new_worker("engine")
        self.writer = self.new_worker("writer")  # a job starts once all given to it is on disk
        self.settings = Settings(self.writer, self.messages)
        self.page = Watched[Page]("studio")

    def new_worker(self, name: str) -> SerialWorker:
        """A thread that ends with the window. Errors that its tasks leave alone are shown."""
        self.workers.append(SerialWorker(name, self.messages.fail))
        return self.workers[-1]

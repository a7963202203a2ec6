"""Reads and writes a store in the background, and tells the user of what goes wrong."""

from collections.abc import Callable
from typing import TypeVar

from calotype_app.state.messages import Action, Messages
from calotype_app.worker.serial import SerialWorker
from calotype_app.worker.store import Busy, Documents, Store

T = TypeVar("T")


class Saver:
    """A busy file is tried until it is free. Between the tries, the writer does other work."""

    def __init__(self, store: Store, what: str, writer: SerialWorker, messages: Messages) -> None:
        self._store, self._what, self._writer, self._messages = store, what, writer, messages
        self._complained = False
        self._saved_names: set[str] = set()  # only the writer touches it

    def load(self, parse: Callable[[Documents], T], done: Callable[[T], object]) -> None:
        """`parse` runs on the writer's thread, and gets what earlier runs have left."""

        def read() -> T:
            found = self._store.load().items()
            return parse({name: data for name, data in found if name not in self._saved_names})

        def loaded(result: T) -> None:
            self._saved(None)
            done(result)

        def failed(error: BaseException) -> None:
            self._complain(error)
            if isinstance(error, Busy):
                self._writer.submit(read, loaded, failed)

        self._writer.submit(read, loaded, failed)

    def save(self, changes: Callable[[], Documents]) -> None:
        """`changes` runs on the writer's thread."""

        def write() -> None:
            documents = changes()
            self._saved_names.update(documents)
            self._store.save(documents)

        self._writer.submit(write, self._saved, self._failed)

    def report_losses(self) -> None:
        for file in self._store.put_aside[:1]:
            self._messages.complain(
                f"The saved {self._what} could not be read, and the file was put aside as "
                f"{file}. Your pictures are not affected."
            )

    def _saved(self, _: None) -> None:
        self._complained = False
        self._messages.withdraw(self)

    def _failed(self, error: BaseException) -> None:
        self._complain(error)
        if isinstance(error, Busy):
            self._writer.submit(lambda: self._store.save({}), self._saved, self._failed, key=self)

    def _complain(self, error: BaseException) -> None:
        # Said once, and never over another error: an unsaved picture matters more.
        if not self._complained and self._messages.error.value is None:
            self._complained = True
            action = None if isinstance(error, Busy) else Action("Save again", self._save_again)
            self._messages.fail(error, action, topic=self)

    def _save_again(self) -> None:
        self._complained = False
        self.save(dict)

"""Writes to a store in the background, and tells the user of what goes wrong."""

from collections.abc import Callable

from calotype_app.state.messages import Action, Messages
from calotype_app.worker.serial import SerialWorker
from calotype_app.worker.store import Documents, Store


class Saver:
    def __init__(self, store: Store, what: str, writer: SerialWorker, messages: Messages) -> None:
        self._store, self._what, self._writer, self._messages = store, what, writer, messages
        self._complained = False

    def save(self, changes: Callable[[], Documents]) -> None:
        """`changes` runs on the writer's thread."""
        self._writer.submit(lambda: self._store.save(changes()), self._saved, self._failed)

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
        # Said once, and never over another error: an unsaved picture matters more.
        if not self._complained and self._messages.error.value is None:
            self._complained = True
            self._messages.fail(error, Action("Save again", self._save_again), topic=self)

    def _save_again(self) -> None:
        self._complained = False
        self.save(dict)

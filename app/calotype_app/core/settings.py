"""What the window remembers from one run to the next, apart from the queue."""

import json
import logging
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QTimer

from calotype import InputError
from calotype.system.files import config_folder
from calotype_app.core.messages import Action, Messages
from calotype_app.core.store import Busy, Documents, SqliteStore
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker

T = TypeVar("T")
SAVE_DELAY_MS = 500
logger = logging.getLogger(__name__)


def settings_store() -> SqliteStore:
    def convert(data: Any) -> Documents:
        documents = {name: data[name] for name in ("preferences", "request", "muted_loras")}
        return documents | {"advanced_open": dict(data["preferences"]).get("advanced_open", False)}

    return SqliteStore(config_folder() / "window.sqlite", convert)


class WindowSettings:
    def __init__(self, writer: SerialWorker, messages: Messages) -> None:
        store = settings_store()
        store.wait()  # a window without them would save defaults over them
        self._documents = store.load()
        self._messages = messages
        self._saver = Saver(store, "settings", writer, messages)
        self._saver.report_losses()
        self._changed: dict[str, Callable[[], object]] = {}
        self._delay = QTimer(singleShot=True, interval=SAVE_DELAY_MS)
        self._delay.timeout.connect(self.save)
        self.were_lost = bool(store.put_aside)

    def remembered(
        self, name: str, default: T, parse: Callable[[Any], T], to_data: Callable[[T], object]
    ) -> Watched[T]:
        """A value that is saved, as JSON data, soon after each change."""
        value = Watched(default)
        if name in self._documents:
            try:
                value.set(parse(self._documents[name]))
            except (InputError, ValueError, LookupError, TypeError) as error:
                logger.warning("The saved %s cannot be read: %s", name, type(error).__name__)
                self._keep_unreadable(name)

        def save_soon() -> None:
            self._changed[name] = lambda: to_data(value.value)
            self._delay.start()

        value.changed.connect(save_soon)
        return value

    def plain(self, name: str, default: T) -> Watched[T]:
        """`remembered`, for a dataclass of plain values: see `from_plain`."""
        return self.remembered(name, default, partial(from_plain, type(default)), vars)

    def _keep_unreadable(self, name: str) -> None:
        """The next change would be saved over it."""
        data = self._documents[name]
        aside = f"{name}.unreadable.{zlib.crc32(json.dumps(data).encode()):08x}"
        self._changed[aside] = lambda: data
        self._messages.complain(
            f"A part of the saved settings ({name}) is damaged or comes from a newer Calotype, "
            f"so it starts afresh. The settings file keeps it as {aside}."
        )

    def save(self) -> None:
        self._delay.stop()
        changes = {name: data() for name, data in self._changed.items()}
        self._changed.clear()
        self._saver.save(lambda: changes)


class Saver:
    """A busy file is tried until it is free. Between the tries, the writer does other work."""

    def __init__(
        self, store: SqliteStore, what: str, writer: SerialWorker, messages: Messages
    ) -> None:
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


def from_plain(kind: type[T], data: Mapping[str, Any]) -> T:
    """A dataclass of plain values. One that is missing or of the wrong type keeps its default."""
    given = dict(data)
    declared = fields(kind)  # type: ignore[arg-type]
    return kind(**{f.name: given[f.name] for f in declared if type(given.get(f.name)) is f.type})


@dataclass(frozen=True)
class Preferences:
    welcomed: bool = False
    theme: str = "system"
    output_folder: str = ""  # empty is the default one
    export_folder: str = ""
    thumbnails: str = "medium"
    stacks: bool = True  # in the gallery, of a picture's descendants
    info_open: bool = False
    controls_open: bool = True
    prompt_open: bool = True
    gallery_open: bool = True
    geometry: str = ""  # Qt's own records, in base64
    panes: str = ""

"""What the window remembers from one run to the next, apart from the queue."""

import json
import logging
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import QTimer

from calotype import InputError
from calotype.system.files import config_folder
from calotype_app.state.messages import Messages
from calotype_app.state.saver import Saver
from calotype_app.state.watched import Watched
from calotype_app.worker.serial import SerialWorker
from calotype_app.worker.store import Documents, Store

T = TypeVar("T")

SAVE_DELAY_MS = 500

logger = logging.getLogger(__name__)


def settings_store() -> Store:
    def convert(data: Any) -> Documents:
        documents = {name: data[name] for name in ("preferences", "request", "muted_loras")}
        return documents | {"advanced_open": dict(data["preferences"]).get("advanced_open", False)}

    return Store(config_folder() / "window.sqlite", convert)


class Settings:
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

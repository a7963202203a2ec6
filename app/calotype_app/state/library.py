"""The user's model folders, scanned in the background."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from calotype import InputError, library
from calotype.library import Contents, Entry
from calotype_app.state.messages import Messages
from calotype_app.state.watched import Watched
from calotype_app.worker.listing import Listing, empty_listing, make_listing
from calotype_app.worker.serial import SerialWorker


class Library:
    def __init__(self, worker: SerialWorker, messages: Messages) -> None:
        self.listing = Watched(empty_listing())
        self.scanning = Watched(False)
        self._worker, self._messages = worker, messages
        self._others: dict[str, Entry] = {}
        self._superseded = threading.Event()

    def start(self, files_in_use: Iterable[str | Path]) -> None:
        def examine() -> None:
            for file in files_in_use:
                with suppress(InputError):  # the chooser says what is wrong with it
                    self._others[str(file)] = library.examine(Path(file))

        self._change(examine)

    def add_folder(self, folder: Path) -> None:
        self._change(lambda: library.add_folder(folder))

    def remove_folder(self, folder: Path) -> None:
        self._change(lambda: library.remove_folder(folder))

    def download_to(self, folder: Path) -> None:
        self._change(lambda: library.set_download_folder(folder))

    def note(self, entry: Entry) -> None:
        """List a file that may lie outside the model folders."""
        if self.entry(entry.path) is None:
            self._others[str(entry.path)] = entry
            self._worker.submit(lambda: self._list(library.known()), self.listing.set)

    def entry(self, file: object) -> Entry | None:
        return self.listing.value.entries.get(str(file)) or self._others.get(str(file))

    def scan(self) -> None:
        self._change(lambda: None)

    def stop(self) -> None:
        self._superseded.set()

    def _change(self, change: Callable[[], object]) -> None:
        self.stop()
        self._superseded = superseded = threading.Event()

        def show(contents: Contents) -> None:
            self._worker.post(self.listing.set, self._list(contents))

        self.scanning.set(True)
        self._worker.submit(change)
        self._worker.submit(
            lambda: self._list(library.scan(superseded.is_set, show)),
            self._scanned,
            self._failed,
            key="scan",
        )

    def _list(self, contents: Contents) -> Listing:
        return make_listing(contents, list(self._others.values()))

    def _scanned(self, listing: Listing) -> None:
        self.listing.set(listing)
        self.scanning.set(False)

    def _failed(self, error: BaseException) -> None:
        self.scanning.set(False)
        self._messages.fail(error)

"""The output folder as a searchable list, with its selection and its thumbnails."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cachetools import LRUCache
from PySide6.QtCore import QFileSystemWatcher, QTimer
from PySide6.QtGui import QImage

from calotype import provenance
from calotype.system.files import Stamp, stamp_of
from calotype_app.canvas.openraster import is_document
from calotype_app.core import pictures
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker
from calotype_app.gallery import lineage
from calotype_app.gallery.index import Filter, IndexedPicture, PictureIndex, SearchResult
from calotype_app.queue.output import Output

SETTLE_MS = 300
LISTING_SHARE = 0.05  # of the time, at most, goes to following a folder that keeps changing
WATCHED_BOARDS = 500
# Windows neither renames nor deletes a folder while one inside it is watched.
POLLS_BOARDS = sys.platform == "win32"
POLL_MS = 1000
SEARCH_AGAIN_SECONDS = 1  # while the settings of many pictures are being read
KEPT_BYTES = 100 * 2**20
KEPT_DOCUMENTS = 64  # whose last thumbnail stands in after a save, so that it does not blink
SIDE_STEP = 128  # so that dragging the pane's edge seldom makes them again


class Gallery:
    def __init__(self, services: Services, output: Output) -> None:
        self.folder = output.folder
        self.filter = Watched(Filter())
        self.found = Watched(SearchResult())
        self.selected = Watched[Sequence[IndexedPicture]](())
        self._output, self._messages = output, services.messages
        self._worker = services.new_worker("index")
        self._index = PictureIndex(self.folder.value)
        self._listing_seconds = self._searched_at = 0.0
        self._opened_to_show = ""
        self._watched: list[str] = []
        self._stamps: list[Stamp | None] = []  # of the polled boards

        self._settle = QTimer(singleShot=True)
        self._settle.timeout.connect(self.refresh)
        self._watcher = QFileSystemWatcher()
        self._watcher.directoryChanged.connect(self._refresh_soon)
        self._polling = QTimer(interval=POLL_MS)
        self._polling.timeout.connect(self._poll)
        self.filter.changed.connect(self._search)
        self.folder.changed.connect(self._open)

    def path(self, picture: IndexedPicture) -> Path:
        return self.folder.value / picture.name

    def row_of(self, path: Path | None) -> int | None:
        picture = self.picture_at(path)
        return self.found.value.rows.get(picture.name) if picture else None

    def picture_at(self, path: Path | None) -> IndexedPicture | None:
        """Also one that a search, a board or a closed stack keeps out of sight."""
        if path is None or not path.is_relative_to(self.folder.value):
            return None
        return self.found.value.by_name.get(path.relative_to(self.folder.value).as_posix())

    def toggle_stack(self, picture: IndexedPicture) -> None:
        cover = self.found.value.covers.get(picture, picture)
        if cover in self.found.value.stacks:
            self._opened_to_show = ""
            self.filter.update(opened=self.filter.value.opened ^ {cover.stack_key})

    def uncover(self, path: Path | None) -> None:
        """Open the stack that holds it, in place of the last that was opened so."""
        picture, opened = self.picture_at(path), self.filter.value.opened
        cover = self.found.value.covers.get(picture) if picture else None
        if cover and cover.stack_key not in opened:
            last, self._opened_to_show = self._opened_to_show, cover.stack_key
            self.filter.update(opened=opened - {last} | {cover.stack_key})

    def open_stacks(self) -> None:
        """At once, for a command that follows."""
        found = self.found.value
        if len(found.pictures) < found.matches:
            listed = lineage.stacked(found.pictures, found.stacks, found.stacks)
            rows = {picture.name: row for row, picture in enumerate(listed)}
            self.filter.update(opened=frozenset(root.stack_key for root in found.stacks))
            self.found.set(replace(found, pictures=listed, rows=rows))

    def under(self, picture: IndexedPicture) -> Sequence[IndexedPicture]:
        """What its stack hides."""
        is_open = picture.stack_key in self.filter.value.opened
        return () if is_open else self.found.value.stacks.get(picture, ())

    def is_starred(self, picture: IndexedPicture) -> bool:
        return picture in self.found.value.stars

    def latest_with(self, name: str) -> Path | None:
        """The newest picture that was made with this model or LoRA."""
        picture = self._index.latest.get(name.casefold())
        return self.path(picture) if picture else None

    def refresh(self) -> None:
        def relist(index: PictureIndex) -> bool:
            provenance.note_output_folder(index.folder)
            began = time.monotonic()
            changed = index.relist()
            self._listing_seconds = time.monotonic() - began
            return changed

        self._change(relist, self._output.complain)

    def once_listed(self, run: Callable[[], object]) -> None:
        """After the listings that were asked for so far, so that it finds a file just saved."""

        def done(found: SearchResult) -> None:
            self._show(found)
            run()

        index, wanted = self._index, self.filter.value
        self._worker.submit(lambda: index.search(wanted), done)

    def add(self, path: Path) -> None:
        self._change(lambda index: index.add(path), self._output.complain)

    def star(self, pictures: Iterable[IndexedPicture], *, on: bool) -> None:
        def change(index: PictureIndex) -> bool:
            index.stars.change(pictures, on=on)
            return True

        self._change(change, self._messages.fail)

    def rearrange(self, work: Callable[[], object]) -> None:
        """Run work that moves files, in turn with the listings, and list the folder after it."""
        self._worker.submit(work)
        self.refresh()

    def close(self) -> None:
        self._settle.stop()
        self._polling.stop()
        self._worker.submit(self._index.save_cache)
        self._worker.flush(1)

    def _open(self) -> None:
        self._index = PictureIndex(self.folder.value)
        self.filter.update(board=None)
        self.found.set(SearchResult())
        self.refresh()

    def _refresh_soon(self) -> None:
        if not self._settle.isActive():
            self._settle.start(max(SETTLE_MS, round(1000 * self._listing_seconds / LISTING_SHARE)))

    def _poll(self) -> None:
        def compare(stamps: list[Stamp | None]) -> None:
            if stamps != self._stamps:
                self._stamps = stamps
                self._refresh_soon()

        boards = self._watched[1:]
        if not self._worker.busy:
            self._worker.submit(lambda: [stamp_of(Path(board)) for board in boards], compare)

    def _change(
        self, change: Callable[[PictureIndex], bool], failed: Callable[[BaseException], object]
    ) -> None:
        def done(changed: bool) -> None:
            if changed:
                self._search()
                self._read_settings()

        index = self._index
        self._worker.submit(lambda: change(index), done, failed)

    def _search(self) -> None:
        index, wanted, self._searched_at = self._index, self.filter.value, time.monotonic()
        self._worker.submit(lambda: index.search(wanted), self._show, key="search")

    def _show(self, found: SearchResult) -> None:
        boards = [str(self.folder.value / board) for board in found.boards[:WATCHED_BOARDS]]
        if boards != self._watched:
            if outdated := self._watcher.directories():
                self._watcher.removePaths(outdated)
            if boards:
                self._watcher.addPaths(boards[:1] if POLLS_BOARDS else boards)
            if POLLS_BOARDS and boards[1:]:
                self._polling.start()
            else:
                self._polling.stop()
            self._watched = boards
        self.found.set(found)
        if self.filter.value.board and self.filter.value.board not in found.boards:
            self.filter.update(board=None)
        if self.filter.value.starred and self._index.stars.problem:
            self._messages.fail(self._index.stars.problem)

    def _read_settings(self) -> None:
        def done(unread: int) -> None:
            is_due = not unread or time.monotonic() - self._searched_at > SEARCH_AGAIN_SECONDS
            if is_due:
                self._search()
            if unread:
                self._read_settings()
            elif self.found.value.unread > 1:  # a new picture can wait for the next ones
                self._worker.submit(lambda: index.save_cache(prune=True))

        index = self._index
        self._worker.submit(index.read_some, done, key="settings")


class Thumbnails(pictures.LazyImages):
    def __init__(self, gallery: Gallery, worker: SerialWorker) -> None:
        super().__init__(worker, LRUCache(KEPT_BYTES, lambda x: x.sizeInBytes() + 1024))
        self._gallery = gallery
        self._last: LRUCache[str, QImage] = LRUCache(KEPT_DOCUMENTS)  # by name

    def get(self, picture: IndexedPicture, side: int) -> QImage | None:
        """At least `side` long, and the same on any board."""

        def make() -> QImage | None:
            """None for a file that has just been moved, and will be listed at its new place."""
            path = self._gallery.path(picture)
            return pictures.reduced(path, side, keep_alpha=True)[0] if path.exists() else None

        side += -side % SIDE_STEP
        image = self._get((picture.cache_key, side), make)
        if image is not None and is_document(picture.name):
            self._last[picture.name] = image
        return self._last.get(picture.name) if image is None else image

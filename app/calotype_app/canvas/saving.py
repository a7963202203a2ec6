"""Saving as the user works: changed tiles go to a journal at once, and the file follows in pauses.

The journal holds the latest of every tile that has changed since the document was opened. So it can
be laid over any version of the file that was written since.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from calotype import InputError
from calotype.images.openraster import SUFFIX
from calotype.system.files import Stamp, data_folder, replacing, stamp_of
from calotype_app.canvas import openraster
from calotype_app.canvas.document import Document, Snapshot, Space, new_id
from calotype_app.canvas.raster import Raster, Shelf, Tile
from calotype_app.core.messages import Messages, explain
from calotype_app.core.moves import free_name
from calotype_app.core.worker import SerialWorker
from calotype_app.queue.output import Output

JOURNAL_MS = 300
PAUSE_MS = 1500
WRITING_SHARE = 0.2  # of the time, at most, goes to writing a large file again and again
_NAME_CHARACTERS = 56
_LATE = ".late.sqlite"  # a journal whose file may have been worked on since
_TABLES = """
    CREATE TABLE IF NOT EXISTS head (one PRIMARY KEY, json);
    CREATE TABLE IF NOT EXISTS tiles (raster, x, y, data, PRIMARY KEY (raster, x, y));
"""


def journal_folder() -> Path:
    return data_folder() / "documents"


def free_path(folder: Path, name: str) -> Path:
    return free_name(folder / f"{name[:_NAME_CHARACTERS]}{SUFFIX}")


def locate(document_id: str, last: Path | None, output: Output) -> Path | None:
    """Where it was, or else the newest of its copies: an older one may be the user's backup."""
    if last and openraster.fact_of(last, "id") == document_id:
        return last
    newest_first = sorted(_documents(last, output), key=lambda x: -x[1].modified)
    return next((at for at, _ in newest_first if openraster.fact_of(at, "id") == document_id), None)


def _documents(near: Path | None, output: Output) -> Iterator[tuple[Path, Stamp]]:
    pattern = f"*{SUFFIX}"
    beside = near.parent.glob(pattern) if near else ()
    with suppress(OSError):
        for path in chain(beside, output.unsaved.glob(pattern), output.folder.value.rglob(pattern)):
            if stamp := stamp_of(path):
                yield path, stamp


class Journal:
    """For one thread."""

    def __init__(self, base: Snapshot | None) -> None:
        """`base` is what the document's file holds, if it has one."""
        self.path = journal_folder() / f"{new_id()}.sqlite"
        self._last, self._is_whole = base, base is None

    def note(self, snapshot: Snapshot, file: Path) -> None:
        old, new = self._last.rasters() if self._last else {}, snapshot.rasters()
        pairs = ((name, old.get(name, Raster()), new.get(name, Raster())) for name in old | new)
        rows = (
            (name, *cell, tile.packed() if (tile := now.tiles.get(cell)) else None)
            for name, before, now in pairs
            for cell in now.differences(before)
        )
        head = openraster.manifest_of(snapshot) | {"file": str(file), "whole": self._is_whole}
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as database:
            database.executescript(_TABLES)
            with database:
                database.executemany("REPLACE INTO tiles VALUES (?, ?, ?, ?)", rows)
                database.execute("REPLACE INTO head VALUES (1, ?)", [json.dumps(head)])
        self._last = snapshot

    def forget(self, saved: Snapshot, *, has_file: bool) -> None:
        """Unless it has gone further than what is saved."""
        if saved == self._last:
            self.path.unlink(missing_ok=True)
            self._last, self._is_whole = saved if has_file else None, not has_file


def recover(journal: Path, output: Output) -> Path | None:
    """Writes the document that a journal was left from. None if nothing had reached it."""

    def raster(name: str, space: Space) -> Raster:
        rows = database.execute("SELECT x, y, data FROM tiles WHERE raster = ?", [name])
        form = space.dtype, space.channels
        tiles = {(x, y): data and Tile.unpacked(data, *form) for x, y, data in rows}
        return known.get(name, Raster()).changed(tiles)

    file, is_late = None, journal.name.endswith(_LATE)
    try:
        with closing(sqlite3.connect(journal)) as database:
            database.executescript(_TABLES)
            for (text,) in database.execute("SELECT json FROM head").fetchall():
                head = json.loads(text)
                last = Path(head["file"])
                file = locate(head["id"], last, output)
                if file is None and not head["whole"]:
                    raise InputError(f"{last} is gone or has changed.")
                known = openraster.read(file)[0].rasters() if file and not head["whole"] else {}
                snapshot = openraster.from_manifest(head, raster)
                if file and is_late:
                    file = free_path(file.parent, file.stem)
                    snapshot = replace(snapshot, id=new_id())
                board = last.parent if last.parent.is_dir() else output.folder.value
                file, _ = _write_somewhere(snapshot, file or free_path(board, last.stem), output)
    except (InputError, OSError, sqlite3.Error, ValueError, LookupError, RuntimeError) as error:
        with suppress(OSError):
            journal = journal if is_late else journal.rename(journal.with_suffix(_LATE))
        raise InputError(
            f"The last changes to a document cannot be recovered, and stay in {journal}. {error}"
        ) from None
    journal.unlink()
    return file


def _write_somewhere(
    snapshot: Snapshot, file: Path, output: Output, earlier: tuple[Path, Snapshot] | None = None
) -> tuple[Path, OSError | None]:
    """There, or else in the output folder, or else among the unsaved. Also why not there."""

    def write(path: Path) -> Path:
        with replacing(path) as opened:
            openraster.write(snapshot, opened, earlier)
        return path

    try:
        return write(file), None
    except OSError as error:
        for folder in (output.folder.value, output.unsaved):
            with suppress(OSError):
                if folder != file.parent:
                    return write(free_path(folder, file.stem)), error
        raise


class Autosave(QObject):
    """A document gets its file with its first change. One that another program changes is kept."""

    written = Signal()

    def __init__(
        self,
        document: Document,
        file: Path | None,
        output: Output,
        board: str,
        workers: tuple[SerialWorker, SerialWorker],
        messages: Messages,
        is_held: Callable[[Path], bool],
    ) -> None:
        """While `is_held`, a job needs the file as it is, and only the journal is written."""
        super().__init__()
        self.file = file
        self._document, self._is_held = document, is_held
        self._output, self._board = output, board
        (self._quick, self._slow), self._messages = workers, messages
        self._saved: Snapshot | None = document.snapshot()
        self._noted: Snapshot | None = self._saved
        self._journal = Journal(self._saved if file else None)
        self._aim = file or output.folder.value / board / f"{document.name}{SUFFIX}"
        #: Only the slow worker changes these two.
        self._on_disk = self._saved if file else None
        self._stamp: Stamp | None = stamp_of(file) if file else None
        self._shelf: Shelf | None = None
        self._seconds, self._writes = 0.0, 0
        self._soon = QTimer(self, singleShot=True, interval=JOURNAL_MS)
        self._soon.timeout.connect(self._note)
        self._pause = QTimer(self, singleShot=True)
        self._pause.timeout.connect(self._paused)
        document.changed.connect(self._changed)
        document.retired.connect(self.shelve)

    @property
    def pending(self) -> bool:
        return self._soon.isActive()

    @property
    def is_saved(self) -> bool:
        return self._document.snapshot() == self._saved

    def claim(self, path: Path) -> bool:
        """Whether that is the file as it read or wrote it. One that was moved is followed."""
        stamp = stamp_of(path)
        if path == self.file:
            return self._writes > 0 or stamp == self._stamp
        if not (self.file and stamp and self._is_own(stamp)) or stamp_of(self.file):
            return False
        self.file = path
        return True

    def insist(self) -> None:
        """It needs a file though nothing has changed, as a job's pictures must find it again."""
        if self.file is None and self.is_saved:
            self._noted = self._saved = None
            self._changed()

    def save(self, done: Callable[[], object] = lambda: None, *, restores: bool = False) -> None:
        """With `restores`, a file that is gone is looked for or written again."""

        def write() -> tuple[Path, OSError | None]:
            self._quick.flush()  # the journal must never be behind the file
            return self._write(snapshot, known)

        def finish(file: Path | None, obstacle: OSError | None = None) -> None:
            is_new = file is not None and (file, snapshot) != (self.file, self._saved)
            self.file, self._saved = file, snapshot
            self._messages.withdraw(self)
            if obstacle and file and file.parent == self._output.unsaved:
                self._output.complain(obstacle, f"The document is safe in {file.parent}.")
            elif obstacle:
                self._messages.tell_also(f"{explain(obstacle)} The work goes on in {file}.")
            self._quick.submit(lambda: self._journal.forget(snapshot, has_file=file is not None))
            if is_new:
                self.written.emit()
            done()

        self._pause.stop()
        self._note()
        snapshot, known = self._document.snapshot(), self.file
        is_gone = restores and known is not None and stamp_of(known) is None
        if self.is_saved and not self._writes and not is_gone:
            finish(self.file)
        else:
            self._writes += 1
            self._slow.submit(write, lambda written: finish(*written), self._failed)
            self._slow.after(self._count_down)

    def _count_down(self) -> None:
        self._writes -= 1

    def shelve(self, tiles: list[Tile]) -> None:
        def work() -> None:
            with suppress(OSError):  # then they stay in memory
                self._shelf = self._shelf or Shelf()
                for tile in tiles:
                    tile.shelve(self._shelf)

        self._quick.submit(work)

    def _changed(self) -> None:
        if not self._soon.isActive():
            self._soon.start()
        self._pause.start(max(PAUSE_MS, round(1000 * self._seconds / WRITING_SHARE)))

    def _note(self) -> None:
        self._soon.stop()
        if (snapshot := self._document.snapshot()) != self._noted:
            self._noted = snapshot
            self._quick.submit(
                lambda: self._journal.note(snapshot, self._aim), failed=self._failed, key=self
            )

    def _paused(self) -> None:
        if self._writes or (self.file and self._is_held(self.file)):
            self._pause.start()
        else:
            self.save()

    def _is_own(self, stamp: Stamp) -> bool:
        return self._stamp is not None and stamp.lasting == self._stamp.lasting

    def _write(self, snapshot: Snapshot, known: Path | None) -> tuple[Path, OSError | None]:
        began, obstacle, file = time.monotonic(), None, self._aim
        stamp = stamp_of(file) if self._on_disk else None
        if self._on_disk and stamp is None:  # moved or renamed, unless it is gone
            places = _documents(known, self._output)
            file, stamp = next((x for x in places if self._is_own(x[1])), (file, None))
        earlier = (file, self._on_disk) if self._on_disk and stamp and self._is_own(stamp) else None
        if earlier is None:
            file = free_path(file.parent if stamp else self._output.board(self._board), file.stem)
        if earlier is None or earlier[1] != snapshot:
            file, obstacle = _write_somewhere(snapshot, file, self._output, earlier)
            self._seconds = time.monotonic() - began
        self._aim, self._stamp, self._on_disk = file, stamp_of(file), snapshot
        return file, obstacle

    def _failed(self, error: BaseException) -> None:
        sequel = "The document is not saved, and the next change tries again."
        self._messages.fail(error, sequel=sequel, topic=self)

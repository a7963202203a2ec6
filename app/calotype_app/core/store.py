"""Named JSON documents in an SQLite file, which survives a crash and a full disk."""

import json
import os
import sqlite3
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from calotype import InputError
from calotype_app.core.moves import free_name

VERSION = 1
RESERVE_BYTES = 2**20
BUSY_SECONDS = 2.0  # that one try waits for another program's lock

Documents = dict[str, Any]


class Busy(InputError):
    """Another program has locked the file. Nothing is wrong with it, so try again."""


class SqliteStore:
    """For one thread at a time.

    Only its owner may read it, since it holds prompts and the server's key. A second file holds
    nothing but disk space, which is given up when a write fails.
    """

    def __init__(
        self,
        path: Path,
        convert_json: Callable[[Any], Documents] | None = None,
        *,
        reserve: bool = True,
    ) -> None:
        """`convert_json` reads the file that the first release kept in this one's place.

        A store without a `reserve` is a cache, which counts as empty while it is busy.
        """
        self.path = path
        self.put_aside: list[Path] = []  # files that could not be read, by their new names
        self._convert_json = convert_json
        self._keeps_reserve = reserve
        self._reserve = path.with_suffix(".reserve")
        self._unwritten: Documents = {}
        self._is_stuck = False  # it could neither be read nor put aside

    def wait(self, waiting: Callable[[Busy], object] = lambda _: None) -> None:
        """Returns once no other program holds the file. Until then it calls `waiting` at times."""
        while os.path.exists(self.path):  # noqa: PTH110 (never raises)
            try:
                with suppress(sqlite3.Error), self._opened():  # `load` deals with damage
                    pass
                return
            except Busy as error:
                waiting(error)

    def load(self) -> Documents:
        """A file that is damaged or from a later version is put aside, never overwritten."""
        documents = {}
        self._make_private()
        if os.path.exists(self.path):  # noqa: PTH110 (never raises)
            try:
                with self._opened() as database:
                    rows = database.execute("SELECT name, json FROM documents")
                    documents = {name: json.loads(text) for name, text in rows}
            except Busy:
                if self._keeps_reserve:
                    raise
            except (sqlite3.Error, ValueError):
                self._is_stuck = not self._put_aside(self.path)
        return documents | self._migrate()

    def save(self, changes: Mapping[str, Any]) -> None:
        """None removes a document. Changes that cannot be written go along with the next ones."""
        self._unwritten |= changes
        if self._is_stuck:
            raise InputError(
                f"{self.path} could not be read, so it is left as it is and nothing is saved. "
                "Check its permissions, and start Calotype again."
            )
        try:
            try:
                self._write()
            except (OSError, sqlite3.Error):
                self._reserve.unlink(missing_ok=True)
                self._write()
            else:
                if self._keeps_reserve:
                    self._keep_reserve()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"{self.path} cannot be written: {getattr(error, 'strerror', error)}. "
                "Free some disk space, or check the folder's permissions."
            ) from error
        self._unwritten = {}

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    database.executescript(
                        "BEGIN; CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL);"
                        f"PRAGMA user_version = {VERSION}; COMMIT;"
                    )
                elif version != VERSION:
                    raise sqlite3.DatabaseError("it is from a later Calotype")
                yield database
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise Busy(
                    f"Another program is using {self.path}. Calotype waits until it is free."
                ) from error
            raise

    def _write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # SQLite gives its journal the same permissions
            self.path.touch(0o600, exist_ok=False)
        with self._opened() as database, database:
            for name, document in self._unwritten.items():
                if document is None:
                    database.execute("DELETE FROM documents WHERE name = ?", [name])
                else:
                    row = name, json.dumps(document, separators=(",", ":"))
                    database.execute("REPLACE INTO documents VALUES (?, ?)", row)

    def _make_private(self) -> None:
        """Earlier releases left the file, its journal and its copies open to all."""
        with suppress(OSError):
            for file in self.path.parent.glob(f"{self.path.stem}.*"):
                with suppress(OSError):
                    file.chmod(file.stat().st_mode & stat.S_IRWXU)

    def _keep_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(RESERVE_BYTES))  # zeros would be compressed

    def _migrate(self) -> Documents:
        """That release wrote each file twice, so either copy will do."""
        if self._convert_json is None:
            return {}
        copies = [self.path.with_suffix(suffix) for suffix in (".json", ".copy")]
        earlier_losses = list(self.put_aside)
        for copy in filter(os.path.exists, copies):
            try:
                data = json.loads(copy.read_bytes())
                if data["version"] != 1:
                    raise ValueError("unknown version")
                documents = self._convert_json(data)
            except (OSError, ValueError, LookupError, TypeError, RecursionError):
                self._put_aside(copy)
                continue
            self.put_aside = earlier_losses
            with suppress(InputError, OSError):  # then it is migrated again next time
                self.save(documents)
                copy.rename(_unused(copies[0], "migrated"))
                copies[1].unlink(missing_ok=True)
            return documents
        return {}

    def _put_aside(self, file: Path) -> bool:
        aside = _unused(file, "unreadable")
        try:
            file.rename(aside)
        except OSError:
            return False
        self.put_aside.append(aside)
        with suppress(OSError):  # it would be played back into the new file
            Path(f"{file}-journal").rename(f"{aside}-journal")
        return True


def _unused(file: Path, ending: str) -> Path:
    return free_name(file.with_name(f"{file.name}.{ending}"))

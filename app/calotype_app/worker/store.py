"""Named JSON documents in an SQLite file, which survives a crash and a full disk."""

import json
import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from calotype import InputError

VERSION = 1
RESERVE_BYTES = 2**20

Documents = dict[str, Any]


class Store:
    """For one thread at a time.

    A second file holds nothing but disk space, which is given up when a write fails.
    """

    def __init__(
        self,
        path: Path,
        convert_json: Callable[[Any], Documents] | None = None,
        *,
        reserve: bool = True,
    ) -> None:
        """`convert_json` reads the file that the first release kept in this one's place."""
        self.path = path
        self.put_aside: list[Path] = []  # files that could not be read, by their new names
        self._convert_json = convert_json
        self._keeps_reserve = reserve
        self._reserve = path.with_suffix(".reserve")
        self._unwritten: Documents = {}

    def load(self) -> Documents:
        """A file that is damaged or from a later version is put aside, never overwritten."""
        documents = {}
        if os.path.exists(self.path):  # noqa: PTH110 (never raises)
            try:
                with closing(self._connect()) as database:
                    rows = database.execute("SELECT name, json FROM documents")
                    documents = {name: json.loads(text) for name, text in rows}
            except (sqlite3.Error, ValueError):
                self._put_aside(self.path)
        return documents | self._migrate()

    def save(self, changes: Mapping[str, Any]) -> None:
        """None removes a document. Changes that cannot be written go along with the next ones."""
        self._unwritten |= changes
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

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                database.executescript(
                    "BEGIN; CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL);"
                    f"PRAGMA user_version = {VERSION}; COMMIT;"
                )
            elif version != VERSION:
                raise sqlite3.DatabaseError("it is from a later Calotype")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(self._connect()) as database, database:
            for name, document in self._unwritten.items():
                if document is None:
                    database.execute("DELETE FROM documents WHERE name = ?", [name])
                else:
                    row = name, json.dumps(document, separators=(",", ":"))
                    database.execute("REPLACE INTO documents VALUES (?, ?)", row)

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
                copy.replace(copies[0].with_suffix(".json.migrated"))
                copies[1].unlink(missing_ok=True)
            return documents
        return {}

    def _put_aside(self, file: Path) -> None:
        self.put_aside.append(file.with_name(f"{file.name}.unreadable"))
        with suppress(OSError):
            file.replace(self.put_aside[-1])

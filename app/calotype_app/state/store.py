"""A versioned JSON file that survives a crash, a full disk and damage."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from calotype import InputError

T = TypeVar("T")

VERSION = 1
MAX_BYTES = 64 * 2**20
RESERVE_BYTES = 2**20


class Store:
    """Everything is written twice, so that either copy can be lost.

    A third file holds nothing but disk space, which is given up when a write fails.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lost = False  # there was a file, but no copy could be read
        self._copies = (path, path.with_suffix(".copy"))
        self._reserve = path.with_suffix(".reserve")

    def load(self, parse: Callable[[Mapping[str, Any]], T]) -> T | None:
        """A copy that is damaged or from a later version is put aside, never overwritten."""
        for copy in filter(os.path.exists, self._copies):
            try:
                with copy.open("rb") as file:
                    data = json.loads(file.read(MAX_BYTES))
                if data["version"] != VERSION:
                    raise ValueError("unknown version")
                result = parse(data)
            except (OSError, ValueError, LookupError, TypeError, RecursionError, InputError):
                self.lost = True
                with suppress(OSError):
                    copy.replace(copy.with_name(f"{copy.name}.unreadable"))
            else:
                self.lost = False
                return result
        return None

    def save(self, data: Mapping[str, object]) -> None:
        content = json.dumps({"version": VERSION, **data}, indent=1).encode()
        try:
            try:
                self._write(content)
            except OSError:
                self._reserve.unlink(missing_ok=True)
                self._write(content)
            else:
                self._keep_reserve()
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written: {error.strerror}. "
                "Free some disk space, or check the folder's permissions."
            ) from error

    def _write(self, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".new")
        for copy in self._copies:
            with unfinished.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(copy)

    def _keep_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(RESERVE_BYTES))  # zeros would be compressed

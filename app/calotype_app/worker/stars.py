"""Which pictures are starred, in a small file that travels with the output folder."""

import json
from collections.abc import Iterable
from pathlib import Path

from calotype import InputError, storage

FILE_NAME = ".calotype-stars.json"
VERSION = 1


def star_key(file_name: str, size: int) -> str:
    """Holds no board, so that a star follows a picture that another program moves."""
    return f"{size} {file_name}"


class Stars:
    def __init__(self, folder: Path) -> None:
        self.keys = frozenset[str]()
        self.problem: InputError | None = None  # while there is one, the file is left as it is
        self._path = folder / FILE_NAME

    def read(self) -> bool:
        """Whether they have changed."""
        before, self.problem = self.keys, None
        try:
            data = json.loads(self._path.read_bytes())
            if data["version"] != VERSION:
                raise ValueError("unknown version")
            self.keys = frozenset(map(str, data["starred"]))
        except (FileNotFoundError, NotADirectoryError):
            self.keys = frozenset()
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            self.problem = InputError(
                f"The stars in {self._path} cannot be read: the file is damaged, locked or from "
                "a newer Calotype. Delete it to start afresh."
            )
        return self.keys != before

    def change(self, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        self.read()
        if self.problem:
            raise self.problem
        keys = self.keys.difference(remove).union(add)
        if keys != self.keys:
            data = json.dumps({"version": VERSION, "starred": sorted(keys)}, indent=1)
            try:
                storage.write(self._path, data.encode())
            except OSError as error:
                raise InputError(f"Cannot keep stars in {self._path}: {error.strerror}.") from None
            self.keys = keys

"""Which pictures are starred, in a small file that travels with the output folder.

A star belongs to a picture's content. Where it was last seen is noted too, so that nothing
needs hashing while the pictures stay where they are.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from calotype import InputError, provenance
from calotype.system.files import write_whole
from calotype_app.canvas.openraster import is_document

FILE_NAME = ".calotype-stars.json"
VERSION = 2
SLICE_SECONDS = 0.05  # of hashing at a time, so that a search never waits for long

Spot = tuple[str, int, int]  # a picture's name within the folder, its time and its size
_UNKNOWN_TIME = -1  # version 1 knew a picture by its size and its name without the board


class Stars:
    def __init__(self, folder: Path) -> None:
        self.spots = frozenset[Spot]()
        self.problem: InputError | None = None  # while there is one, the file is left as it is
        self._folder, self._path = folder, folder / FILE_NAME
        self._stored = b""
        self._stars: dict[Spot, str] = {}  # to the SHA-256, which is empty until it is worked out
        self._is_saved = True
        self._pictures: Sequence[Spot] = ()
        self._lost: dict[str, list[Spot]] = {}  # stars whose picture has left, by its hash
        self._waiting: list[Spot] = []  # to be hashed, from the end
        self._hashes: dict[Spot, str] = {}

    def read(self) -> bool:
        """Whether another program has changed them."""
        self.problem = None
        try:
            try:
                stored = self._path.read_bytes()
                stars = None if stored and stored == self._stored else _parsed(json.loads(stored))
            except (FileNotFoundError, NotADirectoryError):
                stored, stars = b"", {} if self._stored else None
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            self.problem = InputError(
                f"The stars in {self._path} cannot be read: the file is damaged, locked or from "
                "a newer Calotype. Delete it to start afresh."
            )
            return False
        if stars is not None:
            self._stored, self._stars, self._is_saved = stored, stars, True
            self._lost, self._waiting = {}, []
        return stars is not None

    def change(self, pictures: Iterable[Spot], *, on: bool) -> None:
        self.read()
        if self.problem:
            raise self.problem
        stars, chosen = self._stars, set(pictures)
        if on:
            stars = dict.fromkeys(chosen, "") | stars
        else:  # with any lost star that would settle on the same picture
            gone = {stars.get(spot, "") for spot in chosen}
            chosen.update(spot for digest in gone for spot in self._lost.get(digest, ()))
            stars = {spot: digest for spot, digest in stars.items() if spot not in chosen}
        self._save(stars)
        self.follow([*{*self._pictures, *(chosen if on else ())}])

    def follow(self, pictures: Sequence[Spot]) -> None:
        """Begins to look among these, which are all there are, for those that have moved."""
        self._pictures, self._lost, self._waiting = pictures, {}, []
        lost = set(self._stars).difference(pictures) if self._stars else set()
        if documents := {spot[0]: spot for spot in lost if is_document(spot[0])}:
            for spot in (spot for spot in pictures if spot[0] in documents):  # worked on since
                lost.remove(documents[spot[0]])
                del self._stars[documents[spot[0]]]
                self._stars[spot] = ""
        sizes = {size for _, _, size in lost}
        alike = [spot for spot in pictures if spot[2] in sizes] if sizes else []
        self._place_unhashed([spot for spot in lost if not self._stars[spot]], alike)
        for spot in lost:
            if digest := self._stars.get(spot):
                self._lost.setdefault(digest, []).append(spot)
        names, times = {_file_name(spot) for spot in lost}, {spot[1] for spot in lost}
        self._waiting = sorted(
            (spot for spot in alike if self._lost and spot not in self._stars),
            key=lambda spot: spot[1] in times or _file_name(spot) in names,
        )
        self._waiting += (spot for spot, at in self._stars.items() if not at and spot not in lost)
        self.hash_some()
        self.spots = frozenset(self._stars)

    def hash_some(self) -> int:
        """Returns how many pictures are left."""
        until, has_moved = time.monotonic() + SLICE_SECONDS, False
        while self._waiting and time.monotonic() < until:
            spot = self._waiting.pop()
            if spot in self._stars:
                self._stars[spot], self._is_saved = self._hash(spot), False
            elif self._lost and (earlier := self._lost.get(digest := self._hash(spot))):
                self._stars[spot] = self._stars.pop(earlier.pop())
                self._is_saved, has_moved = False, True
                if not earlier:
                    del self._lost[digest]
        if has_moved:
            self.spots = frozenset(self._stars)
        if not self._waiting and not self._is_saved:
            if self.read():
                self.follow(self._pictures)
            elif not self.problem:
                with suppress(InputError):  # a read-only folder is worked through again next time
                    self._save(self._stars)
            self._is_saved = True
        return len(self._waiting)

    def _place_unhashed(self, lost: list[Spot], alike: list[Spot]) -> None:
        """By the time, which a move keeps, or by the name where no time is known."""
        by_mark: dict[tuple[object, int], list[Spot]] = {}
        for spot in alike if lost else ():
            for mark in (_file_name(spot), spot[1]):
                by_mark.setdefault((mark, spot[2]), []).append(spot)
        for name, modified, size in lost:
            is_old = modified == _UNKNOWN_TIME
            heirs = by_mark.get((name if is_old else modified, size), [])
            if len(heirs) == 1 or (heirs and is_old):
                del self._stars[name, modified, size]
                for spot in heirs:
                    self._stars.setdefault(spot, "")

    def _hash(self, spot: Spot) -> str:
        if spot not in self._hashes and (content := provenance.content_of(self._folder / spot[0])):
            self._hashes[spot] = content.sha256
        return self._hashes.get(spot, "")

    def _save(self, stars: dict[Spot, str]) -> None:
        starred = [
            {"name": name, "modified": modified, "size": size, "sha256": digest}
            for (name, modified, size), digest in sorted(stars.items())
        ]
        data = json.dumps({"version": VERSION, "starred": starred}, indent=1).encode()
        try:
            if data != self._stored:
                write_whole(self._path, data)
        except OSError as error:
            raise InputError(f"Cannot keep stars in {self._path}: {error.strerror}.") from None
        self._stored, self._stars, self._is_saved = data, stars, True


def _parsed(data: Any) -> dict[Spot, str]:
    if data["version"] == 1:
        keys = (str(key).partition(" ") for key in data["starred"])
        return {(name, _UNKNOWN_TIME, int(size)): "" for size, _, name in keys}
    if data["version"] != VERSION:
        raise ValueError("unknown version")
    return {
        (str(star["name"]), int(star["modified"]), int(star["size"])): str(star["sha256"])
        for star in data["starred"]
    }


def _file_name(spot: Spot) -> str:
    return spot[0].rpartition("/")[2]

"""The pictures in the output folder and its subfolders, and what a search needs to know of them.

The folder is the truth. What is read from the files is kept in a cache, which may be deleted.
"""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from calotype import InputError, images
from calotype.system.files import cache_folder
from calotype_app.core.pictures import settings_of
from calotype_app.core.store import SqliteStore
from calotype_app.gallery.stars import Spot, Stars

MAX_DEPTH = 8
READING_SECONDS = 0.1  # at a time, so that a search never waits for long
CACHED_AT_A_TIME = 2000

_TERM = re.compile(r'(?:(lora|model|seed|date):)?(?:"([^"]*)"|(\S+))')


class IndexedPicture(NamedTuple):
    name: str  # within the output folder, with / after each board
    modified: int
    size: int

    @property
    def board(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def cache_key(self) -> str:
        """The same on any board, and wherever the folder is moved to."""
        sized = f"{self.size} {self.name.rpartition('/')[2]}"
        return f"{self.modified} {sized!a}"

    @property
    def day(self) -> date:
        return date.fromtimestamp(max(self.modified, 0) // 10**9)


class Words(NamedTuple):
    """In lower case, with a line for each LoRA."""

    prompt: str = ""
    model: str = ""
    lora: str = ""
    seed: str = ""


@dataclass(frozen=True)
class Filter:
    query: str = ""
    board: str | None = None  # None is all of them, and "" the output folder itself
    starred: bool = False


@dataclass(frozen=True, eq=False)
class SearchResult:
    pictures: Sequence[IndexedPicture] = ()  # newest first
    rows: Mapping[str, int] = field(default_factory=dict)  # by name, in the same order
    total: int = 0
    boards: tuple[str, ...] = ()  # "" is the output folder itself
    stars: frozenset[Spot] = frozenset()
    unread: int = 0  # pictures whose settings a search cannot see yet


class PictureIndex:
    """For one thread, apart from `latest`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stars = folder, Stars(folder)
        self.latest: dict[
            str, IndexedPicture
        ] = {}  # by the name of each model and LoRA, in lower case
        self._pictures: list[IndexedPicture] = []
        self._boards: list[str] = []
        self._words: dict[IndexedPicture, Words] = {}
        self._unread: list[IndexedPicture] = []
        self._cache = SqliteStore(cache_folder() / "gallery.sqlite", reserve=False)
        self._cached: dict[str, list[str]] | None = None
        self._uncached: dict[str, Words] = {}

    def relist(self) -> bool:
        """Whether anything has changed."""
        pictures: list[IndexedPicture] = []
        boards: list[str] = []
        self._walk("", pictures, boards)
        pictures.sort(key=itemgetter(1), reverse=True)
        stars_changed = self.stars.read()
        is_alike = len(pictures) == len(self._pictures) and boards == self._boards
        if is_alike and set(pictures) == set(self._pictures):
            if stars_changed:
                self.stars.follow(pictures)
            return stars_changed
        self._pictures, self._boards = pictures, boards
        self.stars.follow(pictures)
        self._words = {each: self._words[each] for each in pictures if each in self._words}
        self._unread = [each for each in reversed(pictures) if each not in self._words]
        self.latest = {}
        for picture, words in self._words.items():
            self._note_latest(picture, words)
        return True

    def add(self, path: Path) -> bool:
        """A picture that was just saved, without listing all the others."""
        if path.parent != self.folder or "" not in self._boards:
            return self.relist()
        with suppress(OSError):
            status = path.stat()
            picture = IndexedPicture(path.name, status.st_mtime_ns, status.st_size)
            if picture not in self._pictures:
                self._pictures = [picture, *self._pictures]
                self._unread.append(picture)
        return True

    def read_some(self) -> int:
        """Read the settings of some more pictures, and look for stars. Returns what is left."""
        if self._cached is None:
            self._cached = self._cache.load()
        until = time.monotonic() + READING_SECONDS
        while self._unread and time.monotonic() < until:
            picture = self._unread.pop()
            key = picture.cache_key
            if known := self._cached.get(key):
                words = Words(*known)
            else:
                words = self._uncached[key] = _read_words(self.folder / picture.name)
            self._words[picture] = words
            self._note_latest(picture, words)
        if len(self._uncached) >= CACHED_AT_A_TIME:
            self.save_cache()
        return len(self._unread) + self.stars.hash_some()

    def save_cache(self, *, prune: bool = False) -> None:
        if self._cached is None:
            return
        gone = self._cached.keys() - {each.cache_key for each in self._pictures} if prune else ()
        if changes := dict.fromkeys(gone) | self._uncached:
            with suppress(InputError):  # then they are read again next time
                self._cache.save(changes)
        self._cached |= {key: list(words) for key, words in self._uncached.items()}
        self._uncached = {}
        for key in gone:
            del self._cached[key]

    def search(self, wanted: Filter) -> SearchResult:
        pictures, stars = self._pictures, self.stars.spots
        if wanted.board is not None:
            pictures = [each for each in pictures if each.board == wanted.board]
        if wanted.starred:
            pictures = [each for each in pictures if each in stars]
        for kind, quoted, word in _TERM.findall(wanted.query.casefold()):
            matches = self._matcher(kind, quoted or word)
            pictures = [each for each in pictures if matches(each)]
        rows = {picture.name: row for row, picture in enumerate(pictures)}
        total, unread = len(self._pictures), len(self._unread)
        return SearchResult(pictures, rows, total, tuple(self._boards), stars, unread)

    def _matcher(self, kind: str, text: str) -> Callable[[IndexedPicture], bool]:
        nothing = Words()

        def matches(picture: IndexedPicture) -> bool:
            words = self._words.get(picture, nothing)
            if kind == "date":
                return picture.day.isoformat().startswith(text)
            if kind == "seed":
                return words.seed == text
            if kind:
                return text in getattr(words, kind)
            return text in "\n".join(words) or text in picture.name.casefold().rpartition(".")[0]

        return matches

    def _walk(self, board: str, pictures: list[IndexedPicture], boards: list[str]) -> None:
        prefix, inner = f"{board}/" if board else "", []
        try:
            with os.scandir(self.folder / board) as entries:
                for entry in entries:
                    if entry.name[0] == ".":
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        inner.append(prefix + entry.name)
                    elif entry.name.lower().endswith(images.SUFFIXES):
                        with suppress(FileNotFoundError):  # gone since it was listed
                            status = entry.stat()
                            name = prefix + entry.name
                            pictures.append(
                                IndexedPicture(name, status.st_mtime_ns, status.st_size)
                            )
        except FileNotFoundError:
            return
        except OSError:
            if board:  # such as lost+found
                return
            raise
        boards.append(board)
        if prefix.count("/") < MAX_DEPTH:
            for each in sorted(inner, key=str.casefold):
                self._walk(each, pictures, boards)

    def _note_latest(self, picture: IndexedPicture, words: Words) -> None:
        for name in filter(None, [words.model, *words.lora.split("\n")]):
            if self.latest.setdefault(name, picture).modified < picture.modified:
                self.latest[name] = picture


def _read_words(path: Path) -> Words:
    settings = settings_of(path)
    if settings is None:
        return Words()
    model = settings.model.name if settings.model else ""
    loras = "\n".join(lora.name for lora in settings.loras)
    seed = "" if settings.seed is None else str(settings.seed)
    return Words(settings.prompt.casefold(), model.casefold(), loras.casefold(), seed)

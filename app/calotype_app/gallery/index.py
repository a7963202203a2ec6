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

from calotype import InputError, images, provenance
from calotype.images.openraster import identity_of
from calotype.system.files import cache_folder
from calotype_app.canvas import openraster
from calotype_app.core.moves import MAX_BOARD_DEPTH
from calotype_app.core.pictures import settings_of
from calotype_app.core.store import SqliteStore
from calotype_app.gallery import lineage
from calotype_app.gallery.stars import Spot, Stars

READING_SECONDS = 0.1  # at a time, so that a search never waits for long
CACHED_AT_A_TIME = 2000
MAX_ALIKE = 32  # pictures of its parent's very size that are hashed to find a picture's parent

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
    def stack_key(self) -> str:
        """As `cache_key`, but a document keeps it while it is worked on."""
        is_document = openraster.is_document(self.name)
        return self.name.rpartition("/")[2] if is_document else self.cache_key

    @property
    def day(self) -> date:
        return date.fromtimestamp(max(self.modified, 0) // 10**9)


class Words(NamedTuple):
    """The first four are searched. They are in lower case, with a line for each LoRA."""

    prompt: str = ""
    model: str = ""
    lora: str = ""
    seed: str = ""
    deed: str = ""  # what was done, such as "Upscaled"
    parent: str = ""  # the content of the picture that it was done to, or a document's id
    content: str = ""  # its own, once another picture has looked for its parent here
    document: str = ""  # its own id, if it is one

    @property
    def searched(self) -> tuple[str, ...]:
        return self[:4]


@dataclass(frozen=True)
class Filter:
    query: str = ""
    board: str | None = None  # None is all of them, and "" the output folder itself
    starred: bool = False
    stacks: bool = True  # except in a search, and among the starred
    opened: frozenset[str] = frozenset()  # the stack keys of the open stacks' originals


@dataclass(frozen=True, eq=False)
class SearchResult:
    pictures: Sequence[IndexedPicture] = ()  # newest first, without those in closed stacks
    rows: Mapping[str, int] = field(default_factory=dict)  # by name, in the same order
    total: int = 0
    boards: tuple[str, ...] = ()  # "" is the output folder itself
    stars: frozenset[Spot] = frozenset()
    unread: int = 0  # pictures whose settings a search cannot see yet
    words: Mapping[IndexedPicture, Words] = field(default_factory=dict)
    by_name: Mapping[str, IndexedPicture] = field(default_factory=dict)  # also those not found
    stacks: Mapping[IndexedPicture, list[IndexedPicture]] = field(default_factory=dict)
    covers: Mapping[IndexedPicture, IndexedPicture] = field(default_factory=dict)  # the reverse
    matches: int = 0  # with those in closed stacks


class PictureIndex:
    """For one thread, apart from `latest`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stars = folder, Stars(folder)
        #: By the name of each model and LoRA, in lower case.
        self.latest: dict[str, IndexedPicture] = {}
        self._pictures: list[IndexedPicture] = []
        self._boards: list[str] = []
        self._words: dict[IndexedPicture, Words] = {}
        self._unread: list[IndexedPicture] = []
        self._by_name: dict[str, IndexedPicture] = {}
        self._by_size: dict[int, list[IndexedPicture]] = {}
        self._parents: dict[IndexedPicture, IndexedPicture] = {}
        self._by_recipe: dict[tuple[str, ...], IndexedPicture] = {}  # those that were not varied
        self._documents: dict[str, IndexedPicture] = {}  # by id, the newest of its copies
        self._varied: list[IndexedPicture] = []
        self._orphans: list[IndexedPicture] = []  # whose parent is yet to be looked for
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
        self._by_name, self._by_size = {}, {}
        for picture in pictures:
            self._note_listed(picture)
        self._parents = {
            child: parent
            for child, parent in self._parents.items()
            if child in self._words and parent in self._words
        }
        self.latest, self._by_recipe, self._varied, self._orphans = {}, {}, [], []
        self._documents = {}
        for picture, words in self._words.items():
            self._note(picture, words)
        if len(self._unread) == 1:  # a document that was saved again stays in its stack
            self.read_some()
        return True

    def add(self, path: Path) -> bool:
        """A picture that was just saved, without listing all the others."""
        inside = path.is_relative_to(self.folder)
        name = path.relative_to(self.folder).as_posix() if inside else ""
        if not inside or name.rpartition("/")[0] not in self._boards:
            return self.relist()
        with suppress(OSError):
            status = path.stat()
            picture = IndexedPicture(name, status.st_mtime_ns, status.st_size)
            if name in self._by_name:
                return self._by_name[name] == picture or self.relist()
            self._pictures = [picture, *self._pictures]
            self._note_listed(picture)
            self._unread.append(picture)
            if len(self._unread) == 1:  # so that it goes straight into its stack
                self.read_some()
        return True

    def read_some(self) -> int:
        """Read the settings of some more pictures, and look for stars. Returns what is left."""
        if self._cached is None:
            self._cached = self._cache.load()
        until = time.monotonic() + READING_SECONDS
        while self._unread and time.monotonic() < until:
            picture = self._unread.pop()
            key = picture.cache_key
            if len(known := self._cached.get(key, ())) == len(Words._fields):
                words = Words(*known)
            else:
                words = self._uncached[key] = _read_words(self.folder / picture.name)
            self._words[picture] = words
            self._note(picture, words)
        while self._orphans and not self._unread and time.monotonic() < until:
            self._find_parent(self._orphans.pop())
        if len(self._uncached) >= CACHED_AT_A_TIME:
            self.save_cache()
        return len(self._unread) + len(self._orphans) + self.stars.hash_some()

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
        count, is_flat = len(pictures), wanted.starred or wanted.query.strip() or not wanted.stacks
        stacks = {} if is_flat else lineage.stacks_of(pictures, self._all_parents())
        if stacks:
            opened = {root for root in stacks if root.stack_key in wanted.opened}
            pictures = lineage.stacked(pictures, stacks, opened)
        return SearchResult(
            pictures,
            {picture.name: row for row, picture in enumerate(pictures)},
            len(self._pictures),
            tuple(self._boards),
            stars,
            len(self._unread),
            self._words,
            self._by_name,
            stacks,
            {each: root for root, members in stacks.items() for each in members},
            count,
        )

    def _all_parents(self) -> dict[IndexedPicture, IndexedPicture]:
        """A variation names no picture, but shares its prompt, model, LoRAs and seed."""
        alike = ((each, self._by_recipe.get(self._words[each].searched)) for each in self._varied)
        return self._parents | {each: original for each, original in alike if original}

    def _find_parent(self, child: IndexedPicture) -> None:
        if document := self._documents.get(self._words[child].parent):
            self._parents[child] = document
        wanted = provenance.Content.parse(self._words[child].parent)
        for picture in self._by_size.get(wanted.size, [])[:MAX_ALIKE] if wanted else ():
            words = self._words[picture]
            if not words.content and (own := provenance.content_of(self.folder / picture.name)):
                words = words._replace(content=str(own))
                self._words[picture] = self._uncached[picture.cache_key] = words
            if words.content == str(wanted):
                self._parents[child] = picture
                return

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
            return (
                text in "\n".join(words.searched)
                or text in picture.name.casefold().rpartition(".")[0]
            )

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
        if prefix.count("/") < MAX_BOARD_DEPTH:
            for each in sorted(inner, key=str.casefold):
                self._walk(each, pictures, boards)

    def _note_listed(self, picture: IndexedPicture) -> None:
        self._by_name[picture.name] = picture
        self._by_size.setdefault(picture.size, []).append(picture)

    def _note(self, picture: IndexedPicture, words: Words) -> None:
        if words.parent and picture not in self._parents:
            self._orphans.append(picture)
        if words.deed == lineage.VARIED:
            self._varied.append(picture)
        elif words.seed and words.deed != lineage.UPSCALED:  # which repeats its original's settings
            self._by_recipe.setdefault(words.searched, picture)
        if words.document:
            _keep_newest(self._documents, words.document, picture)
        if words.deed not in lineage.RETOUCHES:  # a user's photograph does not stand for a model
            for name in filter(None, [words.model, *words.lora.split("\n")]):
                _keep_newest(self.latest, name, picture)


def _keep_newest(known: dict[str, IndexedPicture], key: str, picture: IndexedPicture) -> None:
    if known.setdefault(key, picture).modified < picture.modified:
        known[key] = picture


def _read_words(path: Path) -> Words:
    settings = settings_of(path)
    is_document = openraster.is_document(path)  # whose settings are its original's
    words = Words()
    if is_document:
        words = Words(parent=openraster.fact_of(path, "original"), document=identity_of(path))
    elif settings:
        words = Words(deed=lineage.deed_of(settings), parent=lineage.parent_of(settings))
    if settings is None:
        return words
    model = settings.model.name if settings.model else ""
    loras = "\n".join(lora.name for lora in settings.loras)
    seed = "" if settings.seed is None else str(settings.seed)
    return Words(settings.prompt.casefold(), model.casefold(), loras.casefold(), seed, *words[4:])

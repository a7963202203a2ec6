"""A picture's identity, which is its content, and the search for it wherever it has gone."""

import hashlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from calotype import images
from calotype.provenance import known_files
from calotype.system.files import Stamp, output_folder, stamp_of

MAX_SEARCHED = 300_000  # files and folders, in one search
MAX_HASHED = 512 << 20  # bytes of files that have only their size in common with the wanted one
MAX_DEPTH = 10
_KEPT_PLACES = 8
_SETTLED_SECONDS = 2  # FAT's clock, the coarsest, cannot tell closer writes apart
_OUTPUT_FOLDERS = "outputs"
_CONTENT = re.compile(r"([0-9a-f]{64}):([0-9]{1,15})")


class Content(NamedTuple):
    sha256: str
    size: int

    def __str__(self) -> str:
        return f"{self.sha256}:{self.size}"

    @classmethod
    def parse(cls, text: object) -> "Content | None":
        match = _CONTENT.fullmatch(text) if isinstance(text, str) else None
        return cls(match[1], int(match[2])) if match else None

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls(hashlib.sha256(data).hexdigest(), len(data))


class _Place(NamedTuple):
    """Where a picture was seen. A move keeps the time, and a `touch` the inode."""

    path: str
    modified: int = -1
    inode: int = -1


def content_of(path: Path) -> Content | None:
    """None for what cannot be read, or is no plain file."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        is_settled = time.time() - max(status.st_ctime, status.st_mtime) > _SETTLED_SECONDS
        hashed = _hashed if is_settled else _hashed.__wrapped__
        return hashed(path, Stamp.of(status), status.st_ctime_ns)
    except (OSError, ValueError):
        return None


def identify(path: Path) -> Content | None:
    """Its content, by which `locate` will find it."""
    content, version = content_of(path), stamp_of(path)
    if content and version:
        here, places = (
            _Place(str(path.absolute()), version.modified, version.inode),
            _places(content),
        )
        if places[:1] != [here]:
            others = [place for place in places if place.path != here.path]
            known_files.note(content.sha256, places=[here, *others][:_KEPT_PLACES])
    return content


def locate(content: Content, near: Path | None = None) -> Path | None:
    """A file with that content: where it was, around there, around `near` or an output folder."""
    places = _places(content)
    for path in (Path(place.path) for place in places):
        if holds(path, content):
            return path
    names = {Path(place.path).name for place in places}
    times, inodes = {place.modified for place in places}, {place.inode for place in places}
    allowance = MAX_HASHED
    for entry, version, is_near in _pictures_around(places, near):
        if version.size != content.size:
            continue
        # Further off, only what a move or a touch may have left of it is worth a look.
        if not (version.modified in times or (version.inode and version.inode in inodes)):
            if (places and not is_near) or (allowance < 0 and entry.name not in names):
                continue
            allowance -= content.size
        if holds(path := Path(entry.path), content):
            identify(path)
            return path
    return None


def locate_by_key(key: str, near: Path | None = None) -> Path | None:
    """For records that hold no content. Their key covers a path, a size and a time.

    Once found, such a picture is known by its content like any other.
    """
    if content := Content.parse(known_files.noted(key).get("content")):
        return locate(content, near)
    if (old := known_files.path_of(key)) is None:
        return None
    around = _pictures_around([_Place(str(old.absolute()))], near)
    moved = (Path(each.path) for each, at, _ in around if known_files.key_of(old, at) == key)
    found = known_files.recall(key) or next(moved, None)
    if found and (content := identify(found)):
        known_files.note(key, file=str(old), content=str(content))
    return found


def holds(path: Path, content: Content) -> bool:
    version = stamp_of(path)
    return version is not None and version.size == content.size and content_of(path) == content


def last_seen(content: Content) -> Path | None:
    return next((Path(place.path) for place in _places(content)), None)


def note_output_folder(folder: Path) -> None:
    """Every later search looks there too."""
    name, known = str(folder.absolute()), _output_folders()
    if known[:1] != [name]:
        known_files.note(_OUTPUT_FOLDERS, paths=list(dict.fromkeys([name, *known]))[:_KEPT_PLACES])


@lru_cache(1024)
def _hashed(path: Path, version: Stamp, _changed: int) -> Content:
    with path.open("rb") as file:
        return Content(hashlib.file_digest(file, "sha256").hexdigest(), version.size)


def _places(content: Content) -> list[_Place]:
    with suppress(TypeError, ValueError):
        rows = known_files.noted(content.sha256).get("places", ())
        return [_Place(str(path), int(modified), int(inode)) for path, modified, inode in rows]
    return []


def _output_folders() -> list[str]:
    paths = known_files.noted(_OUTPUT_FOLDERS).get("paths")
    return list(map(str, paths)) if isinstance(paths, list) else []


def _pictures_around(
    places: list[_Place], near: Path | None
) -> Iterator[tuple[os.DirEntry[str], Stamp, bool]]:
    """Those under the likely folders, which count as near, and then under the folders above."""
    own = [Path(place.path).parent for place in places] + ([near.absolute()] if near else [])
    likely = [*own, *map(Path, _output_folders()), output_folder()]
    above = (_above(folder) for folder in own)
    suffixes = (*images.SUFFIXES, *filter(None, (Path(p.path).suffix.lower() for p in places)))
    walk = _Walk(suffixes)
    for is_near, folders in ((True, likely), (False, filter(None, above))):
        yield from ((entry, version, is_near) for entry, version in walk.pictures(folders))


def _above(folder: Path) -> Path | None:
    """Where its neighbours are or, if it has gone, where it may stand under another name."""
    parent = next(filter(os.path.isdir, folder.parents), None)
    if parent is None or parent == parent.parent or parent in Path.home().parents:
        return None
    return None if parent == Path.home() and os.path.isdir(folder) else parent  # noqa: PTH112


class _Walk:
    """Breadth first, through no folder twice, and no further than the limits."""

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self._suffixes, self._left = suffixes, MAX_SEARCHED
        self._seen: set[str] = set()

    def pictures(self, roots: Iterable[Path]) -> Iterator[tuple[os.DirEntry[str], Stamp]]:
        waiting = deque((os.path.realpath(root), str(root), 0) for root in roots)
        while waiting and self._left > 0:
            real, folder, depth = waiting.popleft()
            if real in self._seen or depth > MAX_DEPTH:
                continue
            self._seen.add(real)
            for entry in self._entries(folder):
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append((f"{real}{os.sep}{entry.name}", entry.path, depth + 1))
                    elif entry.name.lower().endswith(self._suffixes):
                        yield entry, Stamp.of(entry.stat())

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                self._left -= 1
                if self._left < 0:
                    return
                if not entry.name.startswith((".", "$")):  # such as the trash
                    yield entry

"""Finds what may be models in a tree of folders."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from calotype.formats.shards import SUFFIXES, first_shard
from calotype.library import layouts
from calotype.system.files import Stamp, stamp_of

MAX_DEPTH = 16
MODEL_SUFFIXES = (*SUFFIXES, ".onnx")
_PROGRAM_FOLDERS = {"__pycache__", "node_modules", "site-packages", "$recycle.bin"}


class Walk:
    """One pass through some folders, and those that ComfyUI's lists in them name."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = list(roots)
        self.problems: dict[Path, str] = {}
        self._stamps: dict[Path, Stamp | None] = {}
        self._seen: set[str] = set()

    def candidates(self) -> Iterator[Path | None]:
        """Model files and diffusers folders, each once however many links lead to it.

        None comes between folders, so that the caller can stop in a tree without models.
        """
        waiting = deque((root, 0) for root in self.roots)
        while waiting:
            folder, depth = waiting.popleft()
            yield None
            if depth > MAX_DEPTH or not self._is_new(folder):
                continue
            self._stamps[folder] = stamp_of(folder)
            subfolders, files = listing(folder)
            if "model_index.json" in files and {"unet", "transformer"} & set(subfolders):
                yield folder
                subfolders = []
            for name in files:
                if name.lower().endswith(MODEL_SUFFIXES):
                    path = first_shard(folder / name)
                    if self._is_new(path):
                        yield path
            subfolders = layouts.model_subfolders(subfolders, files)
            waiting += ((folder / name, depth + 1) for name in subfolders)
            if depth == 0 or layouts.is_installation(subfolders, files):
                waiting += ((listed, 1) for listed in self._listed_in(folder))

    def is_current(self) -> bool:
        """Whether no file has come, gone or been renamed since."""
        return all(stamp_of(path) == known for path, known in self._stamps.items())

    def _listed_in(self, folder: Path) -> Iterator[Path]:
        installation = folder.parent if folder.name == "models" else folder
        for path_list in (installation / name for name in layouts.PATH_LISTS):
            self._stamps[path_list] = stamp_of(path_list)
            if self._stamps[path_list]:
                folders, problem = layouts.listed_folders(path_list)
                self.problems |= {path_list: problem} if problem else {}
                self.roots += (each for _, each in folders)
                yield from (each for _, each in folders)

    def _is_new(self, path: Path) -> bool:
        count = len(self._seen)
        self._seen.add(os.path.realpath(path))
        return len(self._seen) > count


def files_of(diffusers_folder: Path) -> list[Path]:
    subfolders, _ = listing(diffusers_folder)
    folders = [diffusers_folder, *(diffusers_folder / name for name in subfolders)]
    files = (folder / name for folder in folders for name in listing(folder)[1])
    suffixes = (*SUFFIXES, ".json")
    return [file for file in files if file.suffix.lower() in suffixes and file.is_file()]


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of its files. An unreadable folder counts as empty."""
    _, subfolders, files = next(os.walk(folder), ("", [], []))
    subfolders = [name for name in subfolders if name.lower() not in _PROGRAM_FOLDERS]
    return _visible(subfolders), _visible(files)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))

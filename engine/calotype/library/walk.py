"""Finds what may be models in a tree of folders, or in those that lie near a model."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from calotype.formats.shards import SUFFIXES, first_shard
from calotype.library.folders import (
    PATH_LISTS,
    USUAL_FOLDERS,
    Wanted,
    is_installation,
    listed_folders,
    model_subfolders,
)
from calotype.system.files import Stamp, stamp_of

MAX_DEPTH = 16
MODEL_SUFFIXES = (*SUFFIXES, ".onnx")
_PROGRAM_FOLDERS = {"__pycache__", "node_modules", "site-packages", "$recycle.bin"}
_LEVELS_UP = 4  # models/checkpoints/some/folder/model.safetensors still finds the installation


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
            subfolders = model_subfolders(subfolders, files)
            waiting += ((folder / name, depth + 1) for name in subfolders)
            if depth == 0 or is_installation(subfolders, files):
                waiting += ((listed, 1) for listed in self._listed_in(folder))

    def is_current(self) -> bool:
        """Whether no file has come, gone or been renamed since."""
        return all(stamp_of(path) == known for path, known in self._stamps.items())

    def _listed_in(self, folder: Path) -> Iterator[Path]:
        installation = folder.parent if folder.name == "models" else folder
        for path_list in (installation / name for name in PATH_LISTS):
            self._stamps[path_list] = stamp_of(path_list)
            if self._stamps[path_list]:
                folders, problem = listed_folders(path_list)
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


def files_near(model: Path, wanted: Wanted) -> list[Path]:
    """Those in the usual folders for their kind. No header is read."""
    return list(filter(None, Walk(_usual_folders(model, wanted)).candidates()))


def files_next_to(model: Path) -> list[Path]:
    folder = model.absolute().parent
    names = (name for name in listing(folder)[1] if name.lower().endswith(SUFFIXES))
    return [folder / name for name in names if name != model.name]


def _usual_folders(model: Path, wanted: Wanted) -> Iterator[Path]:
    usual = USUAL_FOLDERS[wanted]
    for parent in model.absolute().parents[:_LEVELS_UP]:
        subfolders, files = listing(parent)
        yield from (parent / name for name in subfolders if name.lower() in usual)
        for name in sorted(set(PATH_LISTS) & set(files)):
            listed, _ = listed_folders(parent / name)
            yield from (folder for kind, folder in listed if kind in usual)

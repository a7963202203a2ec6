"""Finds what may be models in a tree of folders."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from calotype.formats.shards import SUFFIXES, first_shard

MAX_DEPTH = 16
_PICKLES = (".ckpt", ".pt")  # found so that the user can learn why they are not offered
_PROGRAM_FOLDERS = {"__pycache__", "node_modules", "site-packages", "$recycle.bin"}
# In an installation of ComfyUI, Forge or A1111, the rest is code and countless pictures.
_LAUNCHERS = {"main.py", "webui.py", "launch.py"}
_MODEL_FOLDERS = {"models", "embeddings"}


def candidates(roots: Iterable[Path]) -> Iterator[Path | None]:
    """Model files and diffusers folders, each once however many links lead to it.

    None comes between folders, so that the caller can stop in a tree without models.
    """
    seen: set[str] = set()

    def is_new(path: Path) -> bool:
        count = len(seen)
        seen.add(os.path.realpath(path))
        return len(seen) > count

    waiting = deque((root, 0) for root in roots)
    while waiting:
        folder, depth = waiting.popleft()
        yield None
        if depth > MAX_DEPTH or not is_new(folder):
            continue
        subfolders, files = _listing(folder)
        if "model_index.json" in files and {"unet", "transformer"} & set(subfolders):
            yield folder
            subfolders = []
        elif _LAUNCHERS & set(files) and "models" in subfolders:
            subfolders = [name for name in subfolders if name in _MODEL_FOLDERS]
        for name in files:
            if name.lower().endswith(SUFFIXES + _PICKLES):
                path = first_shard(folder / name)
                if is_new(path):
                    yield path
        waiting += ((folder / name, depth + 1) for name in subfolders)


def files_of(diffusers_folder: Path) -> list[Path]:
    subfolders, _ = _listing(diffusers_folder)
    folders = [diffusers_folder, *(diffusers_folder / name for name in subfolders)]
    files = (folder / name for folder in folders for name in _listing(folder)[1])
    suffixes = (*SUFFIXES, ".json")
    return [file for file in files if file.suffix.lower() in suffixes and file.is_file()]


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of its files. An unreadable folder counts as empty."""
    _, subfolders, files = next(os.walk(folder), ("", [], []))
    subfolders = [name for name in subfolders if name.lower() not in _PROGRAM_FOLDERS]
    return _visible(subfolders), _visible(files)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))

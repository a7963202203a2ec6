"""The files that a model brings along from another program's folders, in the library or not."""

from collections.abc import Iterator
from pathlib import Path

from calotype.formats.shards import SUFFIXES
from calotype.library import layouts
from calotype.library.layouts import USUAL_FOLDERS, Wanted
from calotype.library.walking import Walk, listing

_LEVELS_UP = 4  # models/checkpoints/some/folder/model.safetensors still finds the installation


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
        for name in sorted(set(layouts.PATH_LISTS) & set(files)):
            listed, _ = layouts.listed_folders(parent / name)
            yield from (folder for kind, folder in listed if kind in usual)

"""The stored choice of model folders."""

import os
import threading
from itertools import chain, count, filterfalse
from pathlib import Path

from calotype.errors import InputError, Remedy
from calotype.system.files import (
    config_folder,
    expanded,
    models_folder,
    read_versioned,
    write_versioned,
)

_VERSION = 1
_changing = threading.Lock()


def folders() -> tuple[Path, ...]:
    """The folders that the user added."""
    return (_stored() or ((), None))[0]


def download_folder() -> Path:
    """Part of the library whether or not it is among `folders()`."""
    return (_stored() or ((), None))[1] or models_folder()


def add_folder(folder: Path) -> None:
    folder = _existing(folder)
    with _changing:
        if _real(folder) not in map(_real, folders()):
            _store((*folders(), folder), download_folder())


def remove_folder(folder: Path) -> None:
    """Forgets the folder. Its files stay."""
    with _changing:
        kept = tuple(each for each in folders() if _real(each) != _real(folder))
        if kept == folders():
            raise InputError(f"{folder} is not a model folder.", Remedy.CHOOSE_MODEL)
        _store(kept, download_folder())


def set_download_folder(folder: Path) -> None:
    """Earlier downloads stay in the library."""
    folder = _existing(folder)
    with _changing:
        earlier = [old for old in [download_folder()] if old.is_dir() and old != folder]
        _store(tuple(dict.fromkeys([*folders(), *earlier])), folder)


def settings_problem() -> tuple[Path, str] | None:
    if _stored() is None and _file().exists():
        return _file(), (
            f"{_file()} is damaged or from a newer Calotype. Add your model folders again."
        )
    return None


def _file() -> Path:
    return config_folder() / "library.json"


def _real(folder: Path) -> str:
    return os.path.realpath(expanded(folder))


def _existing(folder: Path) -> Path:
    folder = expanded(folder).absolute()
    if not os.path.isdir(folder):  # noqa: PTH112 (False, too, where it may not be looked at)
        raise InputError(f"{folder} is not a folder. Choose the folder that holds your models.")
    return folder.resolve() if ".." in folder.parts else folder


def _stored() -> tuple[tuple[Path, ...], Path | None] | None:
    match read_versioned(_file(), _VERSION):
        case {"folders": list(names), "downloads": str() | None as downloads} if all(
            isinstance(name, str) for name in names
        ):
            return tuple(map(Path, names)), Path(downloads) if downloads else None
    return None


def _store(chosen: tuple[Path, ...], downloads: Path) -> None:
    elsewhere = None if downloads == models_folder() else str(downloads)
    try:
        if settings_problem():
            endings = chain([".unreadable"], (f".{number}.unreadable" for number in count(2)))
            _file().rename(next(filterfalse(os.path.lexists, map(_file().with_suffix, endings))))
        write_versioned(_file(), _VERSION, folders=list(map(str, chosen)), downloads=elsewhere)
    except OSError as error:
        raise InputError(
            f"{_file()} cannot be written ({error.strerror}). Free some space, or check the "
            "folder's permissions."
        ) from None

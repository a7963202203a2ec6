"""Moving pictures to a board or the trash, and back. No file is ever replaced."""

import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from PySide6.QtCore import QFile

from calotype import InputError

T = TypeVar("T")
R = TypeVar("R")

Move = tuple[Path, Path]  # from and to

#: Windows keeps these for devices, whatever their suffix.
_DEVICE_NAME = re.compile(r"(?i)(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?")
MAX_BOARD_DEPTH = 8
MAX_BOARD_CHARACTERS = 60
HELD_SECONDS = 3  # that a reader is waited for
_SHARING_VIOLATION = 32


@dataclass
class Outcome(Generic[R]):
    done: list[R] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)


def for_each(items: Iterable[T], work: Callable[[T], R | None]) -> Outcome[R]:
    """One file that fails does not hold up the others."""
    outcome = Outcome[R]()
    for item in items:
        try:
            if (result := work(item)) is not None:
                outcome.done.append(result)
        except (InputError, OSError) as error:
            outcome.errors.append(error)
    return outcome


def board_named(typed: str) -> str:
    """A slash puts one board inside another."""
    names = [each.strip() for each in typed.split("/")]
    if len(names) > MAX_BOARD_DEPTH:
        raise InputError(f"Boards lie at most {MAX_BOARD_DEPTH} deep.")
    for name in names:
        _check_folder_name(name)
    return "/".join(names)


def _check_folder_name(name: str) -> None:
    """Only what every system takes, since the pictures may move there."""
    has_signs = any(sign in '\\:*?"<>|' or sign < " " for sign in name)
    if has_signs or name.startswith(".") or name.endswith(".") or not name:
        raise InputError(
            "A board is a folder, so its name cannot be empty, begin or end with a dot, "
            'or hold any of \\ : * ? " < > |'
        )
    if len(name) > MAX_BOARD_CHARACTERS or _DEVICE_NAME.fullmatch(name):
        raise InputError(f"A folder cannot be called {name:.80}. Choose a short, plain name.")


def free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    names = itertools.chain([path], numbered)
    return next(each for each in names if not os.path.lexists(each))


def once_free(path: Path, work: Callable[[], R]) -> R:
    """Windows neither moves nor deletes a file that is being read, as for its thumbnail."""
    deadline = time.monotonic() + HELD_SECONDS
    for _ in range(2 if sys.platform == "win32" else 0):  # a reader may come in between
        while _is_held(path) and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(InputError, PermissionError):
            return work()
    return work()


def _is_held(path: Path) -> bool:
    try:
        path.rename(path)
    except OSError as error:
        return getattr(error, "winerror", None) == _SHARING_VIOLATION
    return False


def move(source: Path, target: Path) -> Move | None:
    """Where the name is taken the picture gets another."""
    if source == target:
        return None
    source.stat()  # no board is made for a picture that has gone
    target.parent.mkdir(parents=True, exist_ok=True)
    target = free_name(target)
    once_free(source, lambda: _move_whole(source, target))
    return source, target


def _move_whole(source: Path, target: Path) -> None:
    try:
        shutil.move(source, target)
    except OSError:
        if source.exists():  # it may have been copied, but not removed
            target.unlink(missing_ok=True)
        raise


def trash(path: Path) -> Move:
    return once_free(path, lambda: _trash(path))


def _trash(path: Path) -> Move:
    file = QFile(str(path))
    if not file.moveToTrash():
        raise InputError(
            f"{path.name} could not be moved to the trash, so it stays where it is. "
            "Delete it in your file manager."
        )
    return path, Path(file.fileName())


def take_from_trash(trashed: Path, home: Path) -> Move | None:
    if not trashed.is_file():
        raise InputError(f"{home.name} is no longer in the trash.")
    moved = move(trashed, home)
    # The trash's own record of where the file came from.
    with suppress(OSError):
        if sys.platform == "win32":
            trashed.with_name(trashed.name.replace("$R", "$I", 1)).unlink()
        elif sys.platform != "darwin":
            (trashed.parent.parent / "info" / f"{trashed.name}.trashinfo").unlink()
    return moved

"""Writing a file so that it is whole or absent, and telling whether one has changed."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

# Windows refuses to replace a file while a reader or a virus scanner holds it.
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6) if os.name == "nt" else ()


class Stamp(NamedTuple):
    """Equal for as long as a file is the one that was read."""

    size: int
    modified: int
    inode: int
    device: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino, status.st_dev)

    @property
    def lasting(self) -> tuple[int, int]:
        """For records on disk: a drive gets other numbers each time that it is plugged in."""
        return self.size, self.modified


def stamp(path: Path) -> Stamp | None:
    """None for a file that cannot be reached; whoever opens it says why."""
    try:
        return Stamp.of(path.stat())
    except OSError:
        return None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `path`, unless the block raises. A link stays a link."""
    real_path = Path(os.path.realpath(path))
    with _hidden_name(real_path.parent) as staged:
        with _synced(staged) as file:
            yield file
        move_over(staged, real_path)


def write(path: Path, *data: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.writelines(data)


def write_new(folder: Path, names: Iterable[str], *data: bytes | memoryview) -> Path:
    """Under the first of the names that is free, even while other programs write there too."""
    with _hidden_name(folder) as staged:
        with _synced(staged) as file:
            file.writelines(data)
        return next(folder / name for name in names if _claim(staged, folder / name))


def move_over(finished: Path, path: Path) -> None:
    for seconds in _RETRY_SECONDS:
        try:
            finished.replace(path)
            return
        except PermissionError:
            time.sleep(seconds)
    finished.replace(path)


@contextmanager
def _hidden_name(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    staged = folder / f".calotype-{uuid.uuid4().hex}.part"
    try:
        yield staged
    finally:
        with suppress(OSError):
            staged.unlink()


@contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _claim(staged: Path, path: Path) -> bool:
    try:
        try:
            path.hardlink_to(staged)
        except OSError:  # FAT and many network drives have no hard links
            path.touch(exist_ok=False)
            move_over(staged, path)
    except FileExistsError:
        return False
    return True

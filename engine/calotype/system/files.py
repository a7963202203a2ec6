"""Where Calotype's own data lives, and files that are written whole or not at all.

None of the folders need exist yet. With CALOTYPE_HOME set, they are all inside that one.
"""

import json
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from platformdirs import PlatformDirs

from calotype.errors import InputError

_USUAL = PlatformDirs("calotype", appauthor=False)

# Windows refuses to replace a file while a reader or a virus scanner holds it.
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6) if os.name == "nt" else ()


def asset(*parts: str) -> Path:
    """A file or folder that ships with Calotype."""
    return Path(str(files("calotype_assets"))).joinpath(*parts)


def expanded(path: str | Path) -> Path:
    """With `~` replaced. Unlike `Path.expanduser`, it leaves a name such as "~draft" alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def config_folder() -> Path:
    return _folder("config", lambda: _USUAL.user_config_path)


def data_folder() -> Path:
    return _folder("data", lambda: _USUAL.user_data_path)


def cache_folder() -> Path:
    """Only for what can be made again."""
    return _folder("cache", lambda: _USUAL.user_cache_path)


def models_folder() -> Path:
    """Where downloads go unless the user chooses another folder."""
    return _folder("models", lambda: _USUAL.user_data_path / "models")


def unsaved_folder() -> Path:
    """For pictures that could not be put where they belong. The window moves them on."""
    return data_folder() / "unsaved"


def output_folder() -> Path:
    """Where pictures go unless the user chooses another folder."""
    return _folder("pictures", lambda: _USUAL.user_pictures_path / "Calotype")


def _folder(name: str, usual: Callable[[], Path]) -> Path:
    home = os.environ.get("CALOTYPE_HOME")
    return expanded(home).absolute() / name if home else usual()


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


def stamp_of(path: Path) -> Stamp | None:
    """None for a file that cannot be reached; whoever opens it says why."""
    try:
        return Stamp.of(path.stat())
    except OSError:
        return None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `path`, unless the block raises. A link stays a link, and
    a private file private."""
    real_path = Path(os.path.realpath(path))
    with _hidden_name(real_path.parent) as staged:
        with _synced(staged) as file:
            with suppress(OSError):  # it is new, or its drive keeps no modes
                staged.chmod(stat.S_IMODE(real_path.stat().st_mode) | stat.S_IWUSR)
            yield file
        move_over(staged, real_path)


def write_whole(path: Path, *data: bytes | memoryview) -> None:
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


def read_versioned(path: Path, version: object) -> dict[str, Any] | None:
    """None unless the file is there, intact and of this version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and record.get("version") == version else None


def write_versioned(path: Path, version: object, **fields: object) -> None:
    write_whole(path, json.dumps({"version": version, **fields}, indent=1).encode())


def read_text(path: Path, most_bytes: int) -> str:
    """A file that a user may have edited. Its lines end in a plain line feed."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise InputError(f"{path} is not an ordinary file.")
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None
    if len(data) > most_bytes:
        raise InputError(f"{path} is not read, since it is larger than {most_bytes >> 10:,} KiB.")
    return decoded(data, str(path))


def well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, which no terminal or file takes."""
    return text.encode(errors="replace").decode()


def decoded(data: bytes, source: str) -> str:
    """Unicode in any of its forms. An old code page cannot be told from another, so is refused."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {source} is not UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Where Calotype's own data lives. None of these folders need exist yet.

With CALOTYPE_HOME set, they are all inside that one folder.
"""

import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from platformdirs import PlatformDirs

_USUAL = PlatformDirs("calotype", appauthor=False)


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


def output_folder() -> Path:
    """Where pictures go unless the user chooses another folder."""
    return _folder("pictures", lambda: _USUAL.user_pictures_path / "Calotype")


def _folder(name: str, usual: Callable[[], Path]) -> Path:
    home = os.environ.get("CALOTYPE_HOME")
    return expanded(home).absolute() / name if home else usual()

"""Where Calotype's own data lives."""

from importlib.resources import files
from pathlib import Path


def asset(*parts: str) -> Path:
    """A file or folder that ships with Calotype."""
    return Path(str(files("calotype_assets"))).joinpath(*parts)

"""What a window needs to know about a model to lay out its controls."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from calotype.families.base import Defaults


@dataclass(frozen=True)
class Description:
    name: str
    path: Path
    family: str
    is_demo: bool
    parts: Mapping[str, Path]  # by role
    defaults: Defaults
    size_multiple: int
    size: tuple[int, int]  # of the finished picture
    effective: frozenset[str]  # the fields of Request that this model heeds, at this CFG
    tokens: int
    negative_tokens: int | None  # None where the negative prompt has no effect
    notices: tuple[str, ...]

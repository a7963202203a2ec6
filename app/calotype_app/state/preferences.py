"""What the window remembers of its own look and folders."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

T = TypeVar("T")


def from_plain(kind: type[T], data: Mapping[str, Any]) -> T:
    """A dataclass of plain values. One that is missing or of the wrong type keeps its default."""
    given = dict(data)
    declared = fields(kind)  # type: ignore[arg-type]
    return kind(**{f.name: given[f.name] for f in declared if type(given.get(f.name)) is f.type})


@dataclass(frozen=True)
class Preferences:
    welcomed: bool = False
    theme: str = "system"
    output_folder: str = ""  # empty is the default one
    export_folder: str = ""
    thumbnails: str = "medium"
    info_open: bool = False
    geometry: str = ""  # Qt's own records, in base64
    panes: str = ""
    lists: str = ""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Preferences":
        return from_plain(cls, data)

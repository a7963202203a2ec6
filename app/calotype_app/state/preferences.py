"""What the window remembers apart from the next job's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Preferences:
    welcomed: bool = False
    theme: str = "system"
    output_folder: str = ""  # empty is the default one
    export_folder: str = ""
    geometry: str = ""  # Qt's own records, in base64
    panes: str = ""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Preferences":
        """A field that is missing or of the wrong type keeps its default."""
        given = dict(data)
        usable = (each.name for each in fields(cls) if type(given.get(each.name)) is each.type)
        return cls(**{name: given[name] for name in usable})

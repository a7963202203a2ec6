"""Every file that a request names, also inside its LoRAs and controls."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from calotype.request import AS_REFERENCE, OPTIONS, Control, Lora, Request
from calotype.request.options import File, FileKind, Several
from calotype.request.picture_data import PictureData
from calotype.system.files import expanded

CONTROL_PICTURES = "control_pictures"

_KINDS = {
    name: option.file or File("control", built_in=(AS_REFERENCE,))
    for name, option in OPTIONS.items()
    if option.file or name == "controls"
}
#: What each role holds. A role is an option, or the pictures of the controls.
ROLES: dict[str, FileKind] = {name: kind.holding for name, kind in _KINDS.items()}
ROLES[CONTROL_PICTURES] = "picture"

Given = str | Path | PictureData


class NamedFile(NamedTuple):
    role: str
    file: Given  # a path, a name in the library, or a picture that the request carries

    @property
    def is_picture(self) -> bool:
        return ROLES[self.role] == "picture"


def named_files(request: Request) -> Iterator[NamedFile]:
    """Built-in names such as "lanczos" are no files."""
    for name, kind in _KINDS.items():
        for item in _items(request, name):
            file = item.file if isinstance(item, Lora | Control) else item
            if file not in kind.built_in:
                yield NamedFile(name, file)
            if isinstance(item, Control):
                yield NamedFile(CONTROL_PICTURES, item.picture)


def with_files(request: Request, change: Callable[[NamedFile], Given]) -> Request:
    """The inverse of `named_files`: each is replaced by what `change` gives for it."""

    def changed(name: str, item: Any) -> Any:
        if isinstance(item, Control):
            item = replace(item, picture=change(NamedFile(CONTROL_PICTURES, item.picture)))
        if isinstance(item, Lora | Control):
            return replace(item, file=changed(name, item.file))
        return item if item in _KINDS[name].built_in else change(NamedFile(name, item))

    values: dict[str, Any] = {}
    for name in _KINDS:
        if items := [changed(name, item) for item in _items(request, name)]:
            values[name] = items if isinstance(OPTIONS[name].kind, Several) else items[0]
    return replace(request, **values)


def picture_paths(request: Request) -> list[Path]:
    """The picture files that it reads."""
    files = (each.file for each in named_files(request) if each.is_picture)
    return [expanded(file) for file in files if not isinstance(file, PictureData)]


def _items(request: Request, name: str) -> tuple[Any, ...]:
    value = getattr(request, name)
    return value if isinstance(value, tuple) else () if value is None else (value,)

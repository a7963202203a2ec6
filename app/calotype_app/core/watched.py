"""A value with a Qt signal."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

from PySide6.QtCore import QObject, Signal

T = TypeVar("T")


class Watched(QObject, Generic[T]):
    """Holds an immutable value. Only the window's thread may set it."""

    changed = Signal()  # with no argument, which a slot that sets the value would leave outdated

    def __init__(self, value: T) -> None:
        super().__init__()
        self.value = value

    def set(self, value: T) -> None:
        if value != self.value:
            self.value = value
            self.changed.emit()

    def update(self: "Watched[Any]", **fields: object) -> None:
        """Replace some fields of a dataclass value."""
        self.set(replace(self.value, **fields))

    def toggle(self: "Watched[Any]", field: str = "") -> None:
        """Invert the value, or that field of it."""
        if field:
            self.update(**{field: not getattr(self.value, field)})
        else:
            self.set(not self.value)

    def watch(self, slot: Callable[[T], object]) -> None:
        """Call `slot` with the value, now and after every change."""
        watch_all(lambda: slot(self.value), self)


def watch_all(slot: Callable[[], object], *sources: Watched[Any]) -> None:
    """Call `slot` now and whenever one of `sources` changes."""
    for source in sources:
        source.changed.connect(slot)
    slot()

"""Values that tell the widgets when they change."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Observable(Generic[T]):
    """Holds an immutable value. Only the window's thread may set it."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._watchers: list[Callable[[T], object]] = []

    @property
    def value(self) -> T:
        return self._value

    def set(self, value: T) -> None:
        if value != self._value:
            self._value = value
            for watcher in self._watchers:
                watcher(self._value)

    def update(self: "Observable[Any]", **fields: object) -> None:
        """Replace some fields of a dataclass value."""
        self.set(replace(self._value, **fields))

    def on_change(self, watcher: Callable[[T], object]) -> None:
        self._watchers.append(watcher)

    def watch(self, watcher: Callable[[T], object]) -> None:
        """Call `watcher` now and after every change."""
        self.on_change(watcher)
        watcher(self._value)


def watch_all(watcher: Callable[[], object], *sources: Observable[Any]) -> None:
    """Call `watcher` now and whenever one of `sources` changes."""
    for source in sources:
        source.on_change(lambda _: watcher())
    watcher()

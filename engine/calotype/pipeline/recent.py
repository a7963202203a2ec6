"""A small cache for values that are costly to make."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the most recently used few."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable) -> Value | None:
        return self.put(key, self._values[key]) if key in self._values else None

    def put(self, key: Hashable, value: Value) -> Value:
        self._values.pop(key, None)
        self._values[key] = value
        if len(self._values) > self._capacity:
            del self._values[next(iter(self._values))]
        return value

    def clear(self) -> None:
        self._values.clear()

"""Reads the values of a diffusers configuration, which anyone may have edited."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from calotype.errors import InputError
from calotype.models.family import Unsupported

Number = TypeVar("Number", int, float)


def positive(path: Path, config: Mapping[str, Any], key: str, default: Number) -> Number:
    value = number(path, config, key, default)
    if value <= 0:
        raise _wrong(path, key, value, "above zero")
    return value


def number(path: Path, config: Mapping[str, Any], key: str, default: Number) -> Number:
    value = config.get(key)
    if value is None:
        return default
    whole = isinstance(default, int)
    if not isinstance(value, int if whole else (int, float)) or not -math.inf < value < 2**31:
        raise _wrong(path, key, value, "a whole number" if whole else "a number")
    return type(default)(value)


def require_values(
    path: Path, config: Mapping[str, Any], network: str, allowed: Mapping[str, tuple[Any, ...]]
) -> None:
    """Refuse settings that would change the arithmetic without changing any tensor's name."""
    for key, values in allowed.items():
        value = config.get(key)
        for item in value if isinstance(value, list) else [value]:
            if item is not None and item not in values:
                raise Unsupported(path, f"{network} with {key} set to {str(item)[:60]}")


def _wrong(path: Path, key: str, value: object, expected: str) -> InputError:
    return InputError(
        f"The configuration of {path} gives {key} as {str(value)[:60]}, but it must be "
        f"{expected}. Correct it, or download the model again."
    )

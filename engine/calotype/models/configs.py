"""Checked values from a network's configuration. `path` is its file, for the messages."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from calotype.errors import InputError
from calotype.models.sections import ConfigFile, Unsupported

Number = TypeVar("Number", int, float)


def within(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """A nested configuration, which is empty where there is none."""
    inner = config.get(key)
    return inner if isinstance(inner, Mapping) else {}


def positive(path: Path, config: Mapping[str, Any], key: str, default: Number) -> Number:
    value = number(path, config, key, default)
    if value <= 0:
        raise wrong(path, config, key, "above zero")
    return value


def between(
    path: Path, config: Mapping[str, Any], key: str, default: float, least: float, most: float
) -> float:
    value = number(path, config, key, default)
    if not least <= value <= most:
        raise wrong(path, config, key, f"from {least:g} to {most:g}")
    return value


def number(path: Path, config: Mapping[str, Any], key: str, default: Number) -> Number:
    value = config.get(key)
    if value is None:
        return default
    whole = isinstance(default, int)
    if not isinstance(value, int if whole else (int, float)) or not -math.inf < value < 2**31:
        raise wrong(path, config, key, "a whole number" if whole else "a number")
    return type(default)(value)


def numbers(
    path: Path, config: Mapping[str, Any], key: str, default: tuple[Number, ...]
) -> tuple[Number, ...]:
    """A list as long as the default."""
    values = config.get(key)
    if values is None:
        return default
    if not isinstance(values, list) or len(values) != len(default):
        raise wrong(path, config, key, f"a list of {len(default)} numbers")
    file = _file_of(path, config)
    return tuple(number(file, {key: value}, key, default[0]) for value in values)


def require_values(
    path: Path, config: Mapping[str, Any], network: str, allowed: Mapping[str, tuple[Any, ...]]
) -> None:
    """Refuse settings that would change the arithmetic without changing any tensor's name."""
    for key, values in allowed.items():
        value = config.get(key)
        for item in value if isinstance(value, list) else [value]:
            if item is not None and item not in values:
                raise Unsupported(
                    path,
                    f"{network} with {key} set to {str(item)[:60]}",
                    f"If that is a mistake, correct it in {_file_of(path, config)}.",
                )


def wrong(path: Path, config: Mapping[str, Any], key: str, expected: str) -> InputError:
    file = _file_of(path, config)
    where = file if file.suffix == ".json" else f"The configuration of {file}"
    return InputError(
        f"{where} gives {key} as {str(config.get(key))[:60]}, but it must be {expected}. "
        "Correct it, or download the model again.",
        file=file,
    )


def _file_of(path: Path, config: Mapping[str, Any]) -> Path:
    return config.path if isinstance(config, ConfigFile) else path

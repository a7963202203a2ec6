"""How large a header may be. Model files come from strangers; real ones stay far below these."""

import json
import math
from typing import Any

import numpy as np

from calotype.system.arrays import Shape

JSON_BYTES = 16 << 20  # a safetensors header, a shard index or a configuration
JSON_ITEMS = 600_000  # brackets and commas, and half as many strings
NESTING = 32  # of JSON, and of a torch file's tables
GGUF_HEADER_BYTES = 32 << 20
GGUF_STRINGS = 1_500_000  # in all arrays together: vocabularies and merges
PICKLE_BYTES = 16 << 20
PICKLE_OPCODES = 300_000  # a tensor takes about 30
PICKLE_MARKS = 1024
PICKLE_ENTRIES = 100_000  # in all its tables and lists, as often as each is mentioned
ZIP_DIRECTORY_BYTES = 4 << 20
EXPANSION = 16  # a torch file's tensors against its size, with compression and shared storages
METADATA_ENTRIES = 16_384
TENSORS = 32_768
NAME_LENGTH = 1024
DIMENSIONS = 8
DIMENSION = 1 << 31
SHARDS = 256


class Unusable(Exception):
    """Why a file is refused, worded to follow the file's name."""


def damaged(cause: str) -> Unusable:
    return Unusable(f"is damaged: {cause}. Download it again.")


def quoted(text: object) -> str:
    """Text from a file, made safe and short enough for a message."""
    return repr(text[:120])[:160] if isinstance(text, str) else f"<{type(text).__name__}>"


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Unusable(
            f"has {count:,} {what}; the limit is {limit:,}, far above any real model. "
            "Get the file again from a source that you trust."
        )


def checked_shape(name: str, shape: object) -> Shape:
    within(len(name), NAME_LENGTH, "characters in a tensor's name")
    if not isinstance(shape, list | tuple):
        raise damaged(f"tensor {quoted(name)} has no shape")
    within(len(shape), DIMENSIONS, "dimensions in one tensor")
    if not all(type(size) is int and 0 <= size <= DIMENSION for size in shape):
        raise damaged(f"tensor {quoted(name)} has an impossible shape")
    # An empty tensor takes no room in the file, so nothing else bounds its other dimensions.
    if 0 in shape and math.prod(size for size in shape if size) > DIMENSION:
        raise damaged(f"tensor {quoted(name)} has an impossible shape")
    return tuple(shape)


_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def json_object(text: bytes, what: str) -> dict[str, Any]:
    """Parse JSON, having measured it first: parsed, it can take fifty times the room."""
    within(len(text), JSON_BYTES, f"bytes in {what}")
    _measure(text, what)
    try:
        parsed = json.loads(text.decode("utf-8-sig"))
    except ValueError:
        raise damaged(f"{what} is not valid JSON") from None
    if not isinstance(parsed, dict):
        raise damaged(f"{what} is not a JSON object")
    return parsed


def _measure(text: bytes, what: str) -> None:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    within(unescaped.count(b'"') // 2, JSON_ITEMS // 2, f"strings in {what}")
    structure = b"".join(unescaped.split(b'"')[::2]).translate(None, _NOT_STRUCTURE)
    within(len(structure), JSON_ITEMS, f"items in {what}")
    depths = np.cumsum(_DEPTH_CHANGE[np.frombuffer(structure, np.uint8)])
    within(int(depths.max(initial=0)), NESTING, f"levels of nesting in {what}")

"""Writes safetensors and GGUF files a few megabytes at a time."""

import json
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from calotype.formats import gguf
from calotype.formats.safetensors import DTYPES
from calotype.formats.tensors import StoredTensor, computed
from calotype.system.files import replacing

Tensors = Mapping[str, StoredTensor | NDArray[Any]]
Advance = Callable[[int], object]  # told each number of bytes written
_CHUNK_VALUES = 1 << 20
_TYPE_NAMES = {
    e.number if isinstance(e.number, str) else np.dtype(e.number).name: name
    for name, e in DTYPES.items()
    if name != "BOOL"
}
_GGUF_TYPES = {name: number for number, name in gguf.TYPE_NAMES.items()}
_GGUF_SCALARS = {layout: number for number, layout in gguf.SCALARS.items()}


def stored(values: StoredTensor | NDArray[Any]) -> StoredTensor:
    """An array as a tensor of the same type."""
    if isinstance(values, StoredTensor):
        return values
    array = np.asarray(values)
    name = "BOOL" if array.dtype == np.bool_ else _TYPE_NAMES[array.dtype.name]
    encoding = DTYPES[name]
    return computed(object(), array.shape, lambda: array, encoding)


def write_safetensors(
    path: Path,
    tensors: Tensors,
    metadata: Mapping[str, str] | None = None,
    advance: Advance | None = None,
) -> Path:
    """Bytes are copied as they are; a tensor's scale is not written for it."""
    contents = {name: stored(values) for name, values in tensors.items()}
    header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    offset = 0
    for name, tensor in contents.items():
        header[name] = {
            "dtype": DTYPES[tensor.encoding.name].name,
            "shape": tensor.shape,
            "data_offsets": (offset, offset + tensor.nbytes),
        }
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in contents.values():
            _copy(tensor, file, advance)
    return path


def write_gguf(
    path: Path,
    tensors: Tensors,
    metadata: Mapping[str, Any] | None = None,
    advance: Advance | None = None,
) -> Path:
    """A Python int is written as UINT32, or INT32 in a list; numpy scalars keep their type."""
    contents = {name: stored(values) for name, values in tensors.items()}
    entries = metadata or {}
    header = bytearray(struct.pack("<4sIQQ", gguf.MAGIC, 3, len(contents), len(entries)))
    for key, value in entries.items():
        header += _string(key) + _value(value)
    offset = 0
    for name, tensor in contents.items():
        rank, kind = len(tensor.shape), _GGUF_TYPES[tensor.encoding.name]
        header += _string(name)
        header += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], kind, offset)
        offset += tensor.nbytes + -tensor.nbytes % gguf.ALIGNMENT
    with replacing(path) as file:
        file.write(header + bytes(-len(header) % gguf.ALIGNMENT))
        for tensor in contents.values():
            _copy(tensor, file, advance)
            file.write(bytes(-tensor.nbytes % gguf.ALIGNMENT))
    return path


def _string(text: str) -> bytes:
    encoded = text.encode(errors="replace")
    return struct.pack("<Q", len(encoded)) + encoded


def _value(value: Any) -> bytes:
    if not isinstance(value, list | tuple):
        kind, packed = _scalar(value, integer="I")
        return struct.pack("<I", kind) + packed
    items = [_scalar(item, integer="i") for item in value]
    kind = items[0][0] if items else _GGUF_SCALARS["i"]
    return struct.pack("<IIQ", gguf.ARRAY, kind, len(items)) + b"".join(i[1] for i in items)


def _scalar(value: Any, integer: str) -> tuple[int, bytes]:
    if isinstance(value, str):
        return gguf.STRING, _string(value)
    if isinstance(value, np.generic):
        layout = next(layout for layout in _GGUF_SCALARS if np.dtype(layout) == value.dtype)
    else:
        layout = {bool: "?", int: integer, float: "f"}[type(value)]
    return _GGUF_SCALARS[layout], struct.pack("<" + layout, value)


def _copy(tensor: StoredTensor, file: BinaryIO, advance: Advance | None) -> None:
    step, end = tensor.encoding.nbytes(_CHUNK_VALUES), tensor.offset + tensor.nbytes
    for start in range(tensor.offset, end, step):
        size = min(step, end - start)
        file.write(tensor.source.read(start, size).data)
        tensor.source.release(start, size)
        if advance:
            advance(size)

"""The header of a GGUF file, in the dialects of ComfyUI-GGUF, stable-diffusion.cpp and llama.cpp.

The gguf package's reader takes seconds over a vocabulary and has no limits, hence this one.
"""

import math
import struct
from typing import Any, BinaryIO

from calotype.formats import limits
from calotype.formats.disk import DiskFile
from calotype.formats.encodings import ENCODINGS, Encoding
from calotype.formats.header import BOOKKEEPING, Header, check_extents, cut_off_header, unsupported
from calotype.formats.limits import Unusable, damaged, quoted, within
from calotype.formats.tensors import StoredTensor

MAGIC = b"GGUF"
ALIGNMENT = 32
ORIGINAL_SHAPE = "comfy.gguf.orig_shape."
STRING, ARRAY = 8, 9
SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
TYPE_NAMES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1",
    10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS",
    17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS",
    24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16", 34: "TQ1_0",
    35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0",
}  # fmt: skip
#: Longer arrays, and arrays of text, are vocabularies. Calotype ships its own, so it skips them.
LONGEST_KEPT_ARRAY = 16
_READ_AHEAD = 1 << 16


class _Cursor:
    def __init__(self, file: BinaryIO, room: int) -> None:
        self._file = file
        self.data = bytearray()
        self._room = room
        self.position = 0
        self._strings = 0

    def skip(self, size: int) -> int:
        start = self.position
        self.position += size
        self._load(self.position)
        return start

    def _load(self, end: int) -> None:
        within(end, self._room, "or more bytes in its header")
        if end > len(self.data):
            self.data += self._file.read(min(end + _READ_AHEAD, self._room) - len(self.data))
        if end > len(self.data):
            raise cut_off_header(end - len(self.data))

    def numbers(self, layout: str) -> tuple[Any, ...]:
        layout = "<" + layout
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def string(self) -> str:
        start = self.skip(*self.numbers("Q"))
        return self.data[start : self.position].decode(errors="replace")

    def value(self) -> Any:
        """A typed metadata value, or None for an array that is left out."""
        (kind,) = self.numbers("I")
        if kind == STRING:
            return self.string()
        if kind != ARRAY:
            return self.numbers(_scalar(kind))[0]
        kind, count = self.numbers("IQ")
        if kind == STRING:
            self._skip_strings(count)
        elif count > LONGEST_KEPT_ARRAY:
            self.skip(count * struct.calcsize(_scalar(kind)))
        else:
            return list(self.numbers(_scalar(kind) * count))
        return None

    def _skip_strings(self, count: int) -> None:
        self._strings += count
        within(self._strings, limits.GGUF_STRINGS, "vocabulary entries")
        length_at, data, position = struct.Struct("<Q").unpack_from, self.data, self.position
        for _ in range(count):
            if position + 8 > len(data):
                self._load(position + 8)
            position += 8 + length_at(data, position)[0]
        self.skip(position - self.position)


def _scalar(kind: int) -> str:
    if kind == ARRAY:
        raise damaged("its metadata nests arrays")
    if kind not in SCALARS:
        raise damaged(f"its metadata has a value of unknown type {kind}")
    return SCALARS[kind]


def read_header(file: BinaryIO, source: DiskFile, spent: int) -> Header:
    """`spent` is the size of earlier shards' headers, which count towards the limit."""
    cursor = _Cursor(file, limits.GGUF_HEADER_BYTES - spent)
    _, version, tensor_count, entry_count = cursor.numbers("4sIQQ")
    if version not in (2, 3):
        raise Unusable(
            f"is GGUF version {version}; Calotype reads the little-endian versions 2 and 3. "
            "Get a current copy of the model."
        )
    within(tensor_count, limits.TENSORS, "tensors")
    within(entry_count, limits.METADATA_ENTRIES, "metadata entries")
    entries = [(cursor.string(), cursor.value()) for _ in range(entry_count)]
    rows = [_tensor_row(cursor) for _ in range(tensor_count)]

    metadata = {key: value for key, value in entries if value is not None}
    alignment = metadata.get("general.alignment", ALIGNMENT)
    if type(alignment) is not int or alignment <= 0:
        raise damaged("its alignment is not a positive number")
    data_start = cursor.position + -cursor.position % alignment
    tensors = {}
    for name, shape, encoding, offset in rows:
        if name in tensors:
            raise damaged(f"it holds tensor {quoted(name)} twice")
        if math.prod(shape) % encoding.block_size:
            raise damaged(f"tensor {quoted(name)} is not whole {encoding.name} blocks")
        original = limits.checked_shape(name, metadata.pop(ORIGINAL_SHAPE + name, shape))
        if math.prod(original) != math.prod(shape):
            raise damaged(f"the two shapes of tensor {quoted(name)} disagree")
        tensors[name] = StoredTensor(source, data_start + offset, original, encoding)
    check_extents(source, tensors)
    return Header(tensors, metadata, cursor.position)


def _tensor_row(cursor: _Cursor) -> tuple[str, tuple[int, ...], Encoding, int]:
    name = cursor.string()
    (rank,) = cursor.numbers("I")
    within(rank, limits.DIMENSIONS, "dimensions in one tensor")
    *innermost_first, kind, offset = cursor.numbers(f"{rank}QIQ")
    type_name = TYPE_NAMES.get(kind, f"number {kind}")
    encoding = ENCODINGS.get(type_name) or BOOKKEEPING.get(type_name)
    if encoding is None:
        raise unsupported(f"the GGUF type {type_name}")
    return name, limits.checked_shape(name, innermost_first[::-1]), encoding, offset

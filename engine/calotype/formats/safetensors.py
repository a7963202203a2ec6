"""The header of a safetensors file: a length, then JSON."""

from typing import Any, BinaryIO

from calotype.formats import header, limits
from calotype.formats.disk import DiskFile
from calotype.formats.encodings import ENCODINGS
from calotype.formats.header import BOOKKEEPING, Header, check_extents, cut_off_header, unsupported
from calotype.formats.limits import damaged, quoted, within
from calotype.formats.tensors import StoredTensor

DTYPES = {name: e for name, e in (ENCODINGS | BOOKKEEPING).items() if e.number is not None}


def matches(start: bytes) -> bool:
    # No text file has the four zero bytes that end a plausible length.
    return start[4:8] == bytes(4) and start[8:].lstrip()[:1] == b"{"


def read_header(file: BinaryIO, source: DiskFile, spent: int) -> Header:
    """`spent` is the size of earlier shards' headers, which count towards the limit."""
    length = int.from_bytes(file.read(8), "little")
    within(spent + length, limits.JSON_BYTES, "bytes in its header")
    if 8 + length > source.size:
        raise cut_off_header(8 + length - source.size)
    entries = limits.json_object(file.read(length), "its header")
    metadata = entries.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict):
        raise damaged("its metadata is not a table")
    within(len(metadata), limits.METADATA_ENTRIES, "metadata entries")
    within(len(entries), limits.TENSORS, "tensors")
    tensors = {name: _tensor(name, entry, source, 8 + length) for name, entry in entries.items()}
    check_extents(source, tensors)
    metadata = {key: value for key, value in metadata.items() if isinstance(value, str)}
    declared = header.from_metadata(metadata) | header.from_markers(file, tensors)
    return Header(tensors, metadata, length, declared)


def _tensor(name: str, entry: Any, source: DiskFile, data_start: int) -> StoredTensor:
    match entry:
        case {"dtype": str(dtype), "shape": shape, "data_offsets": [int(start), int(stop)]}:
            if dtype not in DTYPES:
                raise unsupported(f"the number format {quoted(dtype)}")
            shape = limits.checked_shape(name, shape)
            tensor = StoredTensor(source, data_start + start, shape, DTYPES[dtype])
            if 0 <= start < 1 << 63 and stop - start == tensor.nbytes:
                return tensor
            raise damaged(f"the size of tensor {quoted(name)} does not fit its shape")
    raise damaged(f"tensor {quoted(name)} is not described")

"""The two containers that `torch.save` writes: a zip archive, and the older run of pickles."""

import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from typing import BinaryIO, cast

import numpy as np

from calotype.errors import InputError
from calotype.formats import limits
from calotype.formats.disk import DiskFile
from calotype.formats.header import Header
from calotype.formats.limits import Unusable, damaged, quoted, within
from calotype.formats.pickles import PickleReader
from calotype.formats.safetensors import DTYPES
from calotype.formats.state_dicts import TensorView, contents, storage_of
from calotype.formats.tensors import Span, StoredTensor, computed
from calotype.system.arrays import Bytes

_ZIP = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, lengths of the name and the extra field
_PICKLE_NAME = re.compile(r"([^/]*/)?data\.pkl")
_BIG_ENDIAN = "was saved on a big-endian computer. Get the .safetensors version."


def matches(start: bytes) -> bool:
    return start.startswith(_ZIP) or (start[:1] == b"\x80" and _LEGACY_MAGIC in start[:24])


def read_header(file: BinaryIO, source: DiskFile, spent: int) -> Header:
    """`spent` is the size of earlier shards' headers, which count towards the limit."""
    read = _read_zip if file.read(len(_ZIP)) == _ZIP else _read_legacy
    file.seek(0)
    views, storages, notes, size = read(file, source, limits.PICKLE_BYTES - spent)
    within(len(notes), limits.METADATA_ENTRIES, "metadata entries")
    tensors = {name: _tensor(name, view, storages) for name, view in views.items()}
    # Tensors may share a storage, so their sizes say nothing of the file's.
    total = sum(tensor.nbytes for tensor in tensors.values())
    within(total, _most_bytes(source), "bytes of tensors, in a much smaller file")
    return Header(tensors, notes, size)


#: The views by name, the storages by key, the notes, and the size of the pickles.
_Parsed = tuple[dict[str, TensorView], dict[str, Span], dict[str, str], int]


class _Metered:
    """A file from which only so much may be read."""

    def __init__(self, file: BinaryIO, room: int, what: str) -> None:
        self._file, self._room, self._what = file, room, f"or more bytes in {what}"
        self.spent = 0
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        return self._counted(self._file.read(self._allowed(size)))

    def readline(self) -> bytes:
        return self._counted(self._file.readline(self._allowed(-1)))

    def _allowed(self, size: int) -> int:
        one_too_many = self._room - self.spent + 1
        return one_too_many if size < 0 else min(size, one_too_many)

    def _counted(self, data: bytes) -> bytes:
        self.spent += len(data)
        within(self.spent, self._room, self._what)
        return data


def _read_legacy(file: BinaryIO, source: DiskFile, room: int) -> _Parsed:
    metered = _Metered(file, room, "its pickle")
    pickles = PickleReader(cast(BinaryIO, metered))
    _magic, _version, system, root, keys = (pickles.read() for _ in range(5))
    if not isinstance(system, dict) or not isinstance(keys, list):
        raise damaged("its pickles are not those that PyTorch writes")
    if system.get("little_endian") is False:
        raise Unusable(_BIG_ENDIAN)
    described = {}
    for reference in pickles.references:
        match reference.value:
            case ("storage", *_):  # the others hold the source code of a pickled module
                storage = storage_of(reference)
                described[storage.key] = storage
    storages, end = {}, file.tell()
    for key in keys:
        if not isinstance(key, str) or key not in described:
            raise damaged("it lists a storage that it does not describe")
        _, encoding, elements = described[key]
        storages[key] = Span(source, end + 8, encoding.nbytes(elements))  # after its own count
        end += 8 + len(storages[key])
    source.require(end)
    views, notes = contents(root)
    return views, storages, notes, metered.spent


def _read_zip(file: BinaryIO, source: DiskFile, room: int) -> _Parsed:
    members = _members(file)
    roots = [name.removesuffix("data.pkl") for name in members if _PICKLE_NAME.fullmatch(name)]
    if not roots:
        raise Unusable("is a zip archive, not a model. Unpack it, and choose the model inside.")
    root = roots[0]
    if root + "constants.pkl" in members:
        raise Unusable("is a TorchScript program, not weights. Get the .safetensors or .pth file.")
    unpacked = sum(member.file_size for member in members.values())
    within(unpacked, _most_bytes(source), "bytes once unpacked, from a much smaller file")

    def member(name: str) -> Span:
        return _member(file, source, members[root + name])

    if root + "byteorder" in members and member("byteorder")[:3].read().tobytes() == b"big":
        raise Unusable(_BIG_ENDIAN)
    pickle = member("data.pkl")
    within(len(pickle), room, "bytes in its pickle")
    views, notes = contents(PickleReader(io.BytesIO(pickle.read().data)).read())
    keys = {view.storage.key for view in views.values()}
    storages = {key: member(f"data/{key}") for key in keys if f"{root}data/{key}" in members}
    return views, storages, notes, len(pickle)


def _members(file: BinaryIO) -> dict[str, zipfile.ZipInfo]:
    metered = _Metered(file, limits.ZIP_DIRECTORY_BYTES, "its list of members")
    try:
        with zipfile.ZipFile(cast(BinaryIO, metered)) as archive:
            return {member.filename: member for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError):
        raise Unusable(
            "is a pickled PyTorch file or a zip archive whose end is cut off or damaged. "
            "Finish the download, or download it again."
        ) from None


def _member(file: BinaryIO, source: DiskFile, member: zipfile.ZipInfo) -> Span:
    misplaced = damaged(f"its member {quoted(member.filename)} is not where it should be")
    if not 0 <= member.header_offset <= source.size - _LOCAL_HEADER.size:
        raise misplaced
    file.seek(member.header_offset)
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
    signature, *lengths = _LOCAL_HEADER.unpack(header)
    packed = Span(source, file.tell() + sum(lengths), member.compress_size)
    if signature != _ZIP or packed.offset + packed.size > source.size:
        raise misplaced
    if member.flag_bits & 1 or member.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise Unusable("is encrypted, or compressed in an unusual way. Get another copy.")
    if member.compress_type == zipfile.ZIP_STORED:
        return packed
    inflate = partial(_inflated, packed, member, source)
    identity = source.identity, packed.offset
    return computed(identity, (member.file_size,), inflate, DTYPES["U8"]).span()


def _inflated(packed: Span, member: zipfile.ZipInfo, source: DiskFile) -> Bytes:
    try:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        data = inflater.decompress(packed.read().data, member.file_size + 1)
        if len(data) == member.file_size and zlib.crc32(data) == member.CRC:
            return np.frombuffer(data, np.uint8)
    except zlib.error:
        pass
    cause = damaged(f"its member {quoted(member.filename)} cannot be unpacked")
    raise InputError(f"{source.path} {cause}", file=source.path)


def _tensor(name: str, view: TensorView, storages: Mapping[str, Span]) -> StoredTensor:
    _, encoding, offset, shape, strides = view
    if (storage := storages.get(view.storage.key)) is None:
        raise damaged(f"the numbers of tensor {quoted(name)} are missing")
    width, count = encoding.block_bytes, math.prod(shape)
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
    if count and (offset + reach) * width > len(storage):
        raise damaged(f"tensor {quoted(name)} lies outside its storage")
    span = storage[offset * width : (offset + reach) * width]
    in_order = (
        size == 1 or strides[n] == math.prod(shape[n + 1 :]) for n, size in enumerate(shape)
    )
    if not count or all(in_order):
        return StoredTensor(span.source, span.offset, shape, encoding)

    def gathered() -> Bytes:
        steps = [stride * width for stride in strides]
        return np.lib.stride_tricks.as_strided(span.read(), (*shape, width), (*steps, 1))

    return computed((span.source.identity, span.offset, shape, strides), shape, gathered, encoding)


def _most_bytes(source: DiskFile) -> int:
    return source.size * limits.EXPANSION + (1 << 20)

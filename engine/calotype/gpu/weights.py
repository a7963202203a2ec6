"""Weights on their way to the device: resident shards, and tensors that stream on every run.

Both hold the bytes of the file as they are, read straight into the memory that they cross in.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import psutil

from calotype.compiler.executor import Ledger, Stop, check
from calotype.compiler.layout import TRANSFER_PIECE
from calotype.compiler.placement import padded
from calotype.compiler.shards import Shard, shard_of
from calotype.formats.tensors import Span, StoredTensor
from calotype.gpu.buffers import BufferRange, Buffers, HostBuffer
from calotype.gpu.copies import copy
from calotype.gpu.device import Device
from calotype.gpu.stream import Stream
from calotype.system.arrays import Bytes

#: Streamed weights are pinned in RAM only while this share of it stays free.
_SPARE_RAM = 0.25
_SMALL = 1 << 20


class WeightStore:
    def __init__(self, device: Device, ledger: Ledger) -> None:
        self._device, self._ledger = device, ledger
        # Equal shards may order their tensors differently, so each keeps the order it was given.
        self.shards: dict[Shard, tuple[Buffers, dict[Hashable, BufferRange]]] = {}
        self._streamed: set[Shard] = set()
        self._pinned: dict[Shard, tuple[Buffers, HostBuffer, Shard]] = {}

    def regions(self, shards: Collection[Shard]) -> dict[Hashable, BufferRange]:
        return {key: region for shard in shards for key, region in self.shards[shard][1].items()}

    def load(self, shard: Shard, stream: Stream) -> None:
        if shard in self.shards:
            return
        owner = Buffers(self._device, self._ledger)
        try:
            buffer = self._filled(shard, owner, stream)
        except BaseException:
            owner.free()
            raise
        regions = {
            stored.identity: BufferRange(buffer, offset, padded(stored.nbytes))
            for offset, stored in shard.tensors
        }
        self.shards[shard] = owner, regions

    def _filled(self, shard: Shard, owner: Buffers, stream: Stream) -> Any:
        pieces = _pieces_of(shard, stream.stop)
        if self._device.maps_storage and self._device.can_pin(shard.nbytes):
            shared = owner.in_shared_memory("weights", shard.nbytes)
            for offset, data in pieces:
                copy(data, shared.memory[offset:])
            return shared.buffer
        if self._device.maps_storage:
            buffer = owner.create("weights", shard.nbytes, "STORAGE|MAP_WRITE", mapped=True)
            for offset, data in pieces:
                buffer.write_mapped(data.read(), offset)
            buffer.unmap()
            return buffer
        buffer = owner.create("weights", shard.nbytes, "STORAGE|COPY_DST")
        parts = ((offset, _contents(stored)) for offset, stored in shard.tensors)
        stream.upload_all(parts, buffer)
        stream.submit()  # so that no Stop can leave the shard half filled
        for _, stored in shard.tensors:
            stored.source.release(stored.offset, stored.nbytes)
        return buffer

    def send(self, stored: StoredTensor, target: BufferRange, stream: Stream) -> None:
        stream.upload(stored.span(), target.buffer, target.offset)

    def stream(self, stored: StoredTensor, target: BufferRange, stream: Stream) -> None:
        if pinned := self.pinned(shard_of([stored]), stream):
            stream.from_host(pinned.part(0, stored.nbytes), target)
        else:
            self.send(stored, target, stream)

    def pinned(self, chunk: Shard, stream: Stream) -> HostBuffer | None:
        """Weights that come a second time are pinned, which makes the copy many times faster."""
        if chunk in self._streamed and chunk not in self._pinned and self._can_pin(chunk.nbytes):
            stream.await_uploads()  # a refusal would take their target away
            owner = Buffers(self._device, self._ledger)
            pinned = owner.in_ram(chunk.nbytes)
            try:
                for offset, data in _pieces_of(chunk, stream.stop):
                    copy(data, pinned.memory[offset:])
            except BaseException:
                owner.free()
                raise
            self._pinned[chunk] = owner, pinned, chunk
        self._streamed.add(chunk)
        if chunk not in self._pinned:
            return None
        _, pinned, packed_as = self._pinned[chunk]
        return pinned if packed_as is chunk or _order(packed_as) == _order(chunk) else None

    def _can_pin(self, nbytes: int) -> bool:
        # With shared memory, a pinned copy would take the very memory that streaming saves.
        if self._device.maps_storage or not self._device.can_pin(nbytes):
            return False
        ram = psutil.virtual_memory()
        return ram.available - nbytes > ram.total * _SPARE_RAM

    def evict(self, shards: Collection[Shard]) -> None:
        for shard in shards:
            self.shards.pop(shard)[0].free()

    def unpin(self) -> None:
        self._streamed.clear()
        while self._pinned:
            self._pinned.popitem()[1][0].free()


def _contents(stored: StoredTensor) -> Bytes | Span:
    """Small computed tensors, like a LoRA's thousand factors, are made here and not kept.

    Threads would only queue for the interpreter's lock, and new memory for each is slow to touch.
    """
    if stored.file is not None or stored.nbytes > _SMALL:
        return stored.span()
    data = stored.raw()
    stored.source.release(stored.offset, stored.nbytes)
    return data


def _order(shard: Shard) -> list[tuple[int, Hashable]]:
    return [(offset, stored.identity) for offset, stored in shard.tensors]


def _pieces_of(shard: Shard, stop: Stop) -> Iterator[tuple[int, Span]]:
    for offset, stored in shard.tensors:
        for start in range(0, stored.nbytes, TRANSFER_PIECE):
            check(stop)
            piece = stored.span()[start : start + TRANSFER_PIECE]
            yield offset + start, piece
            stored.source.release(piece.offset, len(piece))

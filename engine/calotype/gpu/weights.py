"""Weights on their way to the device: resident shards, and tensors that stream on every run.

Both hold the bytes of the file as they are, read straight into the memory that they cross in.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import psutil

from calotype.compiler.executor import Stop, check
from calotype.compiler.layout import TRANSFER_PIECE
from calotype.compiler.ledger import Ledger
from calotype.compiler.shards import Shard
from calotype.compiler.sharing import padded
from calotype.formats.tensors import Span, StoredTensor
from calotype.gpu.buffers import Buffers, HostBuffer, Region
from calotype.gpu.copying import copy
from calotype.gpu.device import Device
from calotype.gpu.stream import Stream

#: Streamed weights are pinned in RAM only while this share of it stays free.
_SPARE_RAM = 0.25


class WeightStore:
    def __init__(self, device: Device, ledger: Ledger) -> None:
        self._device, self._ledger = device, ledger
        # Equal shards may order their tensors differently, so each keeps the order it was given.
        self.shards: dict[Shard, tuple[Buffers, dict[Hashable, Region]]] = {}
        self._streamed: set[Hashable] = set()
        self._pinned: dict[Hashable, tuple[Buffers, HostBuffer]] = {}

    def regions(self, shards: Collection[Shard]) -> dict[Hashable, Region]:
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
            stored.identity: Region(buffer, offset, padded(stored.nbytes))
            for offset, stored in shard.tensors
        }
        self.shards[shard] = owner, regions

    def _filled(self, shard: Shard, owner: Buffers, stream: Stream) -> Any:
        pieces = _pieces_of(shard, stream.stop)
        if self._device.maps_storage and self._device.maps_host_memory:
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
        for offset, stored in shard.tensors:
            stream.upload(stored.span(), buffer, offset)
        stream.submit()  # so that no Stop can leave the shard half filled
        for _, stored in shard.tensors:
            stored.source.release(stored.offset, stored.nbytes)
        return buffer

    def stream(self, stored: StoredTensor, target: Region, stream: Stream) -> None:
        """A weight that comes a second time is pinned, which makes the copy many times faster."""
        identity = stored.identity
        if identity in self._streamed and identity not in self._pinned and self._can_pin(stored):
            owner = Buffers(self._device, self._ledger)
            pinned = owner.in_ram(padded(stored.nbytes))
            try:
                for start, data in _pieces(stored):
                    copy(data, pinned.memory[start:])
            except BaseException:
                owner.free()
                raise
            self._pinned[identity] = owner, pinned.part(0, stored.nbytes)
        self._streamed.add(identity)
        if identity in self._pinned:
            stream.from_host(self._pinned[identity][1], target)
        else:
            stream.upload(stored.span(), target.buffer, target.offset)

    def _can_pin(self, stored: StoredTensor) -> bool:
        # With shared memory, a pinned copy would take the very memory that streaming saves.
        if not self._device.maps_host_memory or self._device.maps_storage:
            return False
        ram = psutil.virtual_memory()
        return ram.available - stored.nbytes > ram.total * _SPARE_RAM

    def evict(self, shards: Collection[Shard]) -> None:
        for shard in shards:
            self.shards.pop(shard)[0].free()

    def unpin(self) -> None:
        self._streamed.clear()
        while self._pinned:
            self._pinned.popitem()[1][0].free()


def _pieces_of(shard: Shard, stop: Stop) -> Iterator[tuple[int, Span]]:
    for offset, stored in shard.tensors:
        for start, data in _pieces(stored):
            check(stop)
            yield offset + start, data


def _pieces(stored: StoredTensor) -> Iterator[tuple[int, Span]]:
    for start in range(0, stored.nbytes, TRANSFER_PIECE):
        size = min(TRANSFER_PIECE, stored.nbytes - start)
        yield start, stored.span()[start : start + size]
        stored.source.release(stored.offset + start, size)

"""Buffers on the device, each counted in the ledger, and buffers in RAM that the GPU can reach."""

import mmap
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calotype.compiler.executor import Category, DeviceLost, Ledger
from calotype.compiler.steps import round_up
from calotype.gpu.adapters import dawn_extras
from calotype.gpu.device import Device
from calotype.system.arrays import Bytes


class BufferRange(NamedTuple):
    buffer: Any
    offset: int
    size: int


@dataclass(frozen=True)
class HostBuffer:
    """RAM; with a `buffer`, the GPU copies to and from it without the host's help."""

    memory: Bytes
    buffer: Any = None
    offset: int = 0  # of `memory` within `buffer`

    def part(self, offset: int, nbytes: int) -> "HostBuffer":
        return HostBuffer(self.memory[offset : offset + nbytes], self.buffer, self.offset + offset)


def _pages(device: Device, nbytes: int) -> Any:
    if sys.platform != "linux":
        return dawn_extras().allocate_host_memory(device.handle, nbytes)
    # Huge pages are far quicker to fill and to pin, and Linux gives them only to private maps.
    alignment = dawn_extras().get_host_memory_alignment(device.handle)
    size = round_up(nbytes, alignment)
    pages = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    start = -np.frombuffer(pages, np.uint8).ctypes.data % alignment
    return memoryview(pages)[start : start + size]


def _pinned(device: Device, nbytes: int, usage: str) -> HostBuffer:
    pages = _pages(device, nbytes)
    try:
        buffer = dawn_extras().create_buffer_from_host_memory(device.handle, pages, usage=usage)
    except device.api.GPUError:
        device.lost = True
    device.check_alive()
    if device.lost:
        device.stop_pinning()
        raise DeviceLost(f"{device.adapter.name} refused to pin RAM, so no more is pinned.")
    return HostBuffer(np.frombuffer(pages, np.uint8), buffer)


class Buffers:
    """Buffers that are freed together."""

    def __init__(self, device: Device, ledger: Ledger) -> None:
        self._device, self._ledger = device, ledger
        self._held: list[tuple[Any, Category | None, int]] = []
        self._pinned_bytes = 0

    def create(self, category: Category, nbytes: int, usage: str, *, mapped: bool = False) -> Any:
        if self._device.borrows_ram and category == "working":
            usage += "|MAP_WRITE"  # only a buffer that can be mapped is put in the borrowed heap
        buffer = self._device.handle.create_buffer(
            size=nbytes, usage=usage, mapped_at_creation=mapped
        )
        self._keep(buffer, category, nbytes)
        return buffer

    def in_shared_memory(self, category: Category, nbytes: int) -> HostBuffer:
        """Storage that the host fills in place, for a GPU whose memory is RAM."""
        return self._pin(category, nbytes, "STORAGE")

    def in_ram(self, nbytes: int) -> HostBuffer:
        """Pinned, if it can be."""
        if not self._device.can_pin(nbytes):
            return HostBuffer(np.empty(nbytes, np.uint8))
        return self._pin(None, nbytes, "COPY_SRC|COPY_DST|STORAGE")

    def _pin(self, category: Category | None, nbytes: int, usage: str) -> HostBuffer:
        pinned = _pinned(self._device, nbytes, usage)
        self._device.pinnable -= nbytes
        self._pinned_bytes += nbytes
        self._keep(pinned.buffer, category, nbytes)
        return pinned

    def _keep(self, buffer: Any, category: Category | None, nbytes: int) -> None:
        self._held.append((buffer, category, nbytes))
        if category:
            self._ledger.add(category, nbytes)

    def free(self) -> None:
        """No work that uses them may be submitted afterwards."""
        self._device.pinnable += self._pinned_bytes
        self._pinned_bytes = 0
        while self._held:
            buffer, category, nbytes = self._held.pop()
            if not self._device.lost:
                buffer.destroy()
            if category:
                self._ledger.remove(category, nbytes)

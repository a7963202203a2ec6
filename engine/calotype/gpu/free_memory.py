"""How much of a GPU's memory is free. WebGPU cannot say, so Vulkan is asked directly."""

import ctypes
import functools
import sys
from collections.abc import Hashable, Sequence
from ctypes import POINTER, Structure, byref, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import psutil

from calotype.gpu.adapters import GpuAdapter, Heap

#: For a discrete card that neither Vulkan nor Dawn lists. A failed allocation lowers it further.
_ASSUMED = 4 << 30
_HEAPS, _DEVICE_LOCAL = 16, 1


class Memory(NamedTuple):
    total: int
    free: int


def memory_of(adapter: GpuAdapter, held: int) -> Memory:
    """`held` is what this process is known to have allocated there."""
    ram = psutil.virtual_memory()
    own, borrowed = _own_and_borrowed(adapter)
    if own is None:
        own = Heap(_ASSUMED if adapter.kind == "discrete" else ram.total * 2 // 3, local=True)
    if adapter.kind == "discrete" or adapter.backend == "Metal":
        # macOS makes room for Metal's heap, however little RAM it calls available.
        return _together([own], held)
    total, free = _together([own, borrowed] if borrowed else [own], held)
    # An integrated GPU's heaps are limits on its share of RAM. But where Windows lists two, the
    # first is set aside by the firmware and is no part of RAM.
    aside = _together([own], held) if borrowed and sys.platform == "win32" else Memory(0, 0)
    return Memory(min(total, ram.total + aside.total), min(free, ram.available + aside.free))


def pinnable(adapter: GpuAdapter) -> int:
    """How much RAM the driver should let the GPU reach. Windows allows about half."""
    limit = psutil.virtual_memory().total // 2
    _, borrowed = _own_and_borrowed(adapter)
    return min(limit, _together([borrowed], 0).free) if borrowed else limit


def has_small_carve_out(adapter: GpuAdapter) -> bool:
    """Whether it is an integrated GPU that must borrow most of its memory, as AMD's on Windows."""
    own, borrowed = _own_and_borrowed(adapter)
    return adapter.kind != "discrete" and bool(own and borrowed and own.size < borrowed.size)


def _own_and_borrowed(adapter: GpuAdapter) -> tuple[Heap | None, Heap | None]:
    """The largest heap of each kind. A smaller one is only a window onto it."""
    heaps = sorted(_vulkan_heaps(adapter.hardware) or adapter.heaps, key=lambda heap: heap.size)
    largest = {heap.local: heap for heap in heaps}
    return largest.get(True), largest.get(False)


def _together(heaps: Sequence[Heap], held: int) -> Memory:
    total = sum(heap.size for heap in heaps)
    known = [heap.free for heap in heaps if heap.free is not None]
    return Memory(total, sum(known) if known else max(total - held, 0))


class _Application(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("name", c_void_p),
        ("version", c_uint32),
        ("engine", c_void_p),
        ("engine_version", c_uint32),
        ("api_version", c_uint32),
    )


class _InstanceInfo(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("flags", c_uint32),
        ("application", POINTER(_Application)),
        ("layers_and_extensions", c_uint64 * 4),
    )


class _Budget(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("budgets", c_uint64 * _HEAPS),
        ("usages", c_uint64 * _HEAPS),
    )


class _Heap(Structure):
    _fields_ = (("size", c_uint64), ("flags", c_uint32))


class _Properties(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", POINTER(_Budget)),
        ("memory_types", c_uint32 * 65),
        ("heap_count", c_uint32),
        ("heaps", _Heap * _HEAPS),
    )


@functools.cache
def _vulkan() -> tuple[ctypes.CDLL, dict[Hashable, c_void_p]] | None:
    """The library, and its handle for each GPU's `hardware`."""
    try:
        vulkan = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError:
        return None
    application = _Application(type=0, api_version=1 << 22 | 1 << 12)
    instance, count, handles = c_void_p(), c_uint32(32), (c_void_p * 32)()
    info = _InstanceInfo(type=1, application=ctypes.pointer(application))
    if vulkan.vkCreateInstance(byref(info), None, byref(instance)):
        return None
    if vulkan.vkEnumeratePhysicalDevices(instance, byref(count), handles):
        return None
    devices: dict[Hashable, c_void_p] = {}
    models: list[tuple[int, int]] = []
    for handle in map(c_void_p, handles[: count.value]):
        properties = (c_uint32 * 512)()
        vulkan.vkGetPhysicalDeviceProperties(handle, properties)
        model = properties[2], properties[3]
        devices[model, models.count(model)] = handle
        models.append(model)
    return vulkan, devices


def _vulkan_heaps(hardware: Hashable) -> list[Heap]:
    opened = _vulkan()
    if opened is None or hardware not in opened[1]:
        return []
    vulkan, devices = opened
    budget = _Budget(type=1000237000)
    properties = _Properties(type=1000059006, next=ctypes.pointer(budget))
    vulkan.vkGetPhysicalDeviceMemoryProperties2(devices[hardware], byref(properties))
    heaps = properties.heaps[: properties.heap_count]
    # A driver that lacks VK_EXT_memory_budget leaves zeros.
    return [
        Heap(heap.size, bool(heap.flags & _DEVICE_LOCAL), max(most - used, 0) if most else None)
        for heap, most, used in zip(heaps, budget.budgets, budget.usages, strict=False)
    ]

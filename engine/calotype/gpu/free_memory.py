"""How much of a GPU's memory is free. WebGPU cannot say, so Vulkan is asked directly."""

import ctypes
import functools
import sys
from ctypes import POINTER, Structure, byref, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import psutil

from calotype.gpu.adapters import Adapter

#: For a discrete card whose driver will not say. A failed allocation lowers it further.
_ASSUMED = 4 << 30
_HEAPS, _DEVICE_LOCAL = 16, 1


class Memory(NamedTuple):
    total: int
    free: int


def memory_of(adapter: Adapter, held: int) -> Memory:
    """`held` is what this process is known to have allocated there."""
    ram = psutil.virtual_memory()
    reported = _vulkan_memory(adapter.hardware)
    if adapter.kind != "discrete":
        # The heaps of a shared-memory GPU are limits on its share of RAM.
        total, free = reported or Memory(ram.total * 2 // 3, ram.total * 2 // 3 - held)
        return Memory(min(total, ram.total), min(free, ram.available))
    return reported or Memory(_ASSUMED, _ASSUMED - held)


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
def _vulkan() -> tuple[ctypes.CDLL, dict[tuple[int, int, int], c_void_p]] | None:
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
    devices: dict[tuple[int, int, int], c_void_p] = {}
    for handle in map(c_void_p, handles[: count.value]):
        properties = (c_uint32 * 512)()
        vulkan.vkGetPhysicalDeviceProperties(handle, properties)
        model = properties[2], properties[3]
        devices[*model, sum(hardware[:2] == model for hardware in devices)] = handle
    return vulkan, devices


def _vulkan_memory(hardware: tuple[int, int, int]) -> Memory | None:
    opened = _vulkan()
    if opened is None or hardware not in opened[1]:
        return None
    vulkan, devices = opened
    budget = _Budget(type=1000237000)
    properties = _Properties(type=1000059006, next=ctypes.pointer(budget))
    vulkan.vkGetPhysicalDeviceMemoryProperties2(devices[hardware], byref(properties))
    heaps = properties.heaps[: properties.heap_count]
    local = [n for n, heap in enumerate(heaps) if heap.flags & _DEVICE_LOCAL]
    largest = max(local, key=lambda n: heaps[n].size)
    if not budget.budgets[largest]:
        return None  # the driver lacks VK_EXT_memory_budget
    return Memory(heaps[largest].size, max(budget.budgets[largest] - budget.usages[largest], 0))

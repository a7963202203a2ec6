"""Finds the devices, and opens the chosen one on the fastest path that works."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import psutil

from calotype.compiler.executor import Executor
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError, InputError, OptionName, Remedy
from calotype.gpu.adapters import Adapter, adapters, best_first
from calotype.gpu.device import shared_device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.free_memory import memory_of
from calotype.reports import DeviceInfo
from calotype.runtime.profiles import tested_tuning

Kernels = Literal["auto", "matrix", "portable"]


@dataclass(frozen=True)
class OpenDevice:
    info: DeviceInfo
    path: str
    executor: Executor
    free_bytes: Callable[[], int]
    is_healthy: Callable[[], bool] = lambda: True
    notices: list[str] = field(default_factory=list)


def gpus() -> list[Adapter]:
    """Best first. Dawn turns some drivers down, so wgpu's list completes its own."""
    on_dawn = adapters("wgpudawn")
    known = {adapter.hardware for adapter in on_dawn}
    return best_first([*on_dawn, *(gpu for gpu in adapters("wgpu") if gpu.hardware not in known)])


def list_devices() -> list[DeviceInfo]:
    """Best first: numpy is faster than a software GPU."""
    found = [_gpu_info(index, adapter) for index, adapter in enumerate(gpus())]
    real = sum(info.kind != "software" for info in found)
    return [*found[:real], _cpu_info(), *found[real:]]


def paths(gpu: Adapter) -> Iterator[tuple[str, Adapter]]:
    """The ways of computing on one GPU, fastest first."""
    if gpu.units:
        yield "matrix", gpu
    for library in ("wgpu", "wgpudawn"):
        yield from (
            ("portable", twin) for twin in adapters(library) if twin.hardware == gpu.hardware
        )


def open_device(device: str | int, kernels: Kernels, max_buffer: int | None) -> OpenDevice:
    notices: list[str] = []
    optional = device == "auto" and kernels == "auto"
    for index, gpu in _candidates(device, optional):
        for path, adapter in paths(gpu):
            if kernels in ("auto", path):
                try:
                    return _open_gpu(index, adapter, path, max_buffer, notices)
                except DeviceError as error:
                    notices.append(f"The {path} kernels are not used on {gpu.name}: {error}")
    if device == "cpu" or optional:
        return OpenDevice(_cpu_info(), "cpu", CpuExecutor(max_buffer), _free_ram, notices=notices)
    if notices:
        raise DeviceError(" ".join([*notices, "Update the graphics driver."]), Remedy.USE_CPU)
    raise InputError(
        "The GPU has no usable matrix units, or wgpudawn is not installed. Set ",
        OptionName("kernels"),
        " to auto.",
    )


def _candidates(device: str | int, optional: bool) -> Iterator[tuple[int, Adapter]]:
    if device == "cpu":
        return
    if isinstance(device, int):
        if not 0 <= device < len(gpus()):
            raise InputError(
                OptionName("device"), f" {device}: there is no such GPU.", Remedy.CHOOSE_DEVICE
            )
        yield device, gpus()[device]
        return
    if device not in ("auto", "gpu"):
        raise InputError(
            OptionName("device"), f" {device!r:.80}: use auto, cpu, gpu or a GPU's number."
        )
    # Nothing that wgpu adds could come before these, and starting it takes most of a second.
    certain = [gpu for gpu in adapters("wgpudawn") if gpu.kind == "discrete"]
    yield from enumerate(certain)
    if not gpus() and not optional:
        raise InputError("No GPU was found. Install a graphics driver.", Remedy.USE_CPU)
    for index, gpu in enumerate(gpus()):
        if gpu not in certain and not (optional and gpu.kind == "software"):
            yield index, gpu


def _open_gpu(
    index: int, adapter: Adapter, path: str, max_buffer: int | None, notices: list[str]
) -> OpenDevice:
    device = shared_device(adapter, matrix=path == "matrix")
    executor = GpuExecutor(device, tested_tuning(device), max_buffer)
    return OpenDevice(
        _gpu_info(index, adapter),
        path,
        executor,
        lambda: memory_of(adapter, executor.ledger.total).free,
        lambda: not device.lost,
        notices,
    )


def _gpu_info(index: int, gpu: Adapter) -> DeviceInfo:
    return DeviceInfo(index, gpu.name, gpu.kind, gpu.backend, gpu.driver, *memory_of(gpu, 0))


def _free_ram() -> int:
    return psutil.virtual_memory().available


def _cpu_info() -> DeviceInfo:
    name = f"CPU ({platform.machine()}, {psutil.cpu_count()} threads)"
    total = psutil.virtual_memory().total
    return DeviceInfo(None, name, "cpu", "numpy", np.__version__, total, _free_ram())

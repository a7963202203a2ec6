"""Finds the devices, and opens the chosen one on the fastest path that works."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import psutil

from calotype.cpu.executor import CpuExecutor
from calotype.errors import InputError
from calotype.graph.executor import Executor
from calotype.runtime.reports import DeviceInfo

Kernels = Literal["auto", "matrix", "portable"]


@dataclass(frozen=True)
class OpenDevice:
    info: DeviceInfo
    path: str
    executor: Executor
    free_bytes: Callable[[], int]
    is_healthy: Callable[[], bool] = lambda: True
    notices: list[str] = field(default_factory=list)


def list_devices() -> list[DeviceInfo]:
    return [_cpu_info()]


def open_device(device: str | int, kernels: Kernels, max_buffer: int | None) -> OpenDevice:
    if device not in ("auto", "cpu"):
        raise InputError("No GPU was found.")
    return OpenDevice(_cpu_info(), "cpu", CpuExecutor(max_buffer), _free_ram)


def _free_ram() -> int:
    return psutil.virtual_memory().available


def _cpu_info() -> DeviceInfo:
    name = f"CPU ({platform.machine()}, {psutil.cpu_count()} threads)"
    total = psutil.virtual_memory().total
    return DeviceInfo(None, name, "cpu", "numpy", np.__version__, total, _free_ram())

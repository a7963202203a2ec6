"""Finds the devices, and opens the chosen one on the fastest path that works."""

import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import psutil

from calotype.compiler.executor import Executor
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError, InputError, Message, OptionName, Remedy
from calotype.events import DeviceInfo
from calotype.gpu import tuning
from calotype.gpu.adapters import GpuAdapter, refuse_after_fork
from calotype.gpu.device import shared_device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.free_memory import memory_of
from calotype.gpu.tiles import Tuning
from calotype.runtime import crashes, records
from calotype.runtime.first_try import first_try
from calotype.runtime.paths import GpuPath, distinct, gpus, listed, listing, paths
from calotype.runtime.records import GpuRecord

Kernels = Literal["auto", "matrix", "portable"]

#: How much faster wgpu must be to be chosen, given that a reset of the driver ends its process.
_WORTH_THE_RISK = 1.3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenDevice:
    info: DeviceInfo
    path: str
    executor: Executor
    free_bytes: Callable[[], int]
    is_healthy: Callable[[], bool] = lambda: True
    notices: list[str] = field(default_factory=list)
    gpu_path: GpuPath | None = None

    def watched(self) -> AbstractContextManager[None]:
        if self.gpu_path is None:
            return nullcontext()
        return crashes.watching(self.gpu_path.subject, self.info.name)


def list_devices() -> list[DeviceInfo]:
    """Best first: numpy is faster than a software GPU."""
    found = [_gpu_info(index, adapter) for index, adapter in enumerate(gpus())]
    real = sum(info.kind != "software" for info in found)
    return [*found[:real], _cpu_info(), *found[real:]]


def gpu_troubles() -> list[Message]:
    """How the last run ended, if abruptly, and each GPU path that is avoided. Opens no GPU."""
    crashes.inquire()
    if not records.any_failure():
        return crashes.take_news()
    known = [records.read(path.subject) for gpu in gpus() for path in paths(gpu)]
    avoided = [record.notice for record in known if record.failure]
    return [*crashes.take_news(), *_unlisted(), *avoided]


def try_gpus_again() -> None:
    """Forgets every failure. A device that is open stays as it is until its engine is closed."""
    crashes.inquire()
    records.forget_failures()
    _log.info("The failures of GPU paths were forgotten.")


def tried(path: GpuPath, *, afresh: bool = False) -> tuple[GpuRecord, Tuning]:
    """Raises DeviceError, with a whole sentence, for a path that must not be used."""
    record = records.read(path.subject)
    if not record.failure and (afresh or _tuning_in(record) is None):
        try:
            record = replace(first_try(path), unexplained_ends=record.unexplained_ends)
        except DeviceError as error:
            raise DeviceError(f"{path.subject.avoidance}: {error}") from error
        records.write(record)
    if record.failure:
        raise DeviceError(record.notice)
    return record, tuning.decoded(record.tuning or {})


def _tuning_in(record: GpuRecord) -> Tuning | None:
    with suppress(ValueError):
        return tuning.decoded(record.tuning or {})
    return None


def open_device(device: str | int, kernels: Kernels, max_buffer: int | None) -> OpenDevice:
    failures: list[Message] = []
    optional = device == "auto" and kernels == "auto"
    for index, gpu in _candidates(device, optional):
        refuse_after_fork()
        for path in paths(gpu):
            if kernels not in ("auto", path.kernels):
                continue
            try:
                if kernels == "auto" and _matrices_lose(path):
                    continue
                opened = _open_gpu(index, gpu, _on_the_better_library(path), max_buffer)
            except DeviceError as error:
                _log.warning("%s", error)
                failures.append(error.message)
            else:
                return replace(opened, notices=[*crashes.take_news(), *_unlisted(), *failures])
    if device != "cpu":
        failures[:0] = _unlisted()
    if device == "cpu" or optional:
        _log.info("Using %s", info := _cpu_info())
        notices: list[str] = [*crashes.take_news(), *failures]
        return OpenDevice(info, "cpu", CpuExecutor(max_buffer), _free_ram, notices=notices)
    if failures:
        raise DeviceError(*_joined(failures))
    if not gpus():
        raise InputError("No GPU was found. Install a graphics driver.", Remedy.USE_CPU)
    raise InputError(
        "The GPU has no usable matrix units, or wgpudawn is not installed. Set ",
        OptionName("kernels"),
        " to auto.",
    )


def _joined(failures: list[Message]) -> Iterator[str | Remedy]:
    """Their sentences, and their remedy only once."""
    yield from (f"{part} " for each in failures for part in each.parts if isinstance(part, str))
    yield "Update the graphics driver."
    if any(each.remedy for each in failures):
        yield Remedy.RETRY_GPU
    yield Remedy.USE_CPU


def _candidates(device: str | int, optional: bool) -> Iterator[tuple[int, GpuAdapter]]:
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
    certain = [gpu for gpu in distinct(listed("wgpudawn")) if gpu.kind == "discrete"]
    yield from enumerate(certain)
    for index, gpu in enumerate(gpus()):
        if gpu not in certain and not (optional and gpu.kind == "software"):
            yield index, gpu


def _unlisted() -> list[Message]:
    known = (records.read(listing(library)) for library in ("wgpudawn", "wgpu"))
    return [record.notice for record in known if record.failure]


def _matrices_lose(path: GpuPath) -> bool:
    """Some drivers offer matrix instructions that the card only emulates."""
    return path.kernels == "matrix" and not tried(path)[1].uses_matrices


def _on_the_better_library(path: GpuPath) -> GpuPath:
    """The two libraries compile the portable kernels in different ways."""
    gpu = path.adapter
    if (path.kernels, gpu.library) != ("portable", "wgpudawn") or gpu.kind == "software":
        return path
    rate = tried(path)[1].best_float_rate
    for twin in listed("wgpu"):
        if (twin.hardware, twin.backend) == (gpu.hardware, gpu.backend):
            rival = GpuPath(twin, "portable")
            with suppress(DeviceError):
                is_new = _tuning_in(records.read(rival.subject)) is None
                needed = tried(rival)[1].best_float_rate / _WORTH_THE_RISK
                if is_new and rate < needed:  # the GPU may have been slowed when Dawn was timed
                    rate = tried(path, afresh=True)[1].best_float_rate
                if rate < needed:
                    return rival
    return path


def _open_gpu(index: int, gpu: GpuAdapter, path: GpuPath, max_buffer: int | None) -> OpenDevice:
    """`gpu` is the adapter that knows most about the memory."""
    record, measured = tried(path)
    try:
        with crashes.watching(path.subject, gpu.name):
            device = shared_device(path.adapter, matrix=path.kernels == "matrix")
    except DeviceError as error:
        raise DeviceError(f"{path.subject.avoidance}: {error}") from error
    if not record.pins:
        device.stop_pinning()
    executor = GpuExecutor(device, measured, max_buffer)
    info = replace(_gpu_info(index, gpu), backend=path.adapter.backend)
    limits = f"buffers of {device.max_buffer} bytes, workgroups of {device.workgroup_bytes}"
    _log.info("Using the %s: %s; %s. %s", path, info, limits, " ".join(record.remarks))
    return OpenDevice(
        info,
        path.kernels,
        executor,
        lambda: memory_of(gpu, executor.ledger.total).free,
        lambda: not device.lost,
        gpu_path=path,
    )


def _gpu_info(index: int, gpu: GpuAdapter) -> DeviceInfo:
    return DeviceInfo(index, gpu.name, gpu.kind, gpu.backend, gpu.driver, *memory_of(gpu, 0))


def _free_ram() -> int:
    return psutil.virtual_memory().available


def _cpu_info() -> DeviceInfo:
    name = f"CPU ({platform.machine()}, {psutil.cpu_count()} threads)"
    total = psutil.virtual_memory().total
    return DeviceInfo(None, name, "cpu", "numpy", np.__version__, total, _free_ram())

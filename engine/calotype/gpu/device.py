"""An open GPU and its compiled kernels. Runtimes in one process share it."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from calotype.compiler.executor import DeviceLost, OutOfMemory
from calotype.errors import DeviceError
from calotype.gpu import dawn_native, free_memory, wgpu_native
from calotype.gpu.adapters import (
    MATRIX_FEATURES,
    GpuAdapter,
    checks_bounds,
    library,
    refuse_after_fork,
)
from calotype.gpu.shaders import Dispatch, Kernel, source

#: Larger buffers gain nothing, and some drivers fail on them below their stated limit.
_LARGEST_BUFFER = 1 << 30
_USEFUL_FEATURES = {
    "shader-f16",
    "timestamp-query",
    "host-mapped-pointer",
    "implicit-device-synchronization",
    "subgroups",
    "subgroup-size-control",
}
_SHARED_MEMORY_FEATURES = {"mappable-primary-buffers", "buffer-map-extended-usages"}

#: A driver that has just reset may refuse to open a device for a moment.
_REOPENING_PAUSES = (0.2, 0.5, 1.0, 2.0)

_log = logging.getLogger(__name__)
_open: dict[tuple[GpuAdapter, bool], "Device"] = {}
_opening = threading.Lock()
_refuses_pinning: set[Hashable] = set()
# A large kernel takes a second to compile. By itself Dawn compiles two at a time, and wgpu one.
_compilers = ThreadPoolExecutor(min(os.cpu_count() or 1, 12), thread_name_prefix="compiling")


def shared_device(adapter: GpuAdapter, *, matrix: bool) -> "Device":
    refuse_after_fork()
    key = adapter, matrix
    with _opening:
        if key in _open and _open[key].lost:
            _open.pop(key).discard()
            for seconds in _REOPENING_PAUSES:
                with suppress(DeviceError):
                    _open[key] = Device(adapter, matrix)
                    break
                time.sleep(seconds)
        if key not in _open:
            _open[key] = Device(adapter, matrix)
        return _open[key]


class Device:
    def __init__(self, adapter: GpuAdapter, matrix: bool) -> None:
        self.adapter = adapter
        self.api = library(adapter.library)
        self.on_dawn = adapter.library == "wgpudawn"
        self.shapes = adapter.shapes if matrix else ()
        self.lost = False
        self.handle: Any = None
        wanted = _USEFUL_FEATURES | (MATRIX_FEATURES if matrix else set())
        if adapter.kind != "discrete":
            wanted |= _SHARED_MEMORY_FEATURES
        with self.faults():
            handle = adapter.fresh_handle()
            self.features = wanted & set(handle.features)
            self.handle = handle.request_device_sync(
                required_features=sorted(self.features), required_limits=dict(handle.limits)
            )
        limits = self.handle.limits
        self.workgroup_bytes: int = limits["max-compute-workgroup-storage-size"]
        self.most_threads: int = min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        )
        self.most_storage_bindings: int = limits["max-storage-buffers-per-shader-stage"]
        self.max_buffer: int = min(
            limits["max-buffer-size"], limits["max-storage-buffer-binding-size"], _LARGEST_BUFFER
        )
        self.maps_storage = bool(self.features & _SHARED_MEMORY_FEATURES)
        self.borrows_ram = self.maps_storage and free_memory.has_small_carve_out(adapter)
        #: Bytes of RAM that may still be pinned. Buffers keeps it up to date.
        self.pinnable = free_memory.pinnable(adapter) if self.maps_host_memory else 0
        self._layouts: dict[tuple[int, bool, bool], Any] = {}
        self._pipelines: dict[Kernel, Future[Any]] = {}
        self._plain_pipelines: dict[str, Any] = {}

    @property
    def maps_host_memory(self) -> bool:
        offered = "host-mapped-pointer" in self.features
        return offered and self.adapter.hardware not in _refuses_pinning

    def can_pin(self, nbytes: int) -> bool:
        return self.maps_host_memory and nbytes <= self.pinnable

    def stop_pinning(self) -> None:
        """For the rest of the process, since each refusal costs the device."""
        _refuses_pinning.add(self.adapter.hardware)

    def check_alive(self) -> None:
        """Dawn can lose a device without a word. On wgpu every loss is an error at once."""
        if self.on_dawn and not self.lost and self.handle is not None:
            self.lost = dawn_native.is_lost(self.handle)

    def wait(self, promise: Any) -> None:
        if self.on_dawn:
            dawn_native.wait(self.handle, promise)
        else:
            promise.sync_wait()

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Sorts the libraries' errors into those that the runtime can recover from."""
        try:
            yield
        except (self.api.GPUError, self.api.GPUPipelineError, RuntimeError) as error:
            text = str(error)
            _log.warning("%s reported: %s", self.adapter.name, text)
            self.check_alive()
            if isinstance(error, self.api.GPUOutOfMemoryError) or "Not enough memory" in text:
                raise OutOfMemory(f"{self.adapter.name} ran out of memory.") from error
            if self.handle is None:
                raise DeviceError("the driver could not open the GPU.") from error
            # After any other fault, a submission could abort the process.
            was_lost, self.lost = self.lost, True
            if was_lost or any(s in text.lower() for s in ("lost", "destroyed", "could not map")):
                raise DeviceLost(f"{self.adapter.name} stopped responding.") from error
            # Dawn ends with a trace of its own source, which only the log needs.
            cause = " ".join(text.partition("\n    at ")[0].split())
            raise DeviceError(f"{self.adapter.name} reported an error: {cause}") from error

    def discard(self) -> None:
        """Gives back the memory of a lost device."""
        wait(self._pipelines.values())
        if self.on_dawn:
            dawn_native.never_release(self.handle)
            self.handle.destroy()

    def layout(self, operands: int, prefetches: bool = False, changes_last: bool = False) -> Any:
        """Parameters, overflow flags, the output, the operands, and the two ends of a copy."""
        key = operands, prefetches, changes_last
        if key not in self._layouts:
            kinds = ["uniform", "storage", "storage", *["read-only-storage"] * operands]
            if changes_last:
                kinds[-1] = "storage"
            kinds += ["read-only-storage", "storage"] * prefetches
            stage = self.api.ShaderStage.COMPUTE
            self._layouts[key] = self.handle.create_bind_group_layout(
                entries=[
                    {"binding": number, "visibility": stage, "buffer": {"type": kind}}
                    for number, kind in enumerate(kinds)
                ]
            )
        return self._layouts[key]

    def bind_group(self, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
        """Of buffers with their offsets and sizes, in the order of their bindings."""
        if self.on_dawn:
            return dawn_native.bind_group(self.handle, layout, ranges)
        entries = [
            {"binding": number, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for number, (buffer, offset, size) in enumerate(ranges)
        ]
        return self.handle.create_bind_group(layout=layout, entries=entries)

    def request(self, dispatch: Dispatch) -> None:
        """Starts compiling its kernel in the background."""
        if dispatch.kernel not in self._pipelines:
            prefetches = "prefetch_groups" in dict(dispatch.kernel.options)
            layout = self.handle.create_pipeline_layout(
                bind_group_layouts=[
                    self.layout(len(dispatch.operands), prefetches, dispatch.changes_last)
                ]
            )
            self._pipelines[dispatch.kernel] = _compilers.submit(self._compile, dispatch, layout)

    def pipeline(self, kernel: Kernel) -> Any:
        return self._pipelines[kernel].result()

    def plain_pipeline(self, code: str) -> Any:
        """For WGSL that declares its own bindings."""
        if code not in self._plain_pipelines:
            module = self.handle.create_shader_module(code=code)
            self._plain_pipelines[code] = self.handle.create_compute_pipeline(
                layout="auto", compute={"module": module, "entry_point": "main"}
            )
        return self._plain_pipelines[code]

    def _compile(self, dispatch: Dispatch, layout: Any) -> Any:
        if not self.on_dawn and not checks_bounds():
            module = wgpu_native.unchecked_shader_module(self.handle, source(dispatch))
        else:
            module = self.handle.create_shader_module(code=source(dispatch))
        return self.handle.create_compute_pipeline(
            layout=layout, compute={"module": module, "entry_point": "main"}
        )


@atexit.register
def _spare_lost_devices() -> None:
    for device in _open.values():
        device.check_alive()
        if device.lost:
            dawn_native.never_release(device.handle)


def _disown_devices() -> None:
    """In a forked child, so that nothing there calls the driver."""
    for device in _open.values():
        device.lost = True
        dawn_native.never_release(device.handle)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_devices)

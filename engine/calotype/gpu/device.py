"""An open GPU and its compiled kernels. Runtimes in one process share it."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from calotype.compiler.executor import DeviceLost, OutOfMemory
from calotype.errors import DeviceError
from calotype.gpu import wgpu_native
from calotype.gpu.adapters import MATRIX_FEATURES, Adapter, checks_bounds, library
from calotype.gpu.shaders import Dispatch, Kernel, source

#: Larger buffers gain nothing, and some drivers fail on them below their stated limit.
_LARGEST_BUFFER = 1 << 30
_USEFUL_FEATURES = {
    "timestamp-query",
    "host-mapped-pointer",
    "implicit-device-synchronization",
}
_SHARED_MEMORY_FEATURES = {"mappable-primary-buffers", "buffer-map-extended-usages"}

_open: dict[tuple[Adapter, bool], "Device"] = {}
_opening = threading.Lock()
# A large kernel takes a second to compile. By itself Dawn compiles two at a time, and wgpu one.
_compilers = ThreadPoolExecutor(min(os.cpu_count() or 1, 12), thread_name_prefix="compiling")


def shared_device(adapter: Adapter, *, matrix: bool) -> "Device":
    with _opening:
        if (adapter, matrix) not in _open or _open[adapter, matrix].lost:
            _open[adapter, matrix] = Device(adapter, matrix)
        return _open[adapter, matrix]


class Device:
    def __init__(self, adapter: Adapter, matrix: bool) -> None:
        self.adapter = adapter
        self.api = library(adapter.library)
        self.units = adapter.units if matrix else None
        self.shapes = adapter.shapes if matrix else ()
        self.lost = False
        # The portable kernels ask for no f16: they unpack it, which every adapter can.
        wanted = _USEFUL_FEATURES | (
            {*MATRIX_FEATURES, "subgroup-size-control"} if matrix else set()
        )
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
        self.max_buffer: int = min(
            limits["max-buffer-size"], limits["max-storage-buffer-binding-size"], _LARGEST_BUFFER
        )
        self.maps_storage = bool(self.features & _SHARED_MEMORY_FEATURES)
        self.maps_host_memory = "host-mapped-pointer" in self.features
        self._layouts: dict[int, Any] = {}
        self._pipelines: dict[Kernel, Future[Any]] = {}

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Sorts the libraries' errors into those that the runtime can recover from."""
        try:
            yield
        except (self.api.GPUError, self.api.GPUPipelineError, RuntimeError) as error:
            text = str(error)
            if isinstance(error, self.api.GPUOutOfMemoryError) or "Not enough memory" in text:
                raise OutOfMemory(f"{self.adapter.name} ran out of memory.") from error
            # After any other fault, a submission could abort the process.
            self.lost = True
            if any(sign in text.lower() for sign in ("lost", "destroyed", "could not map")):
                raise DeviceLost(f"{self.adapter.name} stopped responding.") from error
            raise DeviceError(f"{self.adapter.name} reported an error: {text}") from error

    def layout(self, operands: int) -> Any:
        """Parameters, overflow flags, the output, and that many operands."""
        if operands not in self._layouts:
            kinds = ["uniform", "storage", "storage", *["read-only-storage"] * operands]
            stage = self.api.ShaderStage.COMPUTE
            self._layouts[operands] = self.handle.create_bind_group_layout(
                entries=[
                    {"binding": number, "visibility": stage, "buffer": {"type": kind}}
                    for number, kind in enumerate(kinds)
                ]
            )
        return self._layouts[operands]

    def request(self, dispatch: Dispatch) -> None:
        """Starts compiling its kernel in the background."""
        if dispatch.kernel not in self._pipelines:
            layout = self.handle.create_pipeline_layout(
                bind_group_layouts=[self.layout(len(dispatch.operands))]
            )
            self._pipelines[dispatch.kernel] = _compilers.submit(self._compile, dispatch, layout)

    def pipeline(self, kernel: Kernel) -> Any:
        return self._pipelines[kernel].result()

    def _compile(self, dispatch: Dispatch, layout: Any) -> Any:
        if self.adapter.library == "wgpu" and not checks_bounds():
            module = wgpu_native.unchecked_shader_module(self.handle, source(dispatch))
        else:
            module = self.handle.create_shader_module(code=source(dispatch))
        return self.handle.create_compute_pipeline(
            layout=layout, compute={"module": module, "entry_point": "main"}
        )

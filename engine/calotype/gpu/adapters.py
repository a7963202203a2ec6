"""The GPUs that the two WebGPU libraries can see."""

import functools
import importlib
import logging
import os
import threading
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from calotype.errors import DeviceError
from calotype.gpu.units import MatrixShape, matrix_shapes

Kind = Literal["discrete", "integrated", "software"]

#: A GPU is listed once for each API, best first. OpenGL lacks what the kernels need.
BACKENDS = ("Vulkan", "Metal", "D3D12")
MATRIX_FEATURES = {"shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"}
_KINDS: dict[str, Kind] = {"DiscreteGPU": "discrete", "CPU": "software"}
_KIND_ORDER = ("discrete", "integrated", "software")
_DAWN_TOGGLES = [
    "allow_unsafe_apis",
    "vulkan_enable_f16_on_nvidia",
    "use_vulkan_memory_model",
    "disable_workgroup_init",
    "disable_polyfills_on_integer_div_and_mod",
]
_listing = threading.Lock()
_started_by: set[int] = set()  # the processes that loaded drivers


class Heap(NamedTuple):
    size: int
    local: bool  # the GPU's own memory, as opposed to RAM that it may borrow
    free: int | None = None  # where the driver says


@dataclass(frozen=True)
class GpuAdapter:
    """One GPU, through one library and one API."""

    library: str
    name: str
    kind: Kind
    backend: str
    driver: str
    model: tuple[int, int]  # the numbers of its vendor and its device
    number: int = 0  # among several cards of that model
    shapes: tuple[MatrixShape, ...] = ()
    heaps: tuple[Heap, ...] = field(default=(), compare=False)  # only Dawn lists them
    unused: list[Any] = field(default_factory=list, compare=False, repr=False)  # its handle

    @property
    def hardware(self) -> Hashable:
        """Equal for all adapters of one GPU. On Metal, wgpu gives every model the number 0."""
        return self.name if self.backend == "Metal" else self.model, self.number

    def fresh_handle(self) -> Any:
        """WebGPU lets an adapter's handle open only one device."""
        for adapter in [self] if self.unused else _listed(self.library):
            if adapter == self:
                return adapter.unused.pop()
        raise DeviceError(f"The driver no longer lists {self.name}.")


def dawn_extras() -> ModuleType:
    return importlib.import_module("wgpudawn.backends.dawn.extras")


def checks_bounds() -> bool:
    return bool(os.environ.get("CALOTYPE_CHECK_BOUNDS"))


def refuse_after_fork() -> None:
    """A driver's threads do not exist in the child, which would wait for them for ever."""
    if _started_by - {os.getpid()}:
        raise DeviceError(
            "The GPU cannot be used in a process that was forked after Calotype had opened its "
            'driver. Start processes with multiprocessing.get_context("spawn").'
        )


@functools.cache
def library(name: str) -> ModuleType:
    module = importlib.import_module(name)
    _started_by.add(os.getpid())
    logging.getLogger(name).setLevel(logging.CRITICAL)  # failures also arrive as exceptions
    if name == "wgpudawn":
        unchecked = [] if checks_bounds() else ["disable_robustness"]
        dawn_extras().set_instance_extras(
            backends=["Primary"],
            enable_toggles=_DAWN_TOGGLES + unchecked,
            disable_toggles=["timestamp_quantization"],
        )
    else:
        extras = importlib.import_module("wgpu.backends.wgpu_native.extras")
        extras.set_instance_extras(backends=["Primary"])
    return module


@functools.cache
def adapters(library_name: str) -> list[GpuAdapter]:
    """Best first; none if the library is missing or cannot start."""
    try:
        return _listed(library_name)
    except (ImportError, OSError, RuntimeError) as error:
        logging.getLogger(__name__).info("%s cannot start: %r", library_name, error)
        return []


def best_first(found: list[GpuAdapter]) -> list[GpuAdapter]:
    return sorted(
        found, key=lambda each: (_KIND_ORDER.index(each.kind), BACKENDS.index(each.backend))
    )


def _listed(library_name: str) -> list[GpuAdapter]:
    found: list[GpuAdapter] = []
    for handle in _handles(library_name):
        if handle.info["backend_type"] in BACKENDS:
            adapter = _described(library_name, handle)
            twins = sum(
                (replace(other, number=0).hardware, other.backend)
                == (adapter.hardware, adapter.backend)
                for other in found
            )
            found.append(replace(adapter, number=twins))
    return best_first(found)


def _described(library_name: str, handle: Any) -> GpuAdapter:
    info = handle.info
    more = dawn_extras().get_adapter_properties(handle) if library_name == "wgpudawn" else {}
    has_matrices = set(handle.features) >= MATRIX_FEATURES
    return GpuAdapter(
        library_name,
        info["device"],
        _KINDS.get(info["adapter_type"], "integrated"),
        info["backend_type"],
        info["description"],
        (info["vendor_id"], info["device_id"]),
        shapes=matrix_shapes(
            more.get("subgroup_matrix_configs", ()) if has_matrices else (),
            pinned="subgroup-size-control" in handle.features,
        ),
        heaps=tuple(
            Heap(heap["size"], "device-local" in heap["properties"])
            for heap in more.get("memory_heaps", ())
        ),
        unused=[handle],
    )


def _handles(library_name: str) -> list[Any]:
    """Drivers and Dawn print notes on their limits straight to stderr, which would bury ours."""
    with _listing, ExitStack() as silence:
        gpu = library(library_name).gpu  # under the lock, since it can be started only once
        with suppress(OSError):  # a windowed program may have no stderr
            stderr = os.dup(2)
            silence.callback(os.close, stderr)
            silence.callback(os.dup2, stderr, 2)
            os.dup2(silence.enter_context(Path(os.devnull).open("wb")).fileno(), 2)
        return list(gpu.enumerate_adapters_sync())

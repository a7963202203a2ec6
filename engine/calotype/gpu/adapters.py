"""The GPUs that the two WebGPU libraries can see."""

import functools
import importlib
import logging
import os
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from calotype.gpu.units import MatrixShape, matrix_shapes

Kind = Literal["discrete", "integrated", "software"]

_KINDS: dict[str, Kind] = {"DiscreteGPU": "discrete", "CPU": "software"}
_KIND_ORDER = ("discrete", "integrated", "software")
#: One GPU is listed once for each API. OpenGL is left out: it lacks what the kernels need.
_BACKEND_ORDER = ("Vulkan", "Metal", "D3D12")
_DAWN_TOGGLES = [
    "allow_unsafe_apis",
    "vulkan_enable_f16_on_nvidia",
    "use_vulkan_memory_model",
    "disable_workgroup_init",
    "disable_polyfills_on_integer_div_and_mod",
]
_listing = threading.Lock()
MATRIX_FEATURES = {"shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"}


@dataclass(frozen=True)
class MatrixUnits:
    size: int  # of the square f16 matrices, whose products are summed in f32
    lanes: int  # threads in a subgroup

    def __str__(self) -> str:
        return f"on {self.size}³"


@dataclass(frozen=True)
class Adapter:
    library: str
    name: str
    kind: Kind
    backend: str
    driver: str
    hardware: tuple[int, int, int]  # vendor, device, and which of several such cards
    units: MatrixUnits | None
    position: int  # in the library's own list
    unused: list[Any] = field(compare=False, repr=False)  # its handle, until a device takes it
    shapes: tuple[MatrixShape, ...] = ()

    def fresh_handle(self) -> Any:
        """WebGPU lets an adapter's handle open only one device."""
        return self.unused.pop() if self.unused else _handles(self.library)[self.position]


def dawn_extras() -> ModuleType:
    return importlib.import_module("wgpudawn.backends.dawn.extras")


def checks_bounds() -> bool:
    return bool(os.environ.get("CALOTYPE_CHECK_BOUNDS"))


@functools.cache
def library(name: str) -> ModuleType:
    module = importlib.import_module(name)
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
def adapters(library_name: str) -> list[Adapter]:
    """Best first; none if the library is missing or cannot start."""
    try:
        handles = _handles(library_name)
    except (ImportError, OSError, RuntimeError):
        return []
    found: list[Adapter] = []
    for backend in _BACKEND_ORDER:
        earlier = {adapter.hardware[:2] for adapter in found}
        for position, handle in enumerate(handles):
            info = handle.info
            model = info["vendor_id"], info["device_id"]
            if info["backend_type"] == backend and model not in earlier:
                twins = sum(adapter.hardware[:2] == model for adapter in found)
                found.append(
                    Adapter(
                        library_name,
                        info["device"],
                        _KINDS.get(info["adapter_type"], "integrated"),
                        backend,
                        info["description"],
                        (*model, twins),
                        _matrix_units(handle),
                        position,
                        [handle],
                        _matrix_shapes(handle),
                    )
                )
    return best_first(found)


def best_first(found: list[Adapter]) -> list[Adapter]:
    return sorted(found, key=lambda adapter: _KIND_ORDER.index(adapter.kind))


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


def _matrix_shapes(handle: Any) -> tuple[MatrixShape, ...]:
    if not set(handle.features) >= MATRIX_FEATURES:
        return ()
    configs = dawn_extras().get_adapter_properties(handle)["subgroup_matrix_configs"]
    return matrix_shapes(configs, pinned="subgroup-size-control" in handle.features)


def _matrix_units(handle: Any) -> MatrixUnits | None:
    if not set(handle.features) >= MATRIX_FEATURES:
        return None
    shapes = [
        (shape["m"], shape["max_subgroup_size"])
        for shape in dawn_extras().get_adapter_properties(handle)["subgroup_matrix_configs"]
        if shape["m"] == shape["n"] == shape["k"] in (8, 16)
        and (shape["component_type"], shape["result_component_type"]) == ("f16", "f32")
    ]
    return MatrixUnits(*max(shapes)) if shapes else None

"""Choosing a device and a path, and what each kind of adapter gets."""

import itertools
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from calotype.benchmark.subjects import random_tensors
from calotype.errors import Cancelled, InputError
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.gpu import adapters, free_memory
from calotype.gpu.adapters import Heap
from calotype.gpu.buffers import Buffers
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Runtime, Stage, devices, paths
from calotype.runtime.self_test import self_test
from tests.conftest import on_a_gpu, only_matrix, only_portable
from tests.support.adapters import invented, list_only
from tests.support.gpus import untuned

GIB = 1 << 30


def test_a_discrete_gpu_is_preferred_to_one_listed_before_it(monkeypatch):
    small, large = invented("small", "integrated"), invented("large", model=(2, 0))
    list_only(monkeypatch, small, *(replace(gpu, library="wgpu") for gpu in (small, large)))
    assert [gpu.name for _, gpu in devices._candidates("auto", True)] == ["large", "small"]
    assert [(info.index, info.kind) for info in devices.list_devices()] == [
        (0, "discrete"),
        (1, "integrated"),
        (None, "cpu"),
    ]


def test_numpy_is_preferred_to_a_software_gpu(monkeypatch):
    list_only(monkeypatch, invented("slow", "software"))
    assert Runtime().path == "cpu"
    with pytest.raises(InputError, match="no such GPU"):
        Runtime(device=1)
    with pytest.raises(InputError, match="no usable matrix units"):
        Runtime(device="gpu", kernels="matrix")


def handle(name, backend, vendor, device):
    info = {"device": name, "backend_type": backend, "vendor_id": vendor, "device_id": device}
    info |= {"adapter_type": "DiscreteGPU", "description": ""}
    return SimpleNamespace(info=info, features=())


def test_a_macs_gpu_is_listed_once(monkeypatch):
    monkeypatch.setattr(adapters, "_handles", lambda _: [handle("Apple M2", "Metal", 0, 0)])
    on_dawn = invented("Apple M2", backend="Metal", model=(0x106B, 0))
    list_only(monkeypatch, on_dawn, *adapters._listed("wgpu"))
    assert paths.gpus() == [on_dawn]
    assert [path.adapter.library for path in paths.paths(on_dawn)] == ["wgpudawn", "wgpu"]


def test_each_of_two_cards_has_direct3d_behind_vulkan(monkeypatch):
    listed = [handle("card", backend, 1, 7) for backend in ("D3D12", "OpenGL", "Vulkan") * 2]
    monkeypatch.setattr(adapters, "_handles", lambda _: listed)
    list_only(monkeypatch, *adapters._listed("wgpu"))
    ways = [[(p.adapter.backend, p.adapter.number) for p in paths.paths(g)] for g in paths.gpus()]
    assert ways == [[("Vulkan", 0), ("D3D12", 0)], [("Vulkan", 1), ("D3D12", 1)]]


@pytest.mark.parametrize(
    ("system", "kind", "backend", "heaps", "total", "free", "pinnable"),
    [
        # With 16 GiB of RAM, of which 5 are available, and 1 GiB held on the GPU.
        ("win32", "discrete", "Vulkan", [(12, True, 9), (0.25, True, 0), (8, False, 6)], 12, 9, 6),
        ("linux", "discrete", "Vulkan", [(12, True, 9), (12, False, 12)], 12, 9, 8),
        ("win32", "discrete", "D3D12", [(12, True, None), (8, False, None)], 12, 11, 8),
        ("win32", "discrete", "D3D12", [], 4, 3, 8),
        ("win32", "integrated", "Vulkan", [(0.5, True, 0.25), (8, False, 4)], 8.5, 4.25, 4),
        ("win32", "integrated", "Vulkan", [(48, True, 46), (8, False, 8)], 56, 51, 8),
        ("linux", "integrated", "Vulkan", [(6, True, 6), (3, False, 3)], 9, 5, 3),
        ("darwin", "integrated", "Metal", [(11, True, None)], 11, 10, 8),
    ],
)
def test_the_memory_of_each_kind_of_gpu(
    monkeypatch, system, kind, backend, heaps, total, free, pinnable
):
    ram = SimpleNamespace(total=16 * GIB, available=5 * GIB)
    monkeypatch.setattr(free_memory, "psutil", SimpleNamespace(virtual_memory=lambda: ram))
    monkeypatch.setattr(free_memory, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(free_memory, "_vulkan", lambda: None)
    sized = tuple(Heap(size * GIB, local, left and left * GIB) for size, local, left in heaps)
    gpu = invented("gpu", kind, backend=backend, heaps=sized)
    assert free_memory.memory_of(gpu, GIB) == (total * GIB, free * GIB)
    assert free_memory.pinnable(gpu) == pinnable * GIB
    assert free_memory.has_small_carve_out(gpu) == (total == 8.5)


@only_matrix
def test_no_more_is_pinned_than_the_driver_allows(path_options, monkeypatch):
    executor = Runtime(**path_options)._executor
    monkeypatch.setattr(executor.device, "pinnable", 3 << 20)
    buffers = Buffers(executor.device, executor.ledger)
    for _ in range(2):
        assert [buffers.in_ram(1 << 20).buffer is None for _ in range(4)] == [0, 0, 0, 1]
        buffers.free()


@on_a_gpu
def test_only_the_matrix_path_asks_for_matrix_units(path_options):
    features = Runtime(**path_options)._executor.device.handle.features
    has_units = "chromium-experimental-subgroup-matrix" in features
    assert has_units == (path_options["kernels"] == "matrix")


@only_portable
def test_the_portable_path_does_without_f16(path_options, monkeypatch):
    adapter = Runtime(**path_options)._executor.device.adapter
    monkeypatch.setattr("calotype.gpu.device._USEFUL_FEATURES", set())
    device = Device(adapter, matrix=False)
    assert "shader-f16" not in device.handle.features
    assert self_test(GpuExecutor(device, untuned(device))) == ()


@only_portable
def test_a_discrete_gpu_and_one_that_borrows_ram(path_options):
    device = Device(Runtime(**path_options)._executor.device.adapter, matrix=False)
    device.pinnable = 0
    for shares_memory in {False, device.maps_storage}:
        device.maps_storage = device.borrows_ram = shares_memory
        assert self_test(GpuExecutor(device, untuned(device))) == ()


@only_portable
def test_wgpu_compiles_without_bounds_checks(path_options, monkeypatch):
    monkeypatch.delenv("CALOTYPE_CHECK_BOUNDS")
    device = Device(adapters.adapters("wgpu")[0], matrix=False)
    monkeypatch.setattr(device.handle, "create_shader_module", None)
    assert self_test(GpuExecutor(device, untuned(device))) == ()


@on_a_gpu
def test_shared_memory_holds_weights_once(path_options, tmp_path):
    runtime = Runtime(**path_options)
    if runtime.info.kind == "discrete":
        pytest.skip("this GPU has memory of its own")

    def graph_over(count):
        layout = {f"{number}.weight": (4096, 4096) for number in range(count)}
        path = write_safetensors(tmp_path / f"{count}.safetensors", random_tensors("test", layout))
        x = placeholder("x", (1, 4096))
        for stored in open_tensors(path).tensors.values():
            x = ops.linear(x, weight(stored))
        return Graph("test", {"out": x}), path.stat().st_size

    (small, _), (large, size) = graph_over(1), graph_over(12)
    runtime.run(small, {"x": np.ones((1, 4096), "f4")})
    runtime.unload()
    before = psutil.Process().memory_info().rss
    runtime.prepare(large)
    grown = psutil.Process().memory_info().rss - before
    runtime.close()
    assert 0.8 * size < grown < 1.15 * size


@on_a_gpu
def test_the_budget_is_what_other_programs_leave_less_headroom(path_options, monkeypatch):
    monkeypatch.setattr(devices, "memory_of", lambda *_: free_memory.Memory(8 << 30, 4 << 30))
    runtime = Runtime(**path_options)
    graph = Graph("test", {"out": ops.relu(placeholder("x", (8, 8)))})
    assert (
        3 << 30 < runtime.plan([Stage("test", [graph])]).forecast.budget < (4 << 30) - (256 << 20)
    )
    assert runtime.usage().other_programs == 4 << 30


@only_matrix
def test_it_works_without_dawn(path_options):
    script = (
        "import sys; sys.modules['wgpudawn'] = None\n"
        "from calotype.runtime import Runtime\n"
        "print(Runtime(device='gpu').path)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("portable\n", "")


@only_portable
def test_threads_that_list_gpus_together_start_the_library_once(path_options):
    script = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from calotype.gpu.adapters import adapters, library\n"
        "print(all(ThreadPoolExecutor(4).map(adapters, ['wgpu'] * 4)), library.cache_info().misses)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True 1\n"


def test_numpy_can_stop_inside_one_large_step():
    kernel = weight(random_tensors("test", {"weight": (64, 64, 3, 3)})["weight"])
    graph = Graph("test", {"out": ops.conv(placeholder("x", (1, 256, 256, 64)), kernel)})
    runtime, asked = Runtime("cpu"), itertools.count()
    # The graph has only four instructions, so the tenth question comes from within one.
    runtime.begin(runtime.plan([Stage("test", [graph])]), lambda: next(asked) == 10)
    with pytest.raises(Cancelled):
        runtime.run(graph, {"x": np.ones((1, 256, 256, 64), "f4")})

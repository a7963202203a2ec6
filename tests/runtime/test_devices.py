"""Choosing a device and a path, and what each kind of adapter gets."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

from calotype.benchmark.random_weights import random_tensors
from calotype.errors import Cancelled, DeviceError, InputError
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.gpu import adapters, free_memory, tuning
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Runtime, Stage, devices, doctor, profiles
from calotype.runtime.self_test import self_test
from tests.conftest import on_a_gpu, only_matrix, only_portable


def invented(name, kind, number):
    return adapters.Adapter("wgpu", name, kind, "Vulkan", "", (number, 0, 0), None, 0, [])


def test_a_discrete_gpu_is_preferred_to_one_listed_before_it(monkeypatch):
    listed = {
        "wgpudawn": [invented("small", "integrated", 1)],
        "wgpu": [invented("small", "integrated", 1), invented("large", "discrete", 2)],
    }
    monkeypatch.setattr(devices, "adapters", listed.get)
    assert [gpu.name for _, gpu in devices._candidates("auto", True)] == ["large", "small"]
    assert [(info.index, info.kind) for info in devices.list_devices()] == [
        (0, "discrete"),
        (1, "integrated"),
        (None, "cpu"),
    ]


def test_numpy_is_preferred_to_a_software_gpu(monkeypatch):
    monkeypatch.setattr(devices, "adapters", lambda _: [invented("slow", "software", 1)])
    assert Runtime().path == "cpu"
    with pytest.raises(InputError, match="no such GPU"):
        Runtime(device=1)
    with pytest.raises(InputError, match="no usable matrix units"):
        Runtime(device="gpu", kernels="matrix")


@only_matrix
def test_a_path_that_computes_wrongly_is_not_used(path_options, monkeypatch, tmp_path):
    run = GpuExecutor.run

    def faulty(self, layout, inputs, results, stop):
        run(self, layout, inputs, results, stop)
        if self.device.units:
            results["out"][-1] = 0

    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path))
    monkeypatch.setattr(GpuExecutor, "run", faulty)
    runtime = Runtime(device="gpu")
    assert runtime.path == "portable"
    assert "matrix kernels are not used" in runtime.notices[0]
    with pytest.raises(DeviceError, match="failed the self-test"):
        Runtime(**path_options)
    report = doctor.report()
    assert "matrix kernels on wgpudawn: NOT USED" in report
    assert "portable kernels on wgpu: passed" in report
    assert "portable kernels on wgpudawn: passed" in report


@on_a_gpu
def test_a_device_is_tested_and_tuned_only_once(path_options, monkeypatch):
    monkeypatch.setattr(profiles, "self_test", lambda executor: pytest.fail("tested again"))
    executor = Runtime(**path_options)._executor
    assert executor.tuning.speeds == Runtime(**path_options)._executor.tuning.speeds
    assert ("shader-f16" in executor.device.handle.features) == (
        path_options["kernels"] == "matrix"
    )


@on_a_gpu
def test_a_discrete_gpu_gets_its_weights_through_staging(path_options):
    adapter = replace(Runtime(**path_options)._executor.device.adapter, kind="discrete")
    device = Device(adapter, matrix=path_options["kernels"] == "matrix")
    assert not device.maps_storage
    assert self_test(GpuExecutor(device, tuning.untuned(device))) == ""


@only_portable
def test_wgpu_compiles_without_bounds_checks(path_options, monkeypatch):
    adapter = Runtime(**path_options)._executor.device.adapter
    monkeypatch.delenv("CALOTYPE_CHECK_BOUNDS")
    device = Device(adapter, matrix=False)
    monkeypatch.setattr(device.handle, "create_shader_module", None)
    assert self_test(GpuExecutor(device, tuning.untuned(device))) == ""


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

"""Streamed weights arrive in chunks during the products before them, and change nothing."""

import numpy as np
import pytest

from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.gpu import device
from calotype.gpu.stream import Stream
from calotype.gpu.weights import WeightStore
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Runtime, Stage
from tests.conftest import on_a_gpu

WIDTH, LAYERS, LIMIT = 192, 8, 512 << 10


def matrix(seed, rows=WIDTH):
    values = (np.random.default_rng(seed).standard_normal((rows, WIDTH)) / WIDTH**0.5).astype("f2")
    return weight(computed(("streaming", seed), values.shape, lambda: values, F16))


def network():
    """With work that is not repeated, a layer with no product to hide behind, and reused ones."""
    x, time = placeholder("x", (1, 24, WIDTH)), placeholder("time", (1, WIDTH))
    text, reused = placeholder("text", (1, 8, WIDTH), fixed=True), matrix(1000, 2 * WIDTH)
    for seed in range(0, 4 * LAYERS, 4):
        keys = ops.linear(text, matrix(seed + 2 * (seed % 8 == 0)))
        x = ops.layer_norm(x, 1e-3) * ops.linear(time, matrix(seed + 1, WIDTH))
        x += ops.attention(ops.linear(x, matrix(seed + 2)), keys, keys, 3)
        value, gate = ops.linear(x, matrix(seed + 3, 2 * WIDTH) if seed % 12 else reused).split(2)
        x += value * ops.tanh(gate)
    return Graph("streaming", {"out": x})


@pytest.fixture
def discrete(path_options, monkeypatch):
    """Opens runtimes on the GPU as if it had memory of its own."""
    opened = [Runtime(**path_options)]
    gpus = [gpu for gpu in device._open.values() if gpu.maps_host_memory]
    for gpu in gpus:
        monkeypatch.setattr(gpu, "maps_storage", False)

    def runtime(**options):
        opened.append(Runtime(**path_options, max_buffer=LIMIT, **options))
        return opened[-1]

    yield runtime
    for each in opened:
        each.close()


@on_a_gpu
@pytest.mark.parametrize("pins", [True, False], ids=["pinned", "short of RAM"])
def test_streamed_weights_give_the_same_numbers(discrete, monkeypatch, pins):
    graph, random = network(), np.random.default_rng(0)
    shapes = {"x": (1, 24, WIDTH), "time": (1, WIDTH), "text": (1, 8, WIDTH)}
    runs = [{name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}]
    for changed in ("x", "text", "time"):
        runs.append(runs[-1] | {changed: -runs[-1][changed]})
    roomy = discrete()
    expected = [roomy.run(graph, inputs)["out"] for inputs in runs]

    monkeypatch.setattr(
        WeightStore, "_can_pin", lambda self, nbytes: pins and self._device.can_pin(nbytes)
    )
    runtime = discrete(memory=roomy.usage().weights * 2 // 3)
    plan = runtime.plan([Stage("streaming", [graph])])
    (stage,) = plan.forecast.stages
    copied, copy = [], Stream.copy
    monkeypatch.setattr(Stream, "copy", lambda *given: (copied.append(given[-1]), copy(*given)))
    runtime.begin(plan)
    for inputs, numbers in zip(runs, expected, strict=True):
        copied.clear()
        assert np.array_equal(runtime.run(graph, inputs)["out"], numbers)
    assert runtime.peak_bytes == stage.peak <= plan.forecast.budget
    assert stage.streamed > 10 * WIDTH * WIDTH * 2
    prefetches = bool(plan.plans[0].layouts[0].chunks)
    assert prefetches or runtime.path == "portable"  # which may run on a library that cannot pin
    assert (sum(copied) < stage.streamed / 2) == (pins and prefetches)

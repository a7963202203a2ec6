"""Weights stay as the kernels read them where memory is spare, which changes no number."""

from contextlib import closing

import numpy as np
import pytest

from calotype.gpu import device
from calotype.gpu.stream import Stream
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.runtime import Runtime, Stage
from tests.conftest import only_portable
from tests.graph.test_eight_bit import stored
from tests.graph.test_fusions import with_lora

WIDTH = 256


@pytest.fixture
def discrete(path_options, monkeypatch):
    Runtime(**path_options).close()
    for gpu in device._open.values():
        monkeypatch.setattr(gpu, "maps_storage", False)
    return path_options


def network(strength):
    x, text = placeholder("x", (1, 24, WIDTH)), placeholder("text", (1, 24, WIDTH), fixed=True)
    for encoding in ("Q4_0", "Q8_0", "Q4_0", "Q8_0"):
        layer, _ = with_lora(stored(WIDTH, WIDTH, encoding)[0], strength)
        x = ops.residual(x, ops.linear(ops.layer_norm(x, 1e-5), layer) * ops.linear(text, layer))
    return Graph("kept", {"out": x})


@only_portable
def test_kept_weights_are_made_once_for_each_strength(discrete, monkeypatch):
    strength, launches, dispatch = np.empty(WIDTH, "f4"), [], Stream.dispatch
    monkeypatch.setattr(Stream, "dispatch", lambda *given: (launches.append(1), dispatch(*given)))
    graph, (x, text, other) = network(strength), np.random.default_rng(0).random((3, 1, 24, WIDTH))

    def jobs(repeats):
        with closing(Runtime(**discrete)) as runtime:
            for value, prompt in ((0.5, text), (0.5, other), (1.0, other)):
                strength.fill(value)
                plan = runtime.plan([Stage("step", [graph], precision="auto", repeats=repeats)])
                runtime.begin(plan)
                for _ in range(2):
                    launches.clear()
                    yield runtime.run(graph, {"x": x, "text": prompt})["out"], len(launches)
                assert runtime.peak_bytes == plan.forecast.peak_bytes

    (results, counts), (expected, usual) = (zip(*jobs(each), strict=True) for each in (True, False))
    assert np.array_equal(results, expected) and not np.allclose(results[3], results[5])
    assert counts[1] == counts[3] == counts[5] < usual[1]
    assert counts[1] < counts[2] < counts[0] == counts[4]


@only_portable
def test_weights_are_kept_only_if_the_whole_job_still_fits(discrete):
    step, other = network(np.ones(WIDTH, "f4")), network(np.ones(WIDTH, "f4"))

    def plan(memory, repeats=True):
        with closing(Runtime(**discrete, memory=memory)) as runtime:
            return runtime.plan([Stage("text", [other]), Stage("step", [step], repeats=repeats)])

    def keeps(plan):
        return plan.plans[1].layouts[0].schedule.prologue > 0

    memory = 16 << 20
    while keeps(roomy := plan(memory)):
        assert roomy.forecast.peak_bytes <= memory
        memory = roomy.forecast.peak_bytes - 1
    assert memory < 16 << 20 and roomy.forecast == plan(memory, repeats=False).forecast
    assert roomy.forecast.verdict == "fits"

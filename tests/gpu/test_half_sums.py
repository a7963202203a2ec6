"""Matmuls that sum in f16: their error at every size of number, and where they are used."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from calotype.gpu import checks, tuning
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.matmul_tiles import PORTABLE_HALF
from calotype.gpu.trials import Trials
from calotype.graph import ops
from calotype.graph.tensor import Graph
from calotype.runtime import Runtime, Stage, devices
from tests.conftest import only_portable
from tests.graph.test_eight_bit import activations, error, stored


@pytest.fixture
def halving(path_options, monkeypatch):
    """A runtime on a GPU that is faster in f16."""

    def executor(device, _, max_buffer):
        tiles = replace(tuning.plainest(device), half=[PORTABLE_HALF[1]])
        return GpuExecutor(device, tuning.assuming(tiles), max_buffer)

    monkeypatch.setattr(devices, "GpuExecutor", executor)
    with closing(Runtime(**path_options)) as runtime:
        yield runtime


@only_portable
@pytest.mark.parametrize("size", [1e-2, 1, 1e4, 1e7])
@pytest.mark.parametrize("precision", ["auto", "exact"])
def test_the_error_stays_under_that_of_bf16(halving, precision, size):
    (x, xs), (w, ws) = activations(1, 70, 328), stored(72, 328, "F16")
    xs *= np.float32(size)
    graph = Graph("test", {"out": ops.linear(x, w)})
    plan = halving.plan([Stage("test", [graph], precision=precision)])
    halving.begin(plan)
    relative = error(halving.run(graph, {"x": xs})["out"], xs @ ws.T)
    assert plan.plans[0].is_exact == (precision == "exact")
    assert relative < 4e-4 if precision == "exact" else 4e-4 < relative < 2.5e-3  # bf16: 2.9e-3


@only_portable
def test_a_convolution_in_f16(halving):
    check = checks.convolution_check(PORTABLE_HALF[-1])
    with closing(Trials(halving._executor.device)) as trials:
        assert check.passes(trials)

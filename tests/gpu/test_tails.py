"""A last wave that would be nearly empty is cut finer, with the same result."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from calotype.gpu import matmuls, tails
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.tiles import choose_attention
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.runtime import Runtime, Stage, devices
from tests.conftest import only_matrix
from tests.graph.test_eight_bit import activations, error, stored
from tests.support.gpus import pretend_tuning, scoring_in_half, untuned


def in_waves(tuning, wave):
    speeds = [
        replace(each, wave=wave, seconds=(seconds, 2 * seconds))
        for each in tuning.speeds
        for seconds in [each.seconds[0] * wave / each.wave]
    ]
    return replace(tuning, speeds=tuple(speeds))


@pytest.fixture
def tuned():
    return untuned


@pytest.fixture
def run(path_options, monkeypatch, tuned):
    """On a GPU whose waves are 8 workgroups. Gives the result, and the kernels that made it."""

    def executor(device, _, max_buffer):
        return GpuExecutor(device, replace(in_waves(tuned(device), 8), bandwidth=1e12))

    def run(tensor, **inputs):
        graph = Graph("test", {"out": tensor})
        runtime.begin(runtime.plan([Stage("test", [graph], precision="auto")]))
        result = runtime.run(graph, inputs)["out"]
        return result, [each.kernel.split()[0] for each in runtime.profile(graph)]

    monkeypatch.setattr(devices, "GpuExecutor", executor)
    with closing(Runtime(**path_options)) as runtime:
        yield run


@only_matrix
@pytest.mark.parametrize(
    ("tuned", "kernel"), [(untuned, "attention_matrix"), (scoring_in_half, "attention_half")]
)
def test_attention_with_a_tail(run, monkeypatch, kernel):
    monkeypatch.setattr(tails, "MOST_THREADS", 16)
    monkeypatch.setattr(tails, "_OVERHEAD_KEYS", 0)
    shapes = {"q": (1, 30, 18 * 16), "k": (1, 101, 9 * 16), "v": (1, 101, 9 * 16), "bias": (101,)}
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    inputs["bias"][:30], inputs["bias"][60:] = 0, -1e30  # the last part is all hidden
    q, k, v, bias = (placeholder(*each) for each in shapes.items())
    attended = ops.attention(q, k, v, 18, key_bias=bias)
    result, kernels = run(attended, **inputs)
    assert kernels[-3:] == [kernel, kernel, "merge"]
    assert error(result, Runtime("cpu").run(Graph("test", {"out": attended}), inputs)["out"]) < 2e-3


@only_matrix
@pytest.mark.parametrize(("depth", "last"), [(1024, "map"), (64, "matmul_matrix")])
def test_a_matmul_with_a_tail(run, monkeypatch, depth, last):
    monkeypatch.setattr(matmuls, "rows_before_tail", lambda *given, **manner: 128)
    (x, xs), (w, ws) = activations(1, 150, depth), stored(64, depth, "F16")
    gate, gates = stored(1, 64, "F32", 8)
    result, kernels = run(ops.residual(x.narrow(-1, 0, 64), ops.linear(x, w) * gate), x=xs)
    assert kernels.count("matmul_matrix") == 2 and kernels[-1] == last
    assert error(result, xs[..., :64] + xs @ ws.T * gates) < 1e-3


def test_only_a_matmul_with_a_nearly_empty_wave_is_cut():
    tuning = in_waves(pretend_tuning(300e12, 2.5e12), 132)
    tile = tuning.speeds[1].tile
    rows, sizes = 33 * tile.rows, (16 * tile.columns, 15360)  # exactly four waves
    for more, before in (0, rows), (tile.rows, rows), (8 * tile.rows, rows + 8 * tile.rows):
        assert tails.rows_before_tail(tuning, rows + more, *sizes, eight_bit=True) == before


def test_only_a_nearly_empty_wave_is_cut():
    tuning = in_waves(pretend_tuning(300e12, 2.5e12), 132)
    tile = choose_attention(tuning, 128)
    assert tails.cut_attention(tuning, tile, 4352, 4352, 24, 1).heads == 23  # 6.2 waves
    assert tails.cut_attention(tuning, tile, 4224, 4224, 24, 1) is None  # exactly 6

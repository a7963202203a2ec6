"""Attention that scores in f16: its error where f16 suffices and where it does not."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from calotype.gpu import checks
from calotype.gpu.attention_tiles import HalfAttention, portable_half_attention
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.tiles import choose_attention
from calotype.gpu.trials import Trials
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.runtime import Runtime, Stage, devices
from tests.conftest import on_a_gpu, only_matrix, only_portable
from tests.graph.test_eight_bit import error
from tests.support.gpus import GEFORCE, pretend_tuning, scoring_in_half

KEYS, WIDTH = 83, 16
IN_HALF = {"matrix": "attention_half", "portable": "attention_portable in f16"}


@pytest.fixture
def runtime(path_options, monkeypatch):
    def executor(device, _, max_buffer):
        return GpuExecutor(device, scoring_in_half(device), max_buffer)

    monkeypatch.setattr(devices, "GpuExecutor", executor)
    with closing(Runtime(**path_options)) as runtime:
        yield runtime


def attend(runtime, change, precision="auto", **options):
    """The error, whether the plan calls itself exact, and the kernels."""
    random = np.random.default_rng(0)
    shapes = {
        "q": (2, 21, 2 * WIDTH),
        "k": (2, KEYS, WIDTH),
        "v": (2, KEYS, WIDTH),
        "bias": (KEYS,),
    }
    inputs = {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    inputs["bias"][:] = 0
    change(**inputs)
    q, k, v, bias = (placeholder(*each) for each in shapes.items())
    graph = Graph("test", {"out": ops.attention(q, k, v, 2, key_bias=bias, **options)})
    plan = runtime.plan([Stage("test", [graph], precision=precision)])
    runtime.begin(plan)
    result = runtime.run(graph, inputs)["out"]
    names = [each.kernel for each in runtime.profile(graph)]
    kernels = {name.split()[0] + " in f16" * ("in f16" in name) for name in names}
    return error(result, Runtime("cpu").run(graph, inputs)["out"]), plan.plans[0].is_exact, kernels


def as_it_is(q, k, v, bias):
    pass


def with_biases(q, k, v, bias):
    bias[20:40], bias[50:60] = -1e30, 2


def hidden_at_first(q, k, v, bias):
    bias[:40] = -1e30


def ever_louder(q, k, v, bias):
    q[..., ::WIDTH], k[..., 0] = 4, np.arange(KEYS) // 16 * 8


def far_from_zero(q, k, v, bias):
    """All scores are about 1,000, where f16 has steps of a half."""
    q[..., ::WIDTH], k[..., 0] = 64, 64


def far_below_zero(q, k, v, bias):
    q[..., ::WIDTH], k[..., 0] = 64, -64


def with_more_headroom(q, k, v, bias):
    """Scaled to fit one number, the sums would underflow."""
    q[..., ::WIDTH], k[0, 0, 0] = 0, 1e8


def with_large_values(q, k, v, bias):
    """Their sum overflows f16."""
    v += 30000


@on_a_gpu
@pytest.mark.parametrize(
    "change",
    [
        as_it_is,
        with_biases,
        hidden_at_first,
        ever_louder,
        far_from_zero,
        far_below_zero,
        with_more_headroom,
        with_large_values,
    ],
)
def test_the_error_stays_under_that_of_bf16(runtime, change):
    relative, is_exact, kernels = attend(runtime, change)
    assert IN_HALF[runtime.path] in kernels
    assert not is_exact
    assert relative < 2.5e-3  # bf16: 2.9e-3 for each operand


@on_a_gpu
def test_exact_scores_in_f32(runtime):
    relative, is_exact, kernels = attend(runtime, as_it_is, "exact")
    assert f"attention_{runtime.path}" in kernels
    assert IN_HALF[runtime.path] not in kernels
    assert is_exact
    assert relative < 6e-4


@only_matrix
def test_early_values_pass_the_check(runtime):
    tile = runtime._executor.tuning.attention[40][0]
    assert isinstance(tile, HalfAttention)
    with closing(Trials(runtime._executor.device)) as trials:
        assert checks.attention_check(replace(tile, early_values=True), 24).passes(trials)


@only_portable
@pytest.mark.parametrize(("width", "pinned"), [(40, ()), (80, ()), (64, (8,)), (128, (8,))])
def test_portable_tiles_pass_the_check(runtime, width, pinned):
    tile = replace(portable_half_attention(width, pinned)[-1], lanes=0)
    with closing(Trials(runtime._executor.device)) as trials:
        assert checks.attention_check(tile, width).passes(trials)


def test_the_largest_tiles_only_where_they_fill_a_wave():
    tuning = pretend_tuning(300e12, 2.5e12, [replace(each, half_sums=True) for each in GEFORCE])
    tuning = replace(tuning, attention={128: tuning.attention[128][::-1]})
    chosen = [choose_attention(tuning, 128, groups * 256) for groups in (0, 16, 30, 300)]
    assert [isinstance(tile, HalfAttention) for tile in chosen] == [False, False, True, True]

"""Steps that take over from their neighbours: that they do, and that they compute the same."""

from dataclasses import replace

import numpy as np
import pytest

from calotype.compiler import wide_heads
from calotype.compiler.steps import (
    Assemble,
    GroupNorm,
    Matmul,
    Norm,
    Rope,
    RoundedSum,
    Softmax,
    StackedRopes,
    TwoNorms,
)
from calotype.formats.tensors import computed
from calotype.gpu.tiles import Tuning
from calotype.graph import ops
from calotype.graph.tensor import LowRank, concat, variable, weight
from tests.conftest import on_a_gpu, only_matrix, only_portable
from tests.graph.test_eight_bit import activations, eight_bit_product, error, run_planned, stored
from tests.graph.test_ops import convolved, normalised, sigmoid


def run(*given, **named):
    """The result, and the steps that made it."""
    result, plan = run_planned(*given, **named)
    return result, plan.layouts[0].schedule.instructions


def of_kind(steps, kind):
    return [step for step in steps if isinstance(step, kind)]


def with_lora(base, strength, deviation=1.0):
    """As a LoRA patches it, and the change at strength 1."""
    up, ups = stored(base.rows, 8, "F16", deviation)
    down, downs = stored(8, base.channels, "F16", deviation)
    turned = weight(computed(object(), downs.T.shape, lambda: downs.T.copy()))
    row = variable(strength)
    patched = base + ops.linear(up, turned) * row
    return replace(patched, low_rank=LowRank(base, up, down * row)), ups @ downs


@only_portable
@pytest.mark.parametrize(("depth", "group"), [(768, 256), (192, 64), (48, 16)])
def test_a_norm_rounds_its_own_output(path_options, depth, group):
    (x, xs), (w, ws) = activations(1, 70, depth), stored(40, depth, "F16")
    xs += 100  # a large mean must not cancel the variance
    (gain, gains), (shift, shifts) = stored(1, depth, "F32", 30), stored(1, depth, "F32", 9)
    both = ops.linear(ops.layer_norm(x, 1e-5) * gain + shift, w) + ops.linear(
        ops.rms_norm(x - 100, 1e-5), w
    )
    result, steps = run(path_options, both, xs)
    rms = (xs - 100) / np.sqrt(np.mean((xs - 100) ** 2, -1, keepdims=True))
    normed = normalised(xs, -1) * gains + shifts, rms
    assert [step.rotation for step in of_kind(steps, Norm)] == [group, group]
    assert error(result, sum(eight_bit_product(each, ws, group) for each in normed)) < 3e-3


@only_matrix
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_two_weights_make_one_gated_product(path_options, precision):
    x, xs = activations(1, 150, 64)
    (first, firsts), (second, seconds) = stored(72, 64, "Q4_0"), stored(72, 64, "Q8_0", 0.1)
    gated = ops.silu(ops.linear(x, second)) * ops.linear(x, first)
    result, steps = run(path_options, gated, xs, precision)
    values, gates = (
        eight_bit_product(xs, each, 64) if precision == "fast" else xs @ each.T
        for each in (firsts, seconds)
    )
    assert [step.gated for step in of_kind(steps, Matmul)] == [True]
    assert error(result, values * gates * sigmoid(gates)) < 3e-3


@only_portable
@pytest.mark.parametrize("max_buffer", [None, 1 << 14])
def test_a_lora_is_added_as_its_weight_is_rounded(path_options, max_buffer):
    x, xs = activations(1, 20, 256)
    (w, ws), (plain, plains) = stored(120, 256, "Q4_0"), stored(24, 256, "Q4_0")
    patched, change = with_lora(w, np.full(256, 0.5, "f4"))
    layers = patched.narrow(0, 16, 96), concat([plain, patched], axis=0)
    both = concat([ops.linear(x, each) for each in layers])
    result, steps = run(path_options, both, xs, max_buffer=max_buffer)
    merged = ws + 0.5 * change
    expected = eight_bit_product(xs, np.vstack([merged[16:112], plains, merged]), 256)
    assert of_kind(steps, RoundedSum) and all(each.eight_bit for each in of_kind(steps, Matmul))
    assert error(result, expected) < 3e-3


@only_portable
def test_a_faint_lora_survives_rounding_on_average(path_options):
    (x, xs), (w, _) = activations(1, 256, 256), stored(1024, 256, "Q4_0")
    xs[..., 3] /= 30
    patched, change = with_lora(w, np.ones(256, "f4"), deviation=0.045)
    assert change.std() < 0.1 * 3 / 16 / 127  # a tenth of a code
    (plain, _), (result, _) = (run(path_options, ops.linear(x, each), xs) for each in (w, patched))
    effect = xs @ change.T
    assert np.vdot(result - plain, effect) / np.vdot(effect, effect) == pytest.approx(1, abs=0.05)


@on_a_gpu
@pytest.mark.parametrize(("wrap", "max_buffer"), [(False, None), (True, 4608), (False, 9216)])
def test_a_convolution_after_upsampling_has_four_taps(path_options, wrap, max_buffer):
    (x, xs), (w, ws) = activations(2, 5, 35, 16), stored(8, 16 * 9, "F16")
    enlarged = ops.conv(x, w, upsample_to=(10, 70), wrap=wrap)
    result, steps = run(path_options, enlarged, xs, "exact", max_buffer=max_buffer)
    expected = convolved(xs.repeat(2, 1).repeat(2, 2), ws.reshape(8, 16, 3, 3), wrap=wrap)
    assert any(step.folded for step in of_kind(steps, Assemble))
    assert sum(step.operations for step in of_kind(steps, Matmul)) == 2 * result.size * 4 * 16
    assert error(result, expected) < 1e-3


@only_portable
@pytest.mark.parametrize(
    ("channels", "max_buffer", "is_whole"),
    [
        (80, None, True),
        (240, None, True),
        (128, None, True),
        (32, None, False),
        (80, 1 << 15, False),
    ],
)
@pytest.mark.parametrize("fewest_lanes", [0, 8])
def test_a_small_group_norm_is_one_step(
    path_options, monkeypatch, fewest_lanes, channels, max_buffer, is_whole
):
    monkeypatch.setattr(Tuning, "fewest_lanes", property(lambda self: fewest_lanes))
    x, xs = activations(2, 333, channels)
    xs[1] += np.arange(channels, dtype="f4") / 9
    (gain, gains), (bias, biases) = (stored(1, channels, "F32", 9) for _ in range(2))
    normed = ops.silu(ops.group_norm(x, 8, 1e-5, gain, bias))
    result, steps = run(path_options, normed, xs, "exact", max_buffer=max_buffer)
    expected = normalised(xs.reshape(2, 333, 8, -1), (1, 3)).reshape(xs.shape) * gains + biases
    assert bool(of_kind(steps, GroupNorm)) == is_whole
    assert error(result, expected * sigmoid(expected)) < 1e-5


@only_portable
@pytest.mark.parametrize("max_buffer", [None, 1 << 16])
def test_a_wide_head_is_two_matmuls(path_options, monkeypatch, max_buffer):
    monkeypatch.setattr(wide_heads, "_NARROWEST", 16)
    x, xs = activations(1, 2051, 16)
    result, steps = run(
        path_options,
        ops.attention(x.narrow(1, 0, 20), x, x, 1),
        xs / 4,
        "exact",
        max_buffer=max_buffer,
    )
    keys = (xs[0] / 4).astype("f2").astype("f8")
    scores = keys[:20] @ keys.T / 4
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    assert of_kind(steps, Softmax) and scores.max() > 88  # too much for exp in f32
    assert error(result, weights / weights.sum(-1, keepdims=True) @ keys) < 1e-3


def rms_normalised(values):
    return values / np.sqrt(np.mean(values**2, -1, keepdims=True) + 1e-5)


@on_a_gpu
@pytest.mark.parametrize(("depth", "group"), [(768, 256), (48, 16)])
def test_a_norm_that_joins_a_stream_rounds_the_next_norm_too(path_options, depth, group):
    (x, xs), (w, ws) = activations(1, 70, depth), stored(depth, depth, "F16")
    (first, firsts), (second, seconds) = (stored(1, depth, "F32", n) for n in (30, 20))
    stream = ops.residual(x, ops.rms_norm(x * x, 1e-5) * first)
    branch = ops.linear(ops.rms_norm(stream, 1e-5) * second, w)
    both = concat([branch, ops.residual(stream, branch)])
    result, steps = run(path_options, both, xs)
    branches, sums = np.split(result, 2, axis=-1)
    streams = xs + rms_normalised(xs * xs) * firsts
    assert of_kind(steps, TwoNorms) and not of_kind(steps, Norm)
    expected = eight_bit_product(rms_normalised(streams) * seconds, ws, group)
    assert error(branches, expected) < 4e-3
    assert error(sums - branches, streams) < 2e-4


@only_portable
def test_two_streams_are_turned_straight_into_one_sequence(path_options):
    x, xs = activations(1, 70, 64)
    (cos, cosines), (sin, sines) = (stored(70, 32, "F32", n) for n in (5, 3))
    runs = (30, 40), (0, 30)
    turned = [
        ops.rope(x.narrow(1, *at), cos.narrow(0, *at), sin.narrow(0, *at), interleaved=False)
        for at in runs
    ]
    result, steps = run(path_options, concat(turned, axis=1), xs)
    heads = xs.reshape(70, 2, 32)
    partners = np.concatenate([-heads[..., 16:], heads[..., :16]], -1)
    expected = (heads * cosines[:, None] + partners * sines[:, None]).reshape(xs.shape)
    assert of_kind(steps, StackedRopes) and not of_kind(steps, Rope)
    assert error(result, np.roll(expected, 40, axis=1)) < 1e-6

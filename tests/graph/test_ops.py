"""Every op on every path, whole and split, against its definition in float64."""

import itertools
import math
from contextlib import closing
from unittest import mock

import gguf
import numpy as np
import pytest

from calotype.cpu import kernels
from calotype.formats.encodings import ENCODINGS, F16
from calotype.formats.tensors import computed
from calotype.graph import ops
from calotype.graph.tensor import Graph, concat, placeholder, variable, weight
from calotype.networks.windows import Windows, relative_index
from calotype.runtime import Runtime

_names = itertools.count()


class Case:
    """Makes each tensor together with its values."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.inputs = {}

    def input(self, *shape, scale=1.0, fixed=False):
        name = f"input {len(self.inputs)}"
        self.inputs[name] = (self.random.standard_normal(shape) * scale).astype("f4")
        return placeholder(name, shape, fixed=fixed), self.inputs[name].astype("f8")

    def weight(self, *shape):
        values = (self.random.standard_normal(shape) / math.prod(shape[1:]) ** 0.5).astype("f2")
        return weight(computed(next(_names), shape, lambda: values, F16)), values.astype("f8")

    def check(self, runtime, tensor, expected):
        result = runtime.run(Graph("test", {"out": tensor}), self.inputs)["out"]
        assert result.shape == expected.shape
        tolerance = 1e-4 if runtime.path == "cpu" else 3e-3
        error = float(np.abs(result - expected).max() / np.abs(expected).max())
        assert error <= tolerance


@pytest.fixture
def case():
    return Case()


@pytest.fixture(params=[None, 8192], ids=["whole", "split"])
def runtime(request, path_options):
    runtime = Runtime(**path_options, max_buffer=request.param)
    yield runtime
    runtime.close()


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def normalised(x, axes, centre=True):
    x = x - x.mean(axes, keepdims=True) * centre
    return x / np.sqrt((x**2).mean(axes, keepdims=True) + 1e-5)


def convolved(x, w, stride=1, padding=(1, 1), wrap=False):
    framed = np.pad(x, [(0, 0), padding, padding, (0, 0)], "wrap" if wrap else "constant")
    patches = np.lib.stride_tricks.sliding_window_view(framed, (3, 3), axis=(1, 2))
    return np.einsum("bhwcij,ocij->bhwo", patches[:, ::stride, ::stride], w)


def attended(q, k, v, heads, bias=0.0):
    width = q.shape[-1] // heads
    q, k, v = (x.reshape(*x.shape[:2], -1, width) for x in (q, k, v))
    k, v = (np.repeat(x, heads // x.shape[2], axis=2) for x in (k, v))
    scores = np.einsum("bqhc,bkhc->bhqk", q, k) / width**0.5 + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("bhqk,bkhc->bqhc", weights, v).reshape(*q.shape[:2], -1)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 40, 24), (2, 5, 9), (37, 3, 5), (70, 72, 136), (150, 200, 43), (9, 232, 16)],
)
def test_linear_with_a_full_epilogue(runtime, case, rows, inputs, outputs):
    x, xs = case.input(2, rows, inputs)
    w, ws = case.weight(outputs, inputs)
    b, bs = case.weight(outputs)
    gate, gates = case.input(2, outputs)
    skip, skips = case.input(2, rows, outputs)
    hidden = xs @ ws.T + bs
    expected = np.maximum(hidden * sigmoid(hidden) * gates[:, None] + skips, 0)
    case.check(runtime, ops.relu(skip + ops.silu(ops.linear(x, w, b)) * gate), expected)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(70, 24, 40), (9, 72, 136)])
def test_gated_linear(runtime, case, rows, inputs, outputs):
    x, xs = case.input(2, rows, inputs)
    w, ws = case.weight(2 * outputs, inputs)
    b, bs = case.weight(2 * outputs)
    skip, skips = case.input(2, rows, outputs)
    values, gates = (ops.linear(x, *half) for half in zip(w.split(2, 0), b.split(2), strict=True))
    expected, opening = np.split(xs @ ws.T + bs, 2, axis=-1)
    expected *= opening * sigmoid(opening)
    case.check(runtime, ops.silu(gates) * values + skip, expected + skips)


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("silu", lambda x: x * sigmoid(x)),
        ("quick_gelu", lambda x: x * sigmoid(1.702 * x)),
        ("gelu", lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        ("gelu_tanh", lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        ("relu", lambda x: np.maximum(x, 0)),
        ("leaky_relu", lambda x: np.maximum(x, 0.2 * x)),
        ("sigmoid", sigmoid),
        ("tanh", np.tanh),
    ],
)
def test_activations(runtime, name, definition):
    values = np.r_[np.linspace(-12, 12, 396), -1e7, 1e7, -100, 100].astype("f4").reshape(-1, 8)
    graph = Graph("test", {"out": getattr(ops, name)(placeholder("x", values.shape))})
    result = runtime.run(graph, {"x": values})["out"]
    np.testing.assert_allclose(result, definition(values.astype("f8")), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "options"),
    [
        ((13, 9), 4, 16, {}),
        ((12, 11), 24, 3, {}),
        ((13, 10), 16, 40, {"stride": 2}),
        ((12, 10), 9, 8, {"stride": 2, "padding": (0, 1)}),
        ((7, 6), 16, 24, {"upsample_to": (14, 12)}),
        ((7, 6), 16, 24, {"upsample_to": (13, 11)}),
        ((1, 1), 8, 8, {}),
        ((13, 9), 24, 16, {"wrap": True}),
        ((12, 10), 24, 8, {"stride": 2, "padding": (0, 1), "wrap": True}),
        ((7, 6), 16, 24, {"upsample_to": (13, 11), "wrap": True}),
    ],
)
def test_convolution(runtime, case, size, inputs, outputs, options):
    x, xs = case.input(2, *size, inputs)
    w, ws = case.weight(outputs, inputs, 3, 3)
    b, bs = case.weight(outputs)
    shift, shifts = case.input(2, outputs)
    plain = dict(options)
    if seen := plain.pop("upsample_to", None):
        xs = xs.repeat(2, 1).repeat(2, 2)[:, : seen[0], : seen[1]]
    expected = convolved(xs, ws, **plain) + bs + shifts[:, None, None]
    case.check(runtime, ops.conv(x, w, b, **options) + shift, expected)


@pytest.mark.parametrize(
    ("size", "inputs", "seen", "max_buffer"),
    [
        ((18, 15), 68, None, None),
        ((17, 16), 328, None, None),
        ((25, 30), 64, (49, 60), None),
        ((67, 45), 64, None, 1 << 19),
        ((35, 23), 64, (70, 45), 1 << 19),
    ],
)
def test_numpys_fast_convolution_is_as_exact_as_f32(case, size, inputs, seen, max_buffer):
    x, xs = case.input(2, *size, inputs)
    w, ws = case.weight(72, inputs, 3, 3)
    if seen:
        xs = xs.repeat(2, 1).repeat(2, 2)[:, : seen[0], : seen[1]]
    graph = Graph("test", {"out": ops.conv(x, w, upsample_to=seen)})
    with mock.patch.object(kernels, "winograd", wraps=kernels.winograd) as fast:
        result = Runtime("cpu", max_buffer=max_buffer).run(graph, case.inputs)["out"]
    assert fast.called
    np.testing.assert_allclose(result, convolved(xs, ws), atol=5e-5)


@pytest.mark.parametrize("channels", [12, 64, 1000])
def test_modulated_layer_norm(runtime, case, channels):
    x, xs = case.input(2, 35, channels)
    scale, scales = case.input(2, channels)
    case.inputs["input 0"] += 100  # a large mean must not cancel the variance
    expected = normalised(xs, -1) * (1 + scales[:, None]) + 2
    case.check(runtime, ops.layer_norm(x, 1e-5) * (1 + scale) + 2.0, expected)


def test_a_norm_wider_than_a_workgroup_holds(path_options, case):
    x, xs = case.input(5, 9000)
    with closing(Runtime(**path_options)) as runtime:
        case.check(runtime, ops.layer_norm(x, 1e-5), normalised(xs, -1))


def test_rms_norm_of_each_head(runtime, case):
    x, xs = case.input(1, 50, 96)
    w, ws = case.weight(16)
    expected = normalised(xs[..., 48:].reshape(1, 50, 3, 16), -1, centre=False) * ws
    case.check(runtime, ops.rms_norm(x.split(2)[1], 1e-5, w), expected.reshape(1, 50, 48))


@pytest.mark.parametrize(("channels", "groups", "centre"), [(80, 8, True), (36, 36, False)])
def test_group_norm_spans_the_whole_image(runtime, case, channels, groups, centre):
    x, xs = case.input(2, 21, 17, channels)
    xs += np.linspace(0, 5, 21)[:, None, None]
    case.inputs["input 0"] = xs.astype("f4")
    (w, ws), (b, bs) = case.weight(channels), case.weight(channels)
    expected = normalised(xs.reshape(2, -1, groups, channels // groups), (1, 3), centre)
    result = ops.group_norm(x, groups, 1e-5, w, b, centre=centre)
    case.check(runtime, result, expected.reshape(xs.shape) * ws + bs)


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "key_heads", "width"),
    [(70, 77, 2, 2, 40), (33, 300, 4, 2, 16), (5, 1, 1, 1, 8), (40, 90, 1, 1, 160)],
)
def test_attention(runtime, case, queries, keys, heads, key_heads, width):
    q, qs = case.input(2, queries, heads * width)
    k, ks = case.input(2, keys, key_heads * width)
    v, vs = case.input(2, keys, key_heads * width)
    ks[:, -1] *= 6  # a late loud key makes the running softmax rescale
    case.inputs["input 1"] = ks.astype("f4")
    q16, k16 = (x.astype("f2").astype("f8") if runtime.path != "cpu" else x for x in (qs, ks))
    case.check(runtime, ops.attention(q, k, v, heads), attended(q16, k16, vs, heads))


@pytest.mark.parametrize("loudest", [60, 120, 400])
def test_attention_whose_scores_would_overflow(runtime, case, loudest):
    (q, _), (k, _), (v, vs) = (case.input(1, count, 16) for count in (4, 600, 600))
    qs, ks = np.zeros((1, 4, 16)), np.zeros((1, 600, 16))
    qs[0, :, 0], ks[0, :, 0] = (4, -4, 1, 0), 500  # a shift of all the keys changes nothing
    ks[0, 550, 0] += loudest
    case.inputs.update({"input 0": qs.astype("f4"), "input 1": ks.astype("f4")})
    case.check(runtime, ops.attention(q, k, v, 1), attended(qs, ks, vs, 1))


def test_attention_masks(runtime, case):
    count = 290
    (q, qs), (k, ks), (v, vs) = (case.input(1, count, 32) for _ in "qkv")
    offset, offsets = case.input(2, 2 * count - 1)
    hidden = np.where(np.arange(count) < 200, 0, -1e30).astype("f4")
    distance = np.arange(count) - np.arange(count)[:, None]
    bias = offsets[:, distance + count - 1] + hidden + np.where(distance > 0, -1e30, 0)
    result = ops.attention(q, k, v, 2, causal=True, key_bias=variable(hidden), offset_bias=offset)
    case.check(runtime, result, attended(qs, ks, vs, 2, bias))


@pytest.mark.parametrize("normed", [True, False])
@pytest.mark.parametrize("interleaved", [True, False])
def test_rope(runtime, case, interleaved, normed):
    x, xs = case.input(2, 45, 240)
    (cos, cosines), (sin, sines) = case.input(45, 48), case.input(45, 48)
    heads = xs.reshape(2, 45, 5, 48)
    if normed:
        gain, gains = case.weight(48)
        x, heads = ops.rms_norm(x, 1e-5, gain), normalised(heads, -1, centre=False) * gains
    pairs = heads.reshape(2, 45, 5, *((24, 2) if interleaved else (2, 24)))
    first, second = np.split(pairs, 2, axis := -1 if interleaved else -2)
    turned = np.concatenate([-second, first], axis).reshape(heads.shape)
    expected = (heads * cosines[:, None] + turned * sines[:, None]).reshape(xs.shape)
    case.check(runtime, ops.rope(x, cos, sin, interleaved=interleaved), expected)


def test_cutting_and_joining(runtime, case):
    (a, first), (b, second) = case.input(2, 30, 48), case.input(2, 17, 48)
    joined = concat([a, b], axis=1) * 2.0
    result = concat(joined.narrow(1, 20, 25).split([8, 40])[::-1])
    expected = np.roll(np.concatenate([first, second], 1)[:, 20:45] * 2, -8, axis=-1)
    case.check(runtime, result, expected)


@pytest.mark.parametrize("channels", [3, 44])
def test_taking_rows(runtime, case, channels):
    x, xs = case.input(2, 90, channels)
    index = case.random.integers(-1, 180, (3, 70))
    index[0, 0] = -1
    expected = xs.reshape(180, -1)[index] * (index >= 0)[..., None]
    case.check(runtime, ops.take(x, index), expected)


@pytest.mark.parametrize(("side", "border"), [(1, True), (3, False)])
def test_sampling_between_pixels(runtime, case, side, border):
    x, xs = case.input(1, 13, 11, 24)
    places = case.random.uniform(-3, 15, (1, 50, 2))
    (offsets, moves), (gains, factors) = (case.input(1, 50, n * side**2) for n in (2, 1))
    taps = np.indices((side, side)).reshape(2, -1).T
    at = places[0, :, None] + taps + moves.reshape(50, -1, 2)
    at = at.clip(0, (12, 10)) if border else at
    down, across = (
        np.maximum(1 - np.abs(at[..., axis, None] - np.arange(xs.shape[1 + axis])), 0)
        for axis in (0, 1)
    )
    expected = np.einsum("nty,ntx,yxc,nt->ntc", down, across, xs[0], factors[0]).reshape(1, 50, -1)
    case.check(runtime, ops.sample(x, places, offsets, gains, side=side, border=border), expected)


def test_the_mean(runtime, case):
    x, xs = case.input(1, 20, 15, 24)
    case.check(runtime, ops.mean(x + 1.0), xs.mean((1, 2))[None] + 1)


@pytest.mark.parametrize("shift", [0, 1])
def test_attention_within_windows(runtime, case, shift):
    x, xs = case.input(1, 11, 13, 48)
    table = case.random.standard_normal((25, 2)).astype("f4")
    pairs = table.T[:, relative_index((3, 3))].reshape(18, 9)
    windows = Windows(11, 13, (3, 3), (shift, shift))
    biases = {"key_bias": windows.key_bias, "pair_bias": variable(pairs.copy())}
    result = windows.join(ops.attention(*windows.split(x).split(3), 2, **biases))

    padded = np.pad(xs, [(0, 0), (0, 1), (0, 2), (0, 0)]).reshape(1, 180, 48)
    cells = np.indices((12, 15)).reshape(2, -1, 1)
    window, (down, across) = (cells - shift) // 3, (cells - cells.swapaxes(1, 2) + 2).clip(0, 4)
    bias = np.where((window == window.swapaxes(1, 2)).all(0), table.T[:, down * 5 + across], -1e9)
    expected = attended(*np.split(padded, 3, -1), 2, bias).reshape(1, 12, 15, 16)
    case.check(runtime, result, expected[:, :11, :13])


def test_computed_weights(runtime, case):
    x, xs = case.input(1, 6, 5, 8)
    (w, ws), (up, ups), (down, downs) = (
        case.weight(60, 8, 3, 3),
        *map(case.weight, (60, 72), (3, 3)),
    )
    (left, lefts), (right, rights) = case.weight(5, 4), case.weight(12, 18)
    column, columns = case.weight(60, 1)
    patched = (w + ops.linear(up, down) * 0.5 + ops.kron(left, right)) * column
    expected = (ws.reshape(60, -1) + ups @ downs.T * 0.5 + np.kron(lefts, rights)) * columns
    case.check(runtime, ops.conv(x, patched), convolved(xs, expected.reshape(ws.shape)))


@pytest.mark.parametrize("scale", [1e6, 1e10])
def test_activations_far_beyond_f16(runtime, case, scale):
    x, xs = case.input(1, 9, 8, 16, scale=scale)
    (first, firsts), (second, seconds) = case.weight(24, 16, 3, 3), case.weight(8, 24)
    case.check(runtime, ops.linear(ops.conv(x, first), second), convolved(xs, firsts) @ seconds.T)


def test_a_result_that_is_not_finite_stays_so(runtime, case):
    x, _ = case.input(1, 20, 16)
    case.inputs["input 0"][0, 3, 3] = np.inf
    graph = Graph(
        "test", {"out": ops.tanh(ops.layer_norm(ops.linear(x, case.weight(8, 16)[0]), 1))}
    )
    assert not np.isfinite(runtime.run(graph, case.inputs)["out"]).all()


def random_blocks(random, encoding, count):
    """Random bytes, less the blocks whose scales are not finite or are huge."""
    raw = random.integers(0, 256, (count * 40 // encoding.block_size, encoding.block_bytes), "u1")
    if encoding.dtype is None:
        with np.errstate(all="ignore"):
            values = gguf.dequantize(raw, gguf.GGMLQuantizationType[encoding.name])
    else:
        values = raw.view(encoding.dtype)
    with np.errstate(all="ignore"):
        values = values.astype("f8")
        largest = np.abs(values).max(1)
        kept = np.flatnonzero((largest < 450) & (largest > 1e-3))[: count // encoding.block_size]
    return raw[kept], values[kept].reshape(-1)


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
def test_weight_formats(path_options, case, encoding):
    """Blocks straddle the rows here, as they do in a reshaped GGUF tensor."""
    raw, values = random_blocks(case.random, encoding, 64 * 72)
    w = weight(computed(next(_names), (64, 72), lambda: raw, encoding))
    ws = values.reshape(64, 72)
    (few, fews), (many, manys) = case.input(2, 72), case.input(20, 72)
    image, images = case.input(1, 4, 5, 8)
    runtime = Runtime(**path_options)
    case.check(runtime, ops.linear(few, w), fews @ ws.T)
    case.check(runtime, ops.linear(many, w.narrow(0, 8, 40)), manys @ ws[8:48].T)
    if encoding.name in ("Q8_0", "Q4_K", "BF16"):
        case.check(runtime, ops.conv(image, w), convolved(images, ws.reshape(64, 8, 3, 3)))
    runtime.close()


def test_fixed_inputs_and_variables_are_noticed_when_they_change(runtime, case):
    (text, texts), (x, xs) = case.input(1, 9, 16, fixed=True), case.input(1, 9, 16)
    w, ws = case.weight(16, 16)
    strength = np.ones(16, "f4")
    graph = Graph("test", {"out": ops.attention(x, x, ops.linear(text, w) * variable(strength), 1)})

    def scale_of_result():
        result = runtime.run(graph, case.inputs)["out"]
        return round(float(np.median(result / attended(xs, xs, texts @ ws.T, 1))), 2)

    assert [scale_of_result(), scale_of_result()] == [1, 1]
    strength[:] = 3
    assert scale_of_result() == 3
    case.inputs["input 0"] = -case.inputs["input 0"]
    assert scale_of_result() == -3


def test_graphs_may_use_the_same_computed_weights_in_another_order(runtime, case):
    x, xs = case.input(6, 8)
    (a, first), (b, second) = case.weight(8), case.weight(8)
    case.check(runtime, ops.relu(x * a) * b, np.maximum(xs * first, 0) * second)
    case.check(runtime, ops.relu(x * b) * a, np.maximum(xs * second, 0) * first)


def test_a_patched_weight_that_is_cut_at_odd_rows(runtime, case):
    x, xs = case.input(9, 64)
    (w, ws), (up, ups), (down, downs) = case.weight(200, 64), *map(case.weight, (150, 64), (8, 8))
    patched = w.narrow(0, 20, 150) + ops.linear(up, down)
    case.check(runtime, ops.linear(x, patched), xs @ (ws[20:170] + ups @ downs.T).T)
    few, fews = case.input(2, 64)
    case.check(runtime, ops.linear(few, w.narrow(0, 3, 150)), fews @ ws[3:153].T)

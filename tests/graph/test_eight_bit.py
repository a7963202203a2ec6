"""8-bit matmuls against a numpy model of the same arithmetic, and the choice of their layers."""

import itertools
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from calotype.benchmark.subjects import SUBJECTS
from calotype.compiler.eight_bit import with_eight_bit_matmuls
from calotype.formats.encodings import ENCODINGS
from calotype.formats.quantise import encode
from calotype.formats.rows import row_encoding
from calotype.formats.tensors import computed
from calotype.graph import ops
from calotype.graph.tensor import Graph, LowRank, Op, concat, placeholder, weight
from calotype.runtime import Runtime, Stage
from tests.conftest import on_a_gpu, only_portable

_names = itertools.count()


def rotated(values, group):
    """By the definition, not by the code under test."""
    four = matrix = 0.5 - np.eye(4)[::-1]
    while len(matrix) < group:
        matrix = np.kron(matrix, four)
    return (values.reshape(-1, group) @ matrix).reshape(values.shape)


def eight_bit_product(x, w, group):
    def rounded(values):
        turned = rotated(values.astype("f8"), group)
        scales = np.abs(turned).max(-1, keepdims=True) / 127
        return np.rint(turned / scales) * scales

    return rounded(x) @ rounded(w).T


def stored(rows, columns, encoding, deviation=1.0, **fields):
    encoding = ENCODINGS.get(encoding, encoding)
    raw = encode(
        np.random.default_rng(rows)
        .normal(0, deviation / columns**0.5, rows * columns)
        .astype("f4"),
        encoding,
    )
    tensor = replace(computed(next(_names), (rows, columns), lambda: raw, encoding), **fields)
    return weight(tensor), tensor.array()


def activations(*shape):
    """With an outlier channel, as real ones have."""
    values = np.random.default_rng(0).standard_normal(shape).astype("f4")
    values[..., 3] *= 30
    return placeholder("x", shape), values


def run_planned(options, tensor, xs, precision="fast", **limits):
    graph = Graph("test", {"out": tensor})
    with closing(Runtime(**options, **limits)) as runtime:
        plan = runtime.plan([Stage("test", [graph], precision=precision)])
        runtime.begin(plan)
        result = runtime.run(graph, {"x": xs})["out"]
        assert runtime.peak_bytes == plan.forecast.peak_bytes
        return result, plan.plans[0]


def run(*given, **named):
    result, plan = run_planned(*given, **named)
    return result, plan.eight_bit


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@on_a_gpu
@pytest.mark.parametrize(
    ("depth", "group", "encoding", "max_buffer"),
    [
        (768, 256, "Q4_0", None),
        (192, 64, "Q4_0", None),
        (18432, 256, "Q4_0", None),
        (96, 16, "Q4_0", None),
        (768, 64, row_encoding("I8", 768, rotation=64), None),
        (768, 256, row_encoding("I8", 768, rotation=256), 1 << 15),
    ],
)
def test_kernels_equal_the_model(path_options, depth, group, encoding, max_buffer):
    (x, xs), (w, ws) = activations(1, 70, depth), stored(100, depth, encoding)
    result, used = run(path_options, ops.linear(x, w.narrow(0, 3, 90)), xs, max_buffer=max_buffer)
    expected = eight_bit_product(xs, ws[3:93], group)
    assert used
    # A code that lies on a tie may go either way, and Q4_0's few levels make many ties.
    assert error(result, expected) < (2e-3 if encoding == "Q4_0" else 2e-4)
    assert 5e-3 < error(xs @ ws[3:93].T, expected) < 2e-2


@only_portable
@pytest.mark.parametrize("max_buffer", [None, 1 << 15])
def test_joined_operands_are_rounded_without_being_joined(path_options, max_buffer):
    (x, xs), parts = activations(1, 70, 256), [stored(n, 256, "Q4_0") for n in (40, 24)]
    joined = concat([x.narrow(-1, 208, 48), x.narrow(-1, 0, 208)])
    product = ops.linear(joined, concat([tensor for tensor, _ in parts], axis=0))
    result, _ = run(path_options, product, xs, max_buffer=max_buffer)
    ws = np.concatenate([values for _, values in parts])
    assert error(result, eight_bit_product(np.roll(xs, 48, axis=-1), ws, 256)) < 2e-3


@only_portable
def test_a_lora_too_faint_to_change_a_code_keeps_its_full_effect(path_options):
    x, xs = activations(1, 70, 256)
    w, _ = stored(96, 256, row_encoding("I8", 256, rotation=256))
    (up, ups), (down, downs) = stored(96, 8, "F16", 0.05), stored(8, 256, "F16", 0.05)
    turned = weight(computed(next(_names), (256, 8), lambda: downs.T))
    patched = replace(w + ops.linear(up, turned), low_rank=LowRank(w, up, down))
    (plain, _), (result, used) = (
        run(path_options, ops.linear(x, each.narrow(0, 16, 80)), xs) for each in (w, patched)
    )
    assert used
    assert error(result - plain, xs @ (ups @ downs)[16:].T) < 0.01


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_exact_and_numpy_never_round(path_options, precision):
    (x, xs), (w, ws) = activations(1, 70, 256), stored(96, 256, "Q4_0")
    result, used = run(path_options, ops.linear(x, w), xs, precision)
    assert used == (precision == "fast" and path_options["device"] == "gpu")
    assert used == (error(result, xs @ ws.T) > 1e-3)


def rounded_weights(graph, precision, pays=lambda *sizes: True):
    tensors = with_eight_bit_matmuls(graph, precision, pays).tensors()
    products = [t for t in tensors if t.op is Op.LINEAR and "rotation" in t.attributes]
    leaves = Graph("weights", {n: t.inputs[1] for n, t in enumerate(products)}).tensors()
    return {t.attributes["stored"].identity for t in leaves if t.op is Op.WEIGHT}


@pytest.mark.parametrize(
    ("encoding", "fields", "in_auto", "in_fast"),
    [
        ("Q4_0", {}, True, True),
        ("Q6_K", {}, True, True),
        (row_encoding("I8", 256), {}, True, True),
        ("Q8_0", {}, False, True),
        ("F16", {}, False, True),
        (row_encoding("I8", 256), {"full_precision": True}, False, False),
    ],
)
def test_which_weights_are_rounded(encoding, fields, in_auto, in_fast):
    x, w = placeholder("x", (1, 70, 256)), stored(256, 256, encoding, **fields)[0]
    graph = Graph("test", {"out": x + ops.linear(x, w)})
    assert bool(rounded_weights(graph, "auto")) == in_auto
    assert bool(rounded_weights(graph, "fast")) == in_fast
    assert not rounded_weights(graph, "exact")
    assert not rounded_weights(graph, "fast", pays=lambda *sizes: False)


def test_auto_takes_the_blocks_of_a_denoiser_and_nothing_else():
    model = SUBJECTS["flux2-klein"].model()
    (graph,) = model.denoiser(model.text(["a fox"]), model.latent_shape(256, 256)).graphs
    rounded, tensors = rounded_weights(graph, "auto"), model.parts["denoiser"].tensors
    matrices = {name: each for name, each in tensors.items() if len(each.shape) == 2}
    in_blocks = {name for name in matrices if name.startswith(("double_blocks", "single_blocks"))}
    assert {name for name, each in matrices.items() if each.identity in rounded} == in_blocks

"""Random networks at ragged sizes give the same result split or tiled as whole."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from calotype.compiler.bands import split
from calotype.compiler.layout import lay_out
from calotype.compiler.lowering import lower
from calotype.compiler.order import order
from calotype.compiler.planner import StagePlan
from calotype.compiler.schedule import schedule
from calotype.cpu.executor import CpuExecutor
from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.graph import ops
from calotype.graph.tensor import Graph, concat, placeholder, weight

_names = itertools.count()


class Network:
    """Each layer takes an image and gives one."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.inputs, self.changing = {}, []

    def input(self, *shape, fixed=False):
        name = f"input {len(self.inputs)}"
        self.inputs[name] = self.random.standard_normal(shape, "f4")
        self.changing += [name] * (not fixed)
        return placeholder(name, shape, fixed=fixed)

    def weight(self, *shape):
        values = (self.random.standard_normal(shape) / math.prod(shape[1:]) ** 0.5).astype("f2")
        return weight(computed(("splitting", next(_names)), shape, lambda: values, F16))

    def conv(self, x, channels, **options):
        return ops.conv(
            x, self.weight(channels, x.channels, 3, 3), self.weight(channels), **options
        )

    def down(self, x, channels):
        padding = (0, 1) if min(x.shape[1:3]) > 1 and channels % 16 else (1, 1)
        return self.conv(x, channels, stride=2, padding=padding)

    def up(self, x, channels):
        height, width = (2 * side - side % 2 for side in x.shape[1:3])
        return self.conv(x, channels, upsample_to=(height, width)) if x.rows < 300 else x

    def residual(self, x, channels):
        gain, shift = self.weight(x.channels), self.weight(x.channels)
        hidden = self.conv(ops.silu(ops.group_norm(x, 4, 1e-2, gain, shift)), channels)
        return x + self.conv(hidden + self.input(x.shape[0], channels), x.channels)

    def skip(self, x, channels):
        return concat([ops.tanh(ops.linear(x, self.weight(channels, x.channels))), x])

    def modulated(self, x, channels):
        scale = ops.linear(self.input(x.shape[0], channels), self.weight(x.channels, channels))
        return ops.layer_norm(x, 1e-2) * (1 + scale) + self.input(*x.shape, fixed=True)

    def patched(self, x, channels):
        update = ops.linear(self.weight(channels, 3), self.weight(x.channels, 3))
        product = ops.kron(self.weight(channels // 4, 2), self.weight(4, x.channels // 2))
        kernel = self.weight(channels, x.channels) + update * 0.5 + product
        return ops.linear(x, kernel) * 0.5

    def cross_attention(self, x, channels):
        tokens = x.reshape(x.shape[0], x.rows // x.shape[0], x.channels)
        text = self.input(x.shape[0], channels + 3, 16, fixed=True)
        k, v = ops.linear(text, self.weight(2 * x.channels, 16)).split(2)
        return x + ops.attention(tokens, k, v, x.channels // 8).reshape(*x.shape)

    def prefixed(self, x, channels):
        """Fixed and changing tokens pass through the same weights."""
        tokens = x.reshape(x.shape[0], x.rows // x.shape[0], x.channels)
        kernel = concat([self.weight(8, x.channels) for _ in range(x.channels // 8)], axis=0)
        kernel, bias = kernel * 0.5, self.weight(x.channels)
        prefix = self.input(x.shape[0], channels, x.channels, fixed=True)
        q, k = (ops.linear(each, kernel, bias) for each in (tokens, prefix))
        return x + ops.attention(q, k, k, x.channels // 8).reshape(*x.shape)

    def joint_attention(self, x, channels):
        items, count = x.shape[0], x.rows // x.shape[0]
        text = self.input(items, channels - 3, x.channels, fixed=True)
        tokens = concat([text, x.reshape(items, count, x.channels)], axis=1)
        fused = concat([self.weight(rows, x.channels) for rows in (x.channels, 8, 8)], axis=0)
        q, k, v = ops.linear(tokens, fused).split([x.channels, 8, 8])
        cos, sin = (self.input(tokens.shape[1], 8, fixed=True) for _ in range(2))
        q = ops.rope(ops.rms_norm(q, 1e-2, self.weight(8)), cos, sin, interleaved=True)
        heads, keys = x.channels // 8, tokens.shape[1]
        biases = {"key_bias": self.input(keys), "offset_bias": self.input(heads, 2 * keys - 1)}
        attended = ops.attention(q, k, v, heads, causal=channels > 16, **biases)
        return attended.narrow(1, text.shape[1], count).reshape(*x.shape)


LAYERS = [name for name in vars(Network) if name[0] != "_" and name not in ("input", "weight")]


def runs(graph, lowered, room, network):
    """Two runs: the second changes all but the fixed inputs, so it skips the hoisted work."""
    executor, out = CpuExecutor(), graph.outputs["out"]
    ordered = order(lowered, hoist=room is None, scratch_for=executor.target.scratch_for)
    layout = lay_out(schedule(ordered, streamed=(), room=room), staging=0)
    executor.enter(StagePlan((layout,), (), 0, room is not None), (), lambda: False)
    changed = network.inputs | {name: -network.inputs[name] for name in network.changing}
    results = np.full((2, out.rows, out.channels), np.nan, "f4")
    for inputs, result in zip((network.inputs, changed), results, strict=True):
        executor.run(layout, inputs, {"out": result}, lambda: False)
    return results


@settings(max_examples=40)
@given(
    size=st.tuples(st.integers(1, 3), st.integers(1, 13), st.integers(1, 11)),
    layers=st.lists(
        st.tuples(st.sampled_from(LAYERS), st.sampled_from([8, 16, 24, 40])), min_size=1, max_size=3
    ),
    limit=st.integers(2048, 30_000),
    bands=st.sampled_from([None, 1, 3, 8]),
)
def test_split_or_tiled_equals_whole(size, layers, limit, bands):
    network = Network()
    x = network.input(*size, 16)
    for name, channels in layers:
        x = getattr(network, name)(x, channels)
    graph = Graph("test", {"out": x})
    # With room for everything, nothing is hoisted or parked.
    expected = runs(graph, lower(graph, CpuExecutor().target), 1 << 40, network)
    cut = split(lower(graph, CpuExecutor().target), limit=limit, band=limit // (bands or 1))
    results = runs(graph, cut, bands and 2 * limit, network)
    np.testing.assert_allclose(results, expected, atol=2e-4 * np.abs(expected).max())

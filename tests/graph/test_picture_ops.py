"""The ops of upscalers on every path, whole and split, against their definitions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from calotype.graph import ops
from tests.graph.test_ops import case, runtime  # noqa: F401

# ruff: noqa: F811


def patches(x, side, stride=1):
    framed = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
    return sliding_window_view(framed, (side, side), axis=(1, 2))[:, ::stride, ::stride]


@pytest.mark.parametrize(("side", "stride", "inputs"), [(7, 1, 2), (7, 4, 3), (5, 1, 8)])
def test_large_kernels_and_mish(runtime, case, side, stride, inputs):
    x, xs = case.input(1, 40, 7, inputs, scale=4)
    w, ws = case.weight(5, inputs, side, side)
    y = ops.conv(x, w, stride=stride, padding=(side // 2,) * 2, side=side)
    sums = np.einsum("bhwcij,ocij->bhwo", patches(xs, side, stride), ws)
    case.check(runtime, ops.mish(y), sums * np.tanh(np.logaddexp(0, sums)))


def test_depthwise(runtime, case):
    x, xs = case.input(2, 19, 11, 20)
    w, ws = case.weight(9 * 24)
    b, bs = case.weight(20)
    sums = np.einsum("bhwcij,ijc->bhwc", patches(xs, 3), ws.reshape(3, 3, 24)[..., :20])
    case.check(runtime, ops.depthwise(x, w, b) * x, (sums + bs) * xs)


def test_means(runtime, case):
    (x, xs), (y, ys), (z, zs) = (case.input(1, 23, 11, width) for width in (48, 48, 13))
    case.check(runtime, ops.mean(z + 0.5), zs.mean((1, 2))[None] + 0.5)
    products = np.einsum("rhi,rhj->hij", xs.reshape(-1, 3, 16), ys.reshape(-1, 3, 16)) / 253
    case.check(runtime, ops.mean_products(x, y, 3), products.reshape(48, 16))

"""Depth Anything's neck and head, under transformers' names.

The ops cannot resize, so each function ends where the host must move pixels. Level 0 is the finest.
"""

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, require
from calotype.graph.weights import Weights
from calotype.networks.host import derived
from calotype.system.arrays import Floats

#: How many pixels each way a level makes of one of the backbone's.
GROWTH = (4, 2, 1, 1)
LEVELS = len(GROWTH)


def reassembled(weights: Weights, level: int, x: Tensor) -> Tensor:
    """A level's features. Where it grows, each pixel holds its new pixels as [y, x, channel]."""
    w, growth = weights / "neck.reassemble_stage.layers" / level, GROWTH[level]
    x = w.linear("projection", x)
    if level == LEVELS - 1:
        return w.conv("resize", x, stride=2)
    if growth == 1:
        return x
    kernel, bias = w.stored("resize.weight"), w.stored("resize.bias")
    fits = kernel.shape == (x.channels, x.channels, growth, growth) and bias.shape == (x.channels,)
    require(fits, f"{x} does not fit {w.prefix}resize")
    outputs = growth**2 * x.channels

    def by_pixel() -> Floats:  # a transposed convolution whose stride is its kernel's size
        return kernel.array().transpose(2, 3, 1, 0)

    return ops.linear(
        x,
        derived("by pixel", [kernel], (outputs, x.channels), by_pixel),
        derived("by pixel", [bias], (outputs,), lambda: np.tile(bias.array(), growth**2)),
    )


def fused(weights: Weights, level: int, features: Tensor, coarser: Tensor | None) -> Tensor:
    """The original projects after enlarging. The order does not matter, and this is less work."""
    w = weights / "neck.fusion_stage.layers" / (LEVELS - 1 - level)
    x = weights.conv(f"neck.convs.{level}", features)
    if coarser is not None:
        x = coarser + _residual(w / "residual_layer1", x)
    return w.linear("projection", _residual(w / "residual_layer2", x))


def narrowed(w: Weights, x: Tensor) -> Tensor:
    return w.conv("head.conv1", x)


def nearness(w: Weights, x: Tensor) -> Tensor:
    return ops.relu(w.linear("head.conv3", ops.relu(w.conv("head.conv2", x))))


def _residual(w: Weights, x: Tensor) -> Tensor:
    return w.conv("convolution2", ops.relu(w.conv("convolution1", ops.relu(x)))) + x

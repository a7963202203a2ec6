"""Qwen-Image 2.1's VAE: Wan's layers in stages, each with a shortcut that has no weights.

The shortcuts were made for video, and fold time and space into channels. What is written here is
what they do to a single frame.
"""

import math

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks import wan_vae
from calotype.networks.host import derived
from calotype.system.arrays import Floats

#: Resampling is a convolution that mixes no channels, so it is done this many at a time.
_GROUP = 96
_CENTRE = ((0, 0, 0), (0, 1, 0), (0, 0, 0))
_MEAN_OF_FOUR = ((0.25, 0.25, 0), (0.25, 0.25, 0), (0, 0, 0))


def decode(weights: Weights, x: Tensor) -> Tensor:
    w = weights / "decoder"
    x = wan_vae.middle(w / "middle", w.conv("conv1", weights.linear("conv2", x)))
    stages = w.numbered("upsamples")
    for number, stage in enumerate(stages):
        before, size = x, (2 * x.shape[1], 2 * x.shape[2])
        for layer in stage.numbered("upsamples"):
            if "resample.1.weight" in layer:
                shortcut = _enlarged(before, x.channels, in_time=number < len(stages) - 2)
                x = layer.conv("resample.1", x, upsample_to=size) + shortcut
            else:
                x = wan_vae.residual(layer, x)
    return wan_vae.head(w / "head", x)


def encode(weights: Weights, x: Tensor) -> Tensor:
    """The latent's mean in the first half of the channels, its log variance in the second."""
    w = weights / "encoder"
    x = w.conv("conv1", x)
    for stage in w.numbered("downsamples"):
        shortcut = x
        for layer in stage.numbered("downsamples"):
            if "resample.1.weight" in layer:
                shortcut = _reduced(shortcut, x.channels)
                x = layer.conv("resample.1", x, stride=2, padding=(0, 1))
            else:
                x = wan_vae.residual(layer, x)
        x = x + shortcut
    return weights.linear("conv1", wan_vae.head(w / "head", wan_vae.middle(w / "middle", x)))


def _enlarged(x: Tensor, channels: int, *, in_time: bool) -> Tensor:
    """Twice as high and wide. Where the channels halve, each pair stood for two frames, of which
    the second is kept, or else for two rows."""
    _, height, width, _ = x.shape
    if channels == x.channels:
        return _repeated(x, (2 * height, 2 * width))
    require(2 * channels == x.channels, f"no shortcut takes {x} to {channels} channels")
    even, odd = (ops.linear(x, _every_other(first, channels)) for first in (0, 1))
    if in_time:
        return _repeated(odd, (2 * height, 2 * width))
    lines = concat([each.reshape(height, width, channels) for each in (even, odd)], axis=1)
    column = lines.reshape(1, lines.rows, 1, channels)  # in which only each pixel is repeated
    return _repeated(column, (2 * column.rows, 1)).reshape(1, 2 * height, 2 * width, channels)


def _reduced(x: Tensor, channels: int) -> Tensor:
    """Half as high and wide. Where the channels double, the even ones hold an earlier frame."""
    groups = x.split(x.channels // math.gcd(x.channels, _GROUP))
    kernel = _kernel(_MEAN_OF_FOUR, groups[0].channels)
    means = concat([ops.conv(group, kernel, stride=2, padding=(0, 1)) for group in groups])
    if channels == x.channels:
        return means
    require(channels == 2 * x.channels, f"no shortcut takes {x} to {channels} channels")
    shape = channels, x.channels
    return ops.linear(means, derived("to odd", (), shape, lambda: _identity(channels)[:, 1::2]))


def _repeated(x: Tensor, size: tuple[int, int]) -> Tensor:
    groups = x.split(x.channels // math.gcd(x.channels, _GROUP))
    kernel = _kernel(_CENTRE, groups[0].channels)
    return concat([ops.conv(group, kernel, upsample_to=size) for group in groups])


def _kernel(taps: tuple[tuple[float, ...], ...], channels: int) -> Tensor:
    def compute() -> Floats:
        return np.multiply.outer(_identity(channels), np.array(taps, np.float32))

    return derived(taps, (), (channels, channels, 3, 3), compute)


def _every_other(first: int, count: int) -> Tensor:
    shape = count, 2 * count
    return derived(("every other", first), (), shape, lambda: _identity(2 * count)[first::2])


def _identity(channels: int) -> Floats:
    return np.eye(channels, dtype=np.float32)

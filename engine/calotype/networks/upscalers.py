"""ESRGAN's RRDB network under Real-ESRGAN's names, Real-ESRGAN's Compact network, and SPAN."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from calotype.formats.tensors import Parameter
from calotype.graph import ops
from calotype.graph.tensor import Tensor, require
from calotype.graph.weights import Weights
from calotype.networks import ragged
from calotype.networks.host import derived
from calotype.system.arrays import Floats

_RESIDUAL_SHARE = 0.2
_DENSE_LAYERS = 5
_SPAN_BLOCKS = 6


def rrdb_body(w: Weights, pixels: Tensor) -> Tensor:
    """Features at the input's size."""
    x = _conv(w, "conv_first", pixels)
    for number in range(len(w.numbered("body"))):
        block, entering = w / "body" / number, x
        for name in ("rdb1", "rdb2", "rdb3"):
            x = _dense_block(block / name, x)
        x = x * _RESIDUAL_SHARE + entering
    # Computing the first layer again costs less than keeping it all that time.
    return _conv(w, "conv_body", x) + _conv(w, "conv_first", pixels)


def rrdb_head(w: Weights, x: Tensor) -> Tensor:
    """The enlarged picture. No pixel depends on features more than two pixels away."""
    number = 1
    while f"conv_up{number}.weight" in w:
        doubled = 2 * x.shape[1], 2 * x.shape[2]
        x, number = ops.leaky_relu(_conv(w, f"conv_up{number}", x, doubled)), number + 1
    return _conv(w, "conv_last", ops.leaky_relu(_conv(w, "conv_hr", x)))


def _dense_block(w: Weights, x: Tensor) -> Tensor:
    """Five layers, each of which reads the input and the outputs of all before it.

    Joining those would copy them again and again, for matmuls only 32 wide. Instead each is
    convolved once, into the running sums of all the layers that read it.
    """
    kernels = [w.stored(f"conv{n + 1}.weight") for n in range(_DENSE_LAYERS)]
    biases = [w.stored(f"conv{n + 1}.bias") for n in range(_DENSE_LAYERS)]
    inputs = x.channels
    for kernel, bias in zip(kernels, biases, strict=True):
        fits = len(bias.shape) == 1 and kernel.shape == (*bias.shape, inputs, 3, 3)
        require(fits, f"a layer of {w.prefix[:-1]} has the shape {kernel.shape}")
        inputs += kernel.shape[0]

    feature, first, sums = x, 0, _stacked(biases)
    for layer in range(_DENSE_LAYERS):
        reading = slice(first, first + feature.channels)
        sums = ops.conv(feature, _stacked(kernels[layer:], reading)) + sums
        if layer < _DENSE_LAYERS - 1:
            finished = kernels[layer].shape[0]
            feature, first = ops.leaky_relu(ragged.narrow(sums, 0, finished)), reading.stop
            sums = ragged.narrow(sums, finished, sums.channels - finished)
    return sums + x


def _stacked(layers: Sequence[Parameter], inputs: slice | None = None) -> Tensor:
    """A dense block's biases, or its kernels for some inputs, with the last layer scaled down."""

    def stack() -> Floats:
        *early, last = (each.array()[:, inputs] if inputs else each.array() for each in layers)
        return np.concatenate([*early, last * np.float32(_RESIDUAL_SHARE)])

    rows = sum(layer.shape[0] for layer in layers)
    if inputs is None:
        return derived("stacked", layers, (rows,), stack)
    return derived(
        ("stacked", inputs.start), layers, (rows, inputs.stop - inputs.start, 3, 3), stack
    )


def compact(w: Weights, x: Tensor) -> Tensor:
    """What to add to each pixel for each of the pixels that replace it.

    The stream is kept negated, because for n = -y, -PReLU(y) is n + (slope - 1)·relu(n), which is
    one step. Trained slopes pass both 0 and 1, so no maximum would serve.
    """
    count = len(w.numbered("body"))
    x = x * -1.0
    for number in range(count):
        layer = w / "body" / number
        if number % 2:
            x = ops.relu(x) * (layer["weight"] - 1.0) + x
        else:
            x = ops.conv(x, layer["weight"], layer["bias"] * -1.0)
    return x * -1.0


def span(w: Weights, x: Tensor) -> Tensor:
    """For each pixel, the pixels that replace it."""
    outputs = [_folded_conv(w / "conv_1", x)]
    for number in range(1, _SPAN_BLOCKS + 1):
        block, x = w / f"block_{number}", outputs[-1]
        early = ops.silu(_folded_conv(block / "c1_r", x))
        y = _folded_conv(block / "c3_r", ops.silu(_folded_conv(block / "c2_r", early)))
        attention = ops.sigmoid(y) + -0.5
        outputs.append((y + x) * attention)
    parts = (outputs[0], _folded_conv(w / "conv_2", outputs[-1]), outputs[1], early)
    mixed = ops.linear(reduce(ragged.join, parts), w["conv_cat.weight"], w["conv_cat.bias"])
    return _conv(w, "upsampler.0", mixed)


def _folded_conv(w: Weights, x: Tensor) -> Tensor:
    """SPAN trains a 1×1, a 3×3 and a 1×1 layer beside a 1×1 shortcut, which make one 3×3 layer.

    Where a file has those, its own `eval_conv` may be out of date.
    """
    stored = w["eval_conv.weight"], w["eval_conv.bias"]
    if "sk.weight" not in w and "conv.1.weight" not in w:
        return ops.conv(x, *stored)
    names = ("conv.0", "conv.1", "conv.2", "sk")
    kernels = [w.stored(f"{name}.weight") for name in names]
    biases = [w.stored(f"{name}.bias") for name in names]
    wide, wider, outputs, _ = (bias.shape[0] for bias in biases)
    shapes = [(wide, x.channels, 1, 1), (wider, wide, 3, 3), (outputs, wider, 1, 1)]
    shapes.append((outputs, x.channels, 1, 1))
    fits = [kernel.shape for kernel in kernels] == shapes and biases[3].shape == (outputs,)
    require(fits, f"the layers of {w.prefix[:-1]} do not follow each other")

    def kernel() -> Floats:
        before, middle, after, shortcut = (each.array() for each in kernels)
        folded: Floats = np.einsum(
            "ob,bayx,ai->oiyx", after[..., 0, 0], middle, before[..., 0, 0], optimize=True
        )
        folded[..., 1, 1] += shortcut[..., 0, 0]
        return folded

    def bias() -> Floats:
        before, middle, after, shortcut = (each.array() for each in biases)
        middle = middle + kernels[1].array().sum((2, 3)) @ before
        return np.asarray(kernels[2].array()[..., 0, 0] @ middle + after + shortcut, np.float32)

    folded = derived("folded", kernels, (outputs, x.channels, 3, 3), kernel)
    return ops.conv(x, folded, derived("folded", biases, (outputs,), bias))


def _conv(w: Weights, name: str, x: Tensor, upsample_to: tuple[int, int] | None = None) -> Tensor:
    return ops.conv(x, w[f"{name}.weight"], w[f"{name}.bias"], upsample_to=upsample_to)

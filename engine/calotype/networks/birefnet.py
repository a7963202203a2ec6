"""BiRefNet on a Swin backbone, under its authors' names. Level 0 is the finest."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks.host import batch_norm, derived
from calotype.networks.windows import Windows, relative_index
from calotype.system.arrays import Floats

PATCH, LEVELS = 4, 4
_EPS = 1e-5


def logits(
    weights: Weights, pixels: Tensor, patches: Sequence[Tensor], tiles: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Two terms of a sum: one at a quarter of the picture's size, and one at its own.

    `patches` are [1, rows, columns, colour·y·x] of the picture at full and at half size. `tiles`
    are the picture cut to each level's size, and stacked as channels.
    """
    full, half = (_swin(weights / "bb", each) for each in patches)
    levels = [concat([x, _resized(y, x)]) for x, y in zip(full, half, strict=True)]
    x = concat([_resized(level, levels[-1]) for level in levels])
    for block in weights.numbered("squeeze_module"):
        x = _decoder_block(block, x)
    w = weights / "decoder"
    for level in reversed(range(LEVELS)):
        seen = w / f"ipt_blk{level + 2}"
        x = concat([x, seen.conv("conv_out", seen.conv("conv1", tiles[level]))])
        x = _decoder_block(w / f"decoder_block{level + 1}", x)
        if level:
            gate = w / f"gdt_convs_{level + 1}"
            edges = _normed(gate / 1, gate.conv("0", x))
            x *= ops.sigmoid(w.linear(f"gdt_convs_attn_{level + 1}.0", ops.relu(edges)))
            finer = levels[level - 1]
            x = _resized(x, finer) + w.linear(f"lateral_block{level + 1}.conv", finer)
    return _head(w, x, pixels)


def _head(w: Weights, x: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The original joins 240 channels at full size. All that is linear, so it is folded."""
    names = ("conv1.weight", "conv1.bias", "conv_out.weight", "conv_out.bias")
    sources = [w.stored("conv_out1.0.weight"), *(w.stored(f"ipt_blk1.{name}") for name in names)]
    last, first, first_bias, second, second_bias = sources
    inner, outer, own = first.shape[0], second.shape[0], x.channels
    shapes = [(1, own + outer, 1, 1), (inner, 3, 3, 3), (inner,), (outer, inner, 3, 3), (outer,)]
    require([each.shape for each in sources] == shapes, "its last layers do not fit")

    def shares() -> Floats:
        return last.array().ravel()[own:]

    def by_tap() -> Floats:  # what each of the second convolution's taps makes of its inputs
        return np.tensordot(shares(), second.array(), 1).reshape(inner, 9).T

    taps = ops.conv(
        pixels,
        derived("taps", sources, (9, 27), lambda: by_tap() @ first.array().reshape(inner, 27)),
        derived("taps' bias", sources, (9,), lambda: by_tap() @ first_bias.array()),
    )
    fine = ops.conv(
        taps,
        derived("each its tap", (), (1, 81), lambda: np.eye(9, dtype=np.float32)),
        derived("bias", sources, (1,), lambda: shares()[None] @ second_bias.array()),
    )
    coarse = derived("coarse", [last], (1, own), lambda: last.array().ravel()[:own])
    return ops.linear(x, coarse, w["conv_out1.0.bias"]), fine


def _swin(w: Weights, patches: Tensor) -> list[Tensor]:
    x = w.layer_norm("patch_embed.norm", w.linear("patch_embed.proj", patches), _EPS)
    levels = []
    for level in range(LEVELS):
        layer = w / "layers" / level
        for number, block in enumerate(layer.numbered("blocks")):
            x = _swin_block(block, x, shifted=number % 2 == 1)
        levels.append(w.layer_norm(f"norm{level}", x, _EPS))
        if level < LEVELS - 1:
            rows = np.arange(x.rows).reshape(x.shape[:-1])
            x = concat([ops.take(x, rows[:, n % 2 :: 2, n // 2 :: 2]) for n in range(4)])
            x = layer.linear("downsample.reduction", layer.layer_norm("downsample.norm", x, _EPS))
    return levels


def _swin_block(w: Weights, x: Tensor, *, shifted: bool) -> Tensor:
    table = w.stored("attn.relative_position_bias_table")
    side, heads = (math.isqrt(table.shape[0]) + 1) // 2, table.shape[-1]
    require(table.shape == ((2 * side - 1) ** 2, heads), f"{w.prefix}attn has no square windows")
    size = side, side
    windows = Windows(x.shape[1], x.shape[2], size, (side // 2 * shifted,) * 2)
    bias = derived(
        "by pair",
        [table],
        (heads * side**2, side**2),
        lambda: table.array().T[:, relative_index(size)],
    )
    q, k, v = w.linear("attn.qkv", windows.split(w.layer_norm("norm1", x, _EPS))).split(3)
    attended = ops.attention(q, k, v, heads, pair_bias=bias, key_bias=windows.key_bias)
    x = ops.residual(x, w.linear("attn.proj", windows.join(attended)))
    hidden = ops.gelu(w.linear("mlp.fc1", w.layer_norm("norm2", x, _EPS)))
    return ops.residual(x, w.linear("mlp.fc2", hidden))


def _decoder_block(w: Weights, x: Tensor) -> Tensor:
    x = _pyramid(w / "dec_att", ops.relu(_normed(w / "bn_in", w.conv("conv_in", x))))
    return _normed(w / "bn_out", w.conv("conv_out", x))


def _pyramid(w: Weights, x: Tensor) -> Tensor:
    """Its branches are projected one by one and summed, which spares joining them."""
    mean = w.linear("global_avg_pool.1", ops.mean(x))
    branches = [
        _normed(each / "bn", _deformable(each / "atrous_conv", x))
        for each in (w / "aspp1", *w.numbered("aspp_deforms"))
    ]
    branches.append(_normed(w / "global_avg_pool.2", mean))
    parts = w["conv1.weight"].split([each.channels for each in branches])
    joined = reduce(add, map(ops.linear, map(ops.relu, branches), parts))
    return ops.relu(_normed(w / "bn1", joined))


def _deformable(w: Weights, x: Tensor) -> Tensor:
    side = w.shape("regular_conv.weight")[-1]
    corners = np.moveaxis(np.indices(x.shape[1:3]), 0, 2)[None] - side // 2

    def convolved(name: str, taps: Tensor) -> Tensor:
        kernel = w.stored(f"{name}.weight")
        require(kernel.shape[1:] == (x.channels, side, side), f"{x} does not fit {w.prefix}{name}")
        shape = kernel.shape[0], taps.channels
        matrix = derived("taps first", [kernel], shape, lambda: np.moveaxis(kernel.array(), 1, 3))
        return ops.linear(taps, matrix, w.get(f"{name}.bias"))

    plain = x if side == 1 else ops.sample(x, corners, side=side)
    offsets = convolved("offset_conv", plain)
    gains = ops.sigmoid(convolved("modulator_conv", plain)) * 2.0
    return convolved("regular_conv", ops.sample(x, corners, offsets, gains, side=side))


def _normed(w: Weights, x: Tensor) -> Tensor:
    """A model that was trained one picture at a time has no batch norms."""
    return batch_norm(w, x) if "running_mean" in w else x


def _resized(x: Tensor, like: Tensor) -> Tensor:
    """Bilinear, with the corner pixels staying in the corners."""
    if x.shape[1:3] == like.shape[1:3]:
        return x
    lines = (np.linspace(0, x.shape[axis] - 1, like.shape[axis]) for axis in (1, 2))
    return ops.sample(x, np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)[None])

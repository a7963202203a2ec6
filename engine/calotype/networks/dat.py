"""DAT, the Dual Aggregation Transformer: its blocks attend in turn within windows and across
channels, each with a depthwise convolution beside it."""

import math
from dataclasses import dataclass

import numpy as np

from calotype.formats.tensors import Parameter, StoredTensor, computed, pieces
from calotype.graph import ops
from calotype.graph.tensor import OCTET, Tensor, concat, require, table
from calotype.graph.weights import Weights
from calotype.networks.host import batch_norm, derived
from calotype.networks.windows import Windows, relative_index
from calotype.system.arrays import Floats

_EPS = 1e-5
_WINDOW = "layers.0.blocks.0.attn.attns.0.rpe_biases"
_LARGEST_WINDOW = 4096  # cells; the published ones have 256
#: The tensors of an attention layer that follow its heads, and along which axis.
_BY_HEAD = {
    **dict.fromkeys(("qkv.weight", "qkv.bias", "dwconv.0.weight", "dwconv.0.bias"), 0),
    **{f"dwconv.1.{name}": 0 for name in ("weight", "bias", "running_mean", "running_var")},
    **dict.fromkeys(("channel_interaction.4.weight", "channel_interaction.4.bias"), 0),
    **dict.fromkeys(("channel_interaction.1.weight", "spatial_interaction.0.weight"), 1),
    "proj.weight": 1,
}


@dataclass(frozen=True)
class _Heads:
    """Kernels need heads in multiples of eight, so the weights pad each with zeros."""

    count: int
    width: int

    @property
    def padded(self) -> int:
        return self.width + -self.width % OCTET

    def spread(self, values: Floats, axis: int = 0) -> Floats:
        heads = np.moveaxis(values, axis, -1)
        heads = heads.reshape(*heads.shape[:-1], -1, self.width)
        heads = np.pad(heads, [(0, 0)] * (heads.ndim - 1) + [(0, self.padded - self.width)])
        return np.moveaxis(heads.reshape(*heads.shape[:-2], -1), -1, axis)

    def weights(self, w: Weights) -> Weights:
        """An attention layer's, as if it had been trained so."""

        def spread(stored: Parameter, axis: int) -> StoredTensor:
            shape = list(stored.shape)
            require(
                len(shape) > axis and shape[axis] % self.width == 0, f"{w.prefix} has odd heads"
            )
            shape[axis] = shape[axis] // self.width * self.padded
            identity = self, *(piece.identity for piece in pieces(stored))
            return computed(identity, tuple(shape), lambda: self.spread(stored.array(), axis))

        found = {w.prefix + n: spread(w.stored(n), axis) for n, axis in _BY_HEAD.items() if n in w}
        return Weights({**w.parameters, **found}, w.patch, w.prefix, w.used)


def window_size(w: Weights) -> tuple[int, int]:
    """Of the first half of the heads. The others' windows lie the other way."""
    offsets = w.stored(_WINDOW)
    require(len(offsets.shape) == 2 and offsets.shape[1] == 2, "its windows have no size")
    height, width = (int(last) + 1 for last in np.nan_to_num(offsets.array()[-1]).clip(0, 1e4))
    fits = offsets.shape[0] == (2 * height - 1) * (2 * width - 1)
    require(fits and height * width <= _LARGEST_WINDOW, "its windows have no size")
    return height, width


def dat(w: Weights, pixels: Tensor) -> Tensor:
    """For each pixel, the pixels that replace it. Both are measured from the mean colour."""
    size, (_, height, width, _) = window_size(w), pixels.shape
    plain, shifted = (
        [
            Windows(
                height,
                width,
                (down, across),
                (moved * (down // 2), moved * (across // 2)),
                max(size),
            )
            for down, across in (size, size[::-1])
        ]
        for moved in (0, 1)
    )
    x = w.layer_norm("before_RG.1", w.conv("conv_first", pixels), _EPS)
    for stage in range(len(w.numbered("layers"))):
        group, entering = w / "layers" / stage, x
        count = 2 * group.shape("blocks.0.attn.attns.0.pos.pos3.2.weight")[0]
        require(x.channels % count == 0, f"{x} does not make {count} heads")
        heads = _Heads(count, x.channels // count)
        for number in range(len(group.numbered("blocks"))):
            windows = None if number % 2 else shifted if (number // 2 + stage) % 2 else plain
            x = _block(group / "blocks" / number, x, heads, windows)
        x = ops.residual(entering, _connection(group / "conv", x))
    # Computing the first layer again costs less than keeping it all that time.
    x = _connection(w / "conv_after_body", w.layer_norm("norm", x, _EPS))
    return _enlarged(w, x + w.conv("conv_first", pixels))


def _connection(w: Weights, x: Tensor) -> Tensor:
    """One convolution, or three through a quarter of the channels."""
    if "0.weight" not in w:
        return ops.conv(x, w["weight"], w["bias"])
    return w.conv("4", ops.leaky_relu(w.linear("2", ops.leaky_relu(w.conv("0", x)))))


def _block(w: Weights, x: Tensor, heads: _Heads, windows: list[Windows] | None) -> Tensor:
    x = ops.residual(
        x, _attention(heads.weights(w / "attn"), w.layer_norm("norm1", x, _EPS), heads, windows)
    )
    normed, ffn = w.layer_norm("norm2", x, _EPS), w / "ffn"
    values, gates = (ops.gelu(_half(ffn / "fc1", normed, half)) for half in (0, 1))
    gates = _depthwise(ffn / "sg.conv", ffn.layer_norm("sg.norm", gates, _EPS))
    return ops.residual(x, ffn.linear("fc2", gates * values))


def _half(w: Weights, x: Tensor, half: int) -> Tensor:
    bias = w.stored("bias")
    count = bias.shape[0] // 2
    own = derived(half, [bias], (count,), lambda: bias.array()[half * count :][:count])
    return ops.linear(x, w["weight"].split(2, axis=0)[half], own)


def _depthwise(w: Weights, x: Tensor) -> Tensor:
    kernel, spare = w.stored("weight"), -x.channels % OCTET
    require(kernel.shape == (x.channels, 1, 3, 3), f"{x} does not fit {w.prefix}weight")

    def taps_first() -> Floats:
        return np.pad(kernel.array().reshape(-1, 9).T, [(0, 0), (0, spare)])

    taps = derived("taps first", [kernel], (9 * (x.channels + spare),), taps_first)
    return ops.depthwise(x, taps, w["bias"])


def _attention(w: Weights, x: Tensor, heads: _Heads, windows: list[Windows] | None) -> Tensor:
    """Each of its two branches is weighed by the other: the one that mixes channels pixel by
    pixel, and the one that mixes pixels channel by channel."""
    q, k, v = w.linear("qkv", x).split(3)
    convolved = ops.gelu(batch_norm(w / "dwconv.1", _depthwise(w / "dwconv.0", v)))
    if windows:
        spatial, channelwise = _within_windows(w, (q, k, v), heads, windows), convolved
    else:
        spatial, channelwise = convolved, _across_channels(w, (q, k, v), heads)
    by_channel = _interaction(w / "channel_interaction", ops.mean(channelwise), 1)
    by_channel = ops.sigmoid(w.linear("channel_interaction.4", by_channel))
    by_pixel = _interaction(w / "spatial_interaction", spatial, 0)
    last = [
        _repeated(w.stored(f"spatial_interaction.3.{n}"), v.channels) for n in ("weight", "bias")
    ]
    weighed = spatial * by_channel
    return w.linear("proj", ops.sigmoid(ops.linear(by_pixel, *last)) * channelwise + weighed)


def _interaction(w: Weights, x: Tensor, first: int) -> Tensor:
    return ops.gelu(batch_norm(w / (first + 1), w.linear(str(first), x)))


def _repeated(stored: Parameter, count: int) -> Tensor:
    require(stored.shape[0] == 1, "a pixel has more than one weight")
    shape = count, *stored.shape[1:2]
    return derived("repeated", [stored], shape, lambda: stored.array().repeat(count, axis=0))


def _within_windows(
    w: Weights, qkv: tuple[Tensor, ...], heads: _Heads, windows: list[Windows]
) -> Tensor:
    halves, count = [], heads.count // 2
    for half, grid in enumerate(windows):
        q, k, v = (grid.split(each.split(2)[half]) for each in qkv)
        bias = _position_bias(w / "attns" / half, grid.size, count)
        scale = heads.width**-0.5
        attended = ops.attention(
            q, k, v, count, scale=scale, key_bias=grid.key_bias, pair_bias=bias
        )
        halves.append(grid.join(attended))
    return concat(halves)


def _position_bias(w: Weights, size: tuple[int, int], heads: int) -> Tensor:
    """A small network makes it from each offset within a window. It runs once, on the host."""
    layers = ["pos_proj", *(f"pos{number}.{part}" for number in (1, 2, 3) for part in (0, 2))]
    stored = [w.stored(f"pos.{layer}.{name}") for layer in layers for name in ("weight", "bias")]
    offsets, cells = w.stored("rpe_biases"), math.prod(size)
    (width,) = stored[1].shape[:1]
    hidden = [(width,), (width,), (width, width), (width,)]
    shapes = [(width, 2), (width,), *hidden * 2, *hidden[:2], (heads, width), (heads,)]
    fits = offsets.shape == ((2 * size[0] - 1) * (2 * size[1] - 1), 2)
    require(fits and [each.shape for each in stored] == shapes, f"{w.prefix}pos does not fit")

    def bias() -> Floats:
        first, shift, *rest = (each.array() for each in stored)
        x = offsets.array() @ first.T + shift
        for gain, offset, matrix, shift in zip(*[iter(rest)] * 4, strict=True):
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + np.float32(_EPS))
            x = np.maximum(x * gain + offset, 0) @ matrix.T + shift
        return np.asarray(x.T[:, relative_index(size)], np.float32)

    return derived("position bias", [offsets, *stored], (heads * cells, cells), bias)


def _across_channels(w: Weights, qkv: tuple[Tensor, ...], heads: _Heads) -> Tensor:
    """A channel attends to those of its head, by their cosine over all pixels."""
    (q, k, v), temperature = qkv, w.stored("temperature")
    require(temperature.shape == (heads.count, 1, 1), f"{w.prefix}temperature does not fit")

    def unit(x: Tensor, gains: Tensor) -> Tensor:
        return ops.group_norm(x, x.channels, 1e-20, gains, centre=False)

    def by_channel() -> Floats:
        return heads.spread(temperature.array().ravel().repeat(heads.width))

    gains = derived(heads, [temperature], (q.channels,), by_channel)
    ones = derived(
        heads,
        (),
        (q.channels,),
        lambda: heads.spread(np.ones(q.channels // heads.padded * heads.width, "f4")),
    )
    scores = ops.mean_products(unit(q, gains), unit(k, ones), heads.count)
    # With the identity for keys and values, attention is the softmax of its queries.
    identity = np.eye(heads.padded)
    each = table(identity).reshape(1, heads.padded, heads.padded)
    hidden = table(ops.HIDDEN * (np.arange(heads.padded)[None] >= heads.width))
    shares = ops.attention(
        scores.reshape(1, *scores.shape), each, each, 1, scale=1.0, key_bias=hidden
    )
    beside = ops.linear(shares.reshape(*scores.shape), table(np.tile(identity, (heads.count, 1))))
    own_head = table(np.kron(np.eye(heads.count), np.ones_like(identity)))
    return ops.linear(v, beside * own_head)


def _enlarged(w: Weights, x: Tensor) -> Tensor:
    """No pixel is shuffled here. A layer after a shuffle runs on the channels as they lie."""
    if "conv_before_upsample.0.weight" not in w:
        return w.conv("upsample.0", x)
    x, fold = ops.leaky_relu(w.conv("conv_before_upsample.0", x), 0.01), 1
    for number in range(len(w.numbered("upsample"))):
        layer = w / "upsample" / (2 * number)
        growth = math.isqrt(layer.shape("weight")[0] * fold**2 // x.channels)
        x, fold = _folded_conv(layer, x, fold, growth), fold * growth
    return _folded_conv(w / "conv_last", x, fold, 1)


def _folded_conv(w: Weights, x: Tensor, fold: int, growth: int) -> Tensor:
    """On an image whose squares of `fold` pixels lie in its channels, as [channel][y][x]. So does
    the result, after its pixel shuffle by `growth`."""
    kernel, bias = w.stored("weight"), w.stored("bias")
    (outputs,) = bias.shape[:1]
    fits = growth > 0 and outputs % growth**2 == 0 and len(bias.shape) == 1
    require(
        fits and kernel.shape == (outputs, x.channels // fold**2, 3, 3), f"{w.prefix} does not fit"
    )
    own, other, square, tap = np.ogrid[:fold, :fold, -1:2, -1:2]
    reaches = (square * fold + other - own == tap).astype(np.float32)

    def shuffled(values: Floats) -> Floats:
        return values.reshape(-1, growth, growth, fold, fold, values[0, 0, 0].size).transpose(
            0, 3, 1, 4, 2, 5
        )

    def kernels() -> Floats:
        how = "ocyx,ipdy,jqex->oijcpqde"
        return shuffled(np.einsum(how, kernel.array(), reaches, reaches, optimize=True))

    def biases() -> Floats:
        return shuffled(np.broadcast_to(bias.array()[:, None, None], (outputs, fold, fold)))

    rows = outputs * fold**2
    weight = derived(("folded", fold, growth), [kernel], (rows, 9 * x.channels), kernels)
    return ops.conv(x, weight, derived(("folded", fold, growth), [bias], (rows,), biases))

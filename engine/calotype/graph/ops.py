"""The op set that networks are written in, besides +, *, narrow, split and concat."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.graph import activations
from calotype.graph.tensor import FEW_ROWS, OCTET, Attributes, Op, Tensor, filled, require, table

HIDDEN = -1e30  # the bias that hides a key from attention
_WIDEST_HEAD = 256 * OCTET  # that rope's workgroup holds
_WHOLE_IN_F32 = 1 << 24


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x · weightᵀ + bias. The weight may be stored or computed."""
    fits = len(weight.shape) == 2 and weight.channels == x.channels
    require(fits, "{} does not fit {}", x, weight)
    if weight.low_rank and x.rows <= FEW_ROWS:
        base, up, down = weight.low_rank
        return linear(x, base, linear(linear(x, down), up, bias))
    return _affine(Tensor(Op.LINEAR, (*x.shape[:-1], weight.rows), (x, weight)), None, bias)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: tuple[int, int] = (1, 1),
    upsample_to: tuple[int, int] | None = None,
    wrap: bool = False,
    side: int = 3,
) -> Tensor:
    """A square convolution whose weight is PyTorch's, flattened to [outputs, inputs·side²].

    `padding` is the zeros before and after each spatial axis. `upsample_to` first repeats every
    pixel 2×2 and crops to that height and width, without storing the larger image. With `wrap`,
    the padding is taken from the opposite edge, so that the result tiles without a seam.
    """
    fits = len(x.shape) == 4 and weight.channels == x.channels * side**2
    require(fits and side > 1 and (side == 3 or not wrap), f"{x} does not fit {weight}")
    seen = upsample_to or x.shape[1:3]
    if upsample_to:
        require(
            tuple(-(-length // 2) for length in seen) == x.shape[1:3], f"{x} is not half {seen}"
        )
    height, width = ((length + sum(padding) - side) // stride + 1 for length in seen)
    attributes = Attributes(
        stride=stride, padding=padding[0], upsample_to=upsample_to, wrap=wrap, side=side
    )
    shape = (x.shape[0], height, width, weight.rows)
    return _affine(Tensor(Op.CONV, shape, (x, weight), attributes), None, bias)


def depthwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 3×3 convolution of each channel by itself, padded with zeros.

    The weight is one vector: each tap's channels in turn, padded to a multiple of eight.
    """
    fits = weight.shape == (9 * (x.channels + -x.channels % OCTET),)
    require(fits and len(x.shape) == 4, f"{x} does not fit {weight}")
    attributes = Attributes(stride=1, padding=1, upsample_to=None, wrap=False, side=3)
    return _affine(Tensor(Op.DEPTHWISE, x.shape, (x, weight), attributes), None, bias)


def residual(stream: Tensor, update: Tensor) -> Tensor:
    """stream + update, kept in f32: over many layers, f16 would round small updates away."""
    require(stream.shape == update.shape, "cannot add {} to {}", update, stream)
    return Tensor(Op.ADD, stream.shape, (stream, update), Attributes(stream=True))


def layer_norm(
    x: Tensor, eps: float, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    attributes = Attributes(eps=eps, width=x.channels, centre=True)
    return _affine(Tensor(Op.NORM, x.shape, (x,), attributes), weight, bias)


def rms_norm(x: Tensor, eps: float, weight: Tensor | None = None) -> Tensor:
    """A weight narrower than x normalises each run of that many channels (each head) by itself."""
    width = x.channels if weight is None else weight.channels
    whole_heads = x.channels % width == 0 and width % OCTET == 0
    require(width == x.channels or whole_heads, f"{x} does not fit {weight}")
    normed = Tensor(Op.NORM, x.shape, (x,), Attributes(eps=eps, width=width, centre=False))
    # Built directly, because only here does a weight repeat along the channels.
    return normed if weight is None else Tensor(Op.MULTIPLY, x.shape, (normed, weight))


def group_norm(
    x: Tensor,
    groups: int,
    eps: float,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    centre: bool = True,
) -> Tensor:
    """Statistics span each batch item. Without `centre` it divides by the root mean square."""
    bias = bias or filled(0.0, x.channels)
    fits = x.channels % groups == 0 and weight.channels == bias.channels == x.channels
    require(fits and len(x.shape) > 2, f"{x} does not fit {groups} groups of {weight}")
    attributes = Attributes(groups=groups, eps=eps, centre=centre)
    return Tensor(Op.GROUP_NORM, x.shape, (x, weight, bias), attributes)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    scale: float | None = None,
    causal: bool = False,
    key_bias: Tensor | None = None,
    offset_bias: Tensor | None = None,
    pair_bias: Tensor | None = None,
    bias_rows: Tensor | None = None,
) -> Tensor:
    """Attention over [batch, tokens, heads·width]; k and v may have fewer heads than q.

    `key_bias` [keys] is added to every query's scores. It may have a row for each batch item, or
    several of which `bias_rows` [queries, 1] picks one for each query. `offset_bias` [heads,
    queries + keys - 1] adds entry (key - query + queries - 1), as T5 does. `pair_bias` is
    [heads·queries, keys].
    """
    width = q.channels // heads
    fits = len(q.shape) == 3 and k.shape == v.shape and k.shape[0] == q.shape[0]
    require(fits and q.channels % k.channels == 0, f"{q}, {k} and {v} do not agree")
    whole_heads = q.channels % heads == 0 and k.channels % width == 0
    require(whole_heads and width % OCTET == 0, f"a head must be a multiple of {OCTET} wide")
    if bias_rows is None:
        require(not key_bias or key_bias.rows in (1, q.shape[0]), f"{key_bias} does not fit {q}")
    else:
        require(bool(key_bias) and bias_rows.rows == q.shape[1], f"{bias_rows} does not fit {q}")
    pairs = heads * q.shape[1], k.shape[1]
    require(pair_bias is None or pair_bias.shape == pairs, f"{pair_bias} does not fit {q}")
    biases = {"key_bias": key_bias, "offset_bias": offset_bias, "pair_bias": pair_bias}
    biases["bias_rows"] = bias_rows
    given = {name: bias for name, bias in biases.items() if bias is not None}
    scale = width**-0.5 if scale is None else scale
    attributes = Attributes(width=width, scale=scale, causal=causal, biases=tuple(given))
    return Tensor(Op.ATTENTION, q.shape, (q, k, v, *given.values()), attributes)


def cached_attention(
    x: Tensor, cache: Tensor, place: Tensor, gains: tuple[Tensor, ...], eps: float
) -> Tensor:
    """Causal attention for one more token, whose queries, keys and values are side by side in x.

    `place` [1, 2·width + 8] has the token's rotary cosines and sines, and then the number of tokens
    before it. `gains` are those of the queries' and the keys' RMS norms, if there are any.

    `cache` [tokens, keys and values] is a fixed input that gains the token's row on the device. It
    keeps its rows while the same array is given and `Runtime.entries` stays the same, in a stage
    that is not tiled.
    """
    width, queries = (place.channels - OCTET) // 2, x.channels - cache.channels
    whole_heads = cache.channels % (2 * width) == 0 and 2 * queries % cache.channels == 0
    require(x.rows == 1 and queries > 0 and whole_heads, f"{x} does not fit {cache}")
    require(width % (2 * OCTET) == 0 and width <= 256, f"a head cannot be {width} wide")
    require(all(gain.channels == width for gain in gains), f"{gains} are not {width} wide")
    shape, attributes = (*x.shape[:-1], queries), Attributes(width=width, eps=eps)
    return Tensor(Op.CACHED_ATTENTION, shape, (x, cache, place, *gains), attributes)


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """Rotate every head of [batch, tokens, heads·width]; cos and sin are [tokens, width].

    The result is x·cos + turned·sin, where a pair (a, b) turns into (-b, a). Pairs are neighbours
    if `interleaved`, and otherwise half a head apart.
    """
    fits = cos.shape == sin.shape and cos.rows == x.shape[1] and x.channels % cos.channels == 0
    require(fits, f"{x} does not fit {cos}")
    require(cos.channels % (OCTET if interleaved else 2 * OCTET) == 0, f"{cos} is too narrow")
    require(cos.channels <= _WIDEST_HEAD, f"{cos} is too wide")
    return Tensor(Op.ROPE, x.shape, (x, cos, sin), {"interleaved": interleaved})


def kron(left: Tensor, right: Tensor) -> Tensor:
    """The Kronecker product of two matrices."""
    shape = (left.rows * right.rows, left.channels * right.channels)
    return Tensor(Op.KRON, shape, (left, right))


def take(x: Tensor, index: NDArray[np.integer[Any]]) -> Tensor:
    """The rows of x with those numbers, in the index's shape. -1 gives zeros."""
    if np.array_equal(index.ravel(), np.arange(x.rows)):
        return x.reshape(*index.shape, x.channels)
    require(x.rows <= _WHOLE_IN_F32, f"{x} has too many rows to pick from")
    return sample(x.reshape(1, 1, x.rows, x.channels), np.stack([0 * index, index], axis=-1))


def sample(
    x: Tensor,
    places: NDArray[Any],
    offsets: Tensor | None = None,
    gains: Tensor | None = None,
    *,
    side: int = 1,
    border: bool = False,
) -> Tensor:
    """One image, read bilinearly at `places` [..., y and x]. Outside it is 0, or its `border`.

    Each place is the top left of `side` × `side` taps, whose channels come side by side. Each tap
    is moved by its y and x in `offsets`, and multiplied by its number in `gains`.
    """
    taps, shape = side**2, places.shape[:-1]
    require(len(x.shape) == 4 and x.shape[0] == 1, f"{x} is not one image")
    require(taps == 1 or x.channels % OCTET == 0, f"channels are joined at {OCTET}s")
    for each, numbers in ((offsets, 2 * taps), (gains, taps)):
        require(each is None or each.shape == (*shape, numbers), f"{each} does not fit its places")
    given = {name: each for name, each in (("offsets", offsets), ("gains", gains)) if each}
    whole = offsets is None and np.array_equal(places, np.floor(places))
    attributes = Attributes(side=side, border=border, whole=whole, moves=tuple(given))
    inputs = x, table(places.reshape(-1, 2)), *given.values()
    return Tensor(Op.SAMPLE, (*shape, taps * x.channels), inputs, attributes)


def mean(x: Tensor) -> Tensor:
    """[1, 1, channels] over all rows."""
    return Tensor(Op.POOL, (1, 1, x.channels), (x,))


def mean_products(x: Tensor, y: Tensor, heads: int) -> Tensor:
    """xᵀ·y over the number of rows, head by head: [heads·width of x, width of y]."""
    fits = x.shape == y.shape and x.channels % (heads * OCTET) == 0
    require(fits, f"{x} and {y} do not make {heads} heads")
    width = x.channels // heads
    return Tensor(Op.POOL, (x.channels, width), (y, x))


def silu(x: Tensor) -> Tensor:
    return _activate(activations.SILU, x)


def gelu(x: Tensor) -> Tensor:
    return _activate(activations.GELU, x)


def gelu_tanh(x: Tensor) -> Tensor:
    return _activate(activations.GELU_TANH, x)


def quick_gelu(x: Tensor) -> Tensor:
    return _activate(activations.QUICK_GELU, x)


def relu(x: Tensor) -> Tensor:
    return _activate(activations.RELU, x)


def leaky_relu(x: Tensor, leak: float = 0.2) -> Tensor:
    """x where it is positive, and `leak` times x elsewhere."""
    return _activate(activations.leaky_relu(leak), x)


def tanh(x: Tensor) -> Tensor:
    return _activate(activations.TANH, x)


def sigmoid(x: Tensor) -> Tensor:
    return _activate(activations.SIGMOID, x)


def mish(x: Tensor) -> Tensor:
    return _activate(activations.MISH, x)


def _activate(function: activations.Activation, x: Tensor) -> Tensor:
    return Tensor(Op.ACTIVATE, x.shape, (x,), {"function": function})


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * weight
    return x if bias is None else x + bias

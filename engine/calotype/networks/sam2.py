"""SAM 2 for still pictures, under transformers' names: the Hiera encoder and the mask decoder.

The decoder enlarges twice, and leaves the four new pixels of each old one in separate planes. So
its rows run [second's y, x][first's y, x][y][x], and the encoder's finer levels follow suit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.images.pixels import cubic_resizing
from calotype.networks import ragged
from calotype.networks.host import derived
from calotype.networks.windows import Windows
from calotype.system.arrays import Floats

PATCH = 4
MASKS = 4  # the one for clear prompts, then three readings of an ambiguous one
_EPS, _DECODER_EPS = 1e-6, 1e-5
_CORNERS = tuple(product((0, 1), repeat=2))


@dataclass(frozen=True)
class HieraConfig:
    heads: Sequence[int]  # of each stage
    windows: Sequence[int]
    global_blocks: Collection[int]


class Features(NamedTuple):
    """[1, pixels, channels] at a quarter, an eighth and a sixteenth of the picture's side."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor


def encode(weights: Weights, patches: Tensor, config: HieraConfig) -> Features:
    """`patches` is the standardised picture as [1, rows, columns, y·x·colour]."""
    w = weights / "vision_encoder.backbone"
    x = _embedded(w, patches) + _positions(w, patches.shape[1])
    levels: list[Tensor] = []
    for number, block in enumerate(w.numbered("blocks")):
        require(len(levels) + ("proj.weight" in block) < 4, "it has more than four stages")
        # A stage's first block still has the windows of the stage before.
        window = 0 if number in config.global_blocks else config.windows[len(levels)]
        if "proj.weight" in block:
            levels.append(x)
        x = _block(block, x, config.heads[len(levels)], window)
    require(len(levels) == 3, "it has fewer than four stages")
    neck, decoder = weights / "vision_encoder.neck.convs", weights / "mask_decoder"
    top, coarse, middle, fine = (
        neck.linear(str(number), level) for number, level in enumerate([x, *levels[::-1]])
    )
    coarse += ops.take(top, _numbered(top).repeat(2, 1).repeat(2, 2))
    coarse += weights["no_memory_embedding"]
    return Features(
        ops.take(decoder.linear("conv_s0", fine), plane_order(fine.shape[1], 2)),
        ops.take(decoder.linear("conv_s1", middle), plane_order(middle.shape[1], 1)),
        coarse.reshape(1, coarse.rows, coarse.channels),
    )


def plane_order(side: int, doublings: int) -> NDArray[np.intp]:
    """[1, side²]: which pixel of a square each of the decoder's rows stands for."""
    planes: NDArray[np.intp] = np.arange(side**2).reshape(1, side, side)
    for _ in range(doublings):
        planes = np.stack([planes[:, y::2, x::2] for y, x in _CORNERS], axis=1)
        planes = planes.reshape(-1, *planes.shape[2:])
    return planes.reshape(1, -1)


def _embedded(w: Weights, patches: Tensor) -> Tensor:
    """The 7×7 convolution of stride 4, as a 3×3 one over whole patches."""
    kernel = w.stored("patch_embed.projection.weight")
    require(kernel.shape[1:] == (3, 7, 7), "its patches have another shape")
    width = kernel.shape[0]

    def by_patch() -> Floats:
        framed = np.pad(kernel.array(), [(0, 0), (0, 0), (1, 4), (1, 4)])
        return framed.reshape(width, 3, 3, PATCH, 3, PATCH).transpose(0, 3, 5, 1, 2, 4)

    matrix = derived("by patch", [kernel], (width, 9 * patches.channels), by_patch)
    return ops.conv(patches, matrix, w["patch_embed.projection.bias"])


def _positions(w: Weights, side: int) -> Tensor:
    whole, window = w.stored("pos_embed"), w.stored("pos_embed_window")
    fits = len(whole.shape) == len(window.shape) == 4 and whole.shape[:2] == window.shape[:2]
    require(fits and side % window.shape[2] == side % window.shape[3] == 0, "its positions differ")

    def table() -> Floats:
        down, along = (cubic_resizing(old, side) for old in whole.shape[2:])
        tiled = np.tile(window.array()[0], [side // each for each in window.shape[2:]])
        return np.asarray(down @ whole.array()[0] @ along.T + tiled).transpose(1, 2, 0)

    return derived("positions", [whole, window], (side**2, whole.shape[1]), table)


def _block(w: Weights, x: Tensor, heads: int, window: int) -> Tensor:
    side, pools = x.shape[1], "proj.weight" in w
    window = window or side
    normed = w.layer_norm("layer_norm1", x, _EPS)
    qkv = w.linear("attn.qkv", Windows(side, side, (window, window)).split(normed))
    width = qkv.channels // 3
    q, k, v = (ragged.narrow(qkv, n * width, width) for n in range(3))
    if pools:
        require(side % 2 == window % 2 == 0, f"windows of {window} cannot be halved")
        x = _pooled(w.linear("proj", normed))
        q = _pooled(q.reshape(q.shape[0], window, window, width))
        side, window = side // 2, window // 2
        q = q.reshape(q.shape[0], window**2, width)
    attended = Windows(side, side, (window, window)).join(ragged.attention(q, k, v, heads))
    x = ops.residual(x, w.linear("attn.proj", attended))
    hidden = ops.gelu(w.linear("mlp.proj_in", w.layer_norm("layer_norm2", x, _EPS)))
    return ops.residual(x, w.linear("mlp.proj_out", hidden))


def _numbered(x: Tensor) -> NDArray[np.intp]:
    return np.arange(x.rows).reshape(x.shape[:-1])


def _pooled(x: Tensor) -> Tensor:
    """The largest of each 2×2 pixels."""
    corners = (ops.take(x, _numbered(x)[:, top::2, left::2]) for top, left in _CORNERS)
    return reduce(lambda a, b: ops.relu(a - b) + b, corners)


def decode(
    weights: Weights, features: Features, places: Tensor, tokens: Tensor, hidden: Tensor, heads: int
) -> tuple[Tensor, Tensor]:
    """Each row's logit in each of the masks, and the IoU that it expects of each mask.

    `tokens` are the object's, the IoU's, the masks' and the prompt's, and then any that `hidden`
    hides. `places` says where each of the coarse features lies.
    """
    w, x, image = weights / "mask_decoder", tokens, features.coarse
    for number, layer in enumerate(w.numbered("transformer.layers")):
        placed = x + tokens if number else x
        update = _attention(layer / "self_attn", placed, placed, x, heads, hidden)
        x = layer.layer_norm("layer_norm1", x + update if number else update, _DECODER_EPS)
        keys = image + places
        x += _attention(layer / "cross_attn_token_to_image", x + tokens, keys, image, heads)
        x = layer.layer_norm("layer_norm2", x, _DECODER_EPS)
        x = layer.layer_norm("layer_norm3", x + _mlp(layer / "mlp", x), _DECODER_EPS)
        image += _attention(layer / "cross_attn_image_to_token", keys, x + tokens, x, heads, hidden)
        image = layer.layer_norm("layer_norm4", image, _DECODER_EPS)
    final = w / "transformer.final_attn_token_to_image"
    x += _attention(final, x + tokens, image + places, image, heads)
    x = w.layer_norm("transformer.layer_norm_final_attn", x, _DECODER_EPS)

    image = _doubled(w / "upscale_conv1", image) + features.middle
    image = ops.gelu(w.layer_norm("upscale_layer_norm", image, _EPS))
    image = ops.gelu(_doubled(w / "upscale_conv2", image) + features.fine)
    networks = [w / "output_hypernetworks_mlps" / n for n in range(MASKS)]
    filters = concat([_mlp(each, x.narrow(1, 2 + n, 1)) for n, each in enumerate(networks)], 1)
    overlaps = ops.sigmoid(_mlp(w / "iou_prediction_head", x.narrow(1, 1, 1)))
    return ops.linear(image, filters.reshape(MASKS, filters.channels)), overlaps


def _attention(
    w: Weights, q: Tensor, k: Tensor, v: Tensor, heads: int, hidden: Tensor | None = None
) -> Tensor:
    q, k, v = w.linear("q_proj", q), w.linear("k_proj", k), w.linear("v_proj", v)
    return w.linear("o_proj", ragged.attention(q, k, v, heads, key_bias=hidden))


def _mlp(w: Weights, x: Tensor) -> Tensor:
    x = ops.relu(w.linear("proj_in", x))
    for layer in w.numbered("layers"):
        x = ops.relu(ops.linear(x, layer["weight"], layer["bias"]))
    return w.linear("proj_out", x)


def _doubled(w: Weights, x: Tensor) -> Tensor:
    """A transposed convolution of kernel and stride 2: a linear layer for each new plane."""
    kernel = w.stored("weight")
    require(kernel.shape[2:] == (2, 2), f"{w.prefix}weight has another shape")

    def plane(top: int, left: int) -> Tensor:
        shape = kernel.shape[1], kernel.shape[0]
        matrix = derived((top, left), [kernel], shape, lambda: kernel.array()[..., top, left].T)
        return ops.linear(x, matrix, w["bias"])

    return concat([plane(*corner) for corner in _CORNERS], axis=1)

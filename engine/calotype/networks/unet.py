"""The UNet of SD1, SD2 and SDXL, under ldm's names. Its layout is read from the names it has."""

from dataclasses import dataclass

import numpy as np

from calotype.arrays import Floats
from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks import ragged

_TRANSFORMER_GROUP_EPS = 1e-6
_LAYER_EPS = 1e-5
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Config:
    heads: tuple[int, ...] = ()  # by level, the last repeating; none: every head is 64 wide
    groups: int = 32
    eps: float = 1e-5
    cosine_first: bool = True
    frequency_shift: float = 0.0


@dataclass(frozen=True)
class Context:
    text: Tensor  # [prompts, tokens, width]
    lengths: tuple[int, ...]  # how many of the tokens each prompt has


def sinusoids(values: list[float], width: int, config: Config) -> Floats:
    """[len(values), width], for timesteps and for SDXL's sizes."""
    half = width // 2
    angles = np.outer(values, 10000.0 ** (-np.arange(half) / (half - config.frequency_shift)))
    halves = [np.cos(angles), np.sin(angles)][:: 1 if config.cosine_first else -1]
    return np.hstack([*halves, np.zeros((len(values), width % 2))]).astype(np.float32)


def unet(
    w: Weights, x: Tensor, time: Tensor, context: Context, vector: Tensor | None, config: Config
) -> Tensor:
    """`time` is the timestep's sinusoids, `context` the text and `vector` SDXL's extras."""
    embedding = _mlp(w / "time_embed", time)
    if vector is not None:
        embedding = embedding + _mlp(w / "label_emb.0", vector)
    embedding = ops.silu(embedding)
    level = 0
    skips: list[Tensor] = []

    def block(layers: list[Weights], x: Tensor) -> Tensor:
        nonlocal level
        for layer in layers:
            if "op.weight" in layer:
                x, level = layer.conv("op", x, stride=2), level + 1
            elif "conv.weight" in layer:
                require(bool(skips), "the UNet goes up more often than down")
                height, width = skips[-1].shape[1:3]
                x, level = layer.conv("conv", x, upsample_to=(height, width)), level - 1
            elif "proj_in.weight" in layer:
                x = _transformer(layer, x, context, _heads(config, level, x), config.groups)
            else:
                x = _residual(layer, x, embedding, config)
        return x

    x = w.conv("input_blocks.0.0", x)
    skips.append(x)
    for layers in _blocks(w, "input_blocks")[1:]:
        x = block(layers, x)
        skips.append(x)
    x = block(w.numbered("middle_block"), x)
    rising = _blocks(w, "output_blocks")
    require(len(rising) == len(skips), "the UNet's two halves have different numbers of blocks")
    for layers in rising:
        x = block(layers, ragged.join(x, skips.pop()))
    return w.conv("out.2", ops.silu(w.group_norm("out.0", x, config.groups, config.eps)))


def _blocks(w: Weights, name: str) -> list[list[Weights]]:
    return [w.numbered(block.prefix.removesuffix(".")) for block in w.numbered(name)]


def _heads(config: Config, level: int, x: Tensor) -> int:
    if not config.heads:
        return max(x.channels // _HEAD_WIDTH, 1)
    return config.heads[min(level, len(config.heads) - 1)]


def _mlp(w: Weights, x: Tensor) -> Tensor:
    return w.linear("2", ops.silu(w.linear("0", x)))


def _residual(w: Weights, x: Tensor, embedding: Tensor, config: Config) -> Tensor:
    skip = w.linear("skip_connection", x) if "skip_connection.weight" in w else x
    shift = w.linear("emb_layers.1", embedding)
    x = ops.silu(w.group_norm("in_layers.0", x, config.groups, config.eps))
    x = w.conv("in_layers.2", x) + shift
    x = ops.silu(w.group_norm("out_layers.0", x, config.groups, config.eps))
    return w.conv("out_layers.3", x) + skip


def _transformer(w: Weights, image: Tensor, context: Context, heads: int, groups: int) -> Tensor:
    batch, height, width, channels = image.shape
    image = image.reshape(batch, height * width, channels)
    x = w.linear("proj_in", w.group_norm("norm", image, groups, _TRANSFORMER_GROUP_EPS))
    for block in w.numbered("transformer_blocks"):
        normed = block.layer_norm("norm1", x, _LAYER_EPS)
        q, k, v = ragged.project(block / "attn1", ("to_q", "to_k", "to_v"), normed)
        x = ops.residual(x, block.linear("attn1.to_out.0", ragged.attention(q, k, v, heads)))

        k, v = ragged.project(block / "attn2", ("to_k", "to_v"), context.text)
        q = block.linear("attn2.to_q", block.layer_norm("norm2", x, _LAYER_EPS))
        x = ops.residual(
            x, block.linear("attn2.to_out.0", _attend_to_text(q, k, v, heads, context.lengths))
        )

        value, gate = block.linears("ff.net.0.proj", block.layer_norm("norm3", x, _LAYER_EPS), 2)
        x = ops.residual(x, block.linear("ff.net.2", ops.gelu(gate) * value))
    return (w.linear("proj_out", x) + image).reshape(batch, height, width, channels)


def _attend_to_text(
    q: Tensor, k: Tensor, v: Tensor, heads: int, lengths: tuple[int, ...]
) -> Tensor:
    if len(set(lengths)) == 1:
        return ragged.attention(q, k, v, heads)
    attended = []
    for index, length in enumerate(lengths):
        keys, values = (x.narrow(0, index, 1).narrow(1, 0, length) for x in (k, v))
        attended.append(ragged.attention(q.narrow(0, index, 1), keys, values, heads))
    return concat(attended, axis=0)

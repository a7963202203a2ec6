"""The UNet of SD1, SD2 and SDXL, under ldm's names. Its layout is read from the names it has."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks import ragged
from calotype.networks.regions import RegionLevel, mixed
from calotype.system.arrays import Floats

_TRANSFORMER_GROUP_EPS = 1e-6
_LAYER_EPS = 1e-5
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class UNetOptions:
    heads: tuple[int, ...] = ()  # by level, the last repeating; none: every head is 64 wide
    groups: int = 32
    eps: float = 1e-5
    cosine_first: bool = True
    frequency_shift: float = 0.0


@dataclass(frozen=True)
class Context:
    text: Tensor  # [prompts, tokens, width]
    lengths: tuple[int, ...]  # how many of the tokens each prompt has
    regions: tuple[Tensor, ...] = ()  # texts that share the picture, in place of the first prompt
    #: By height and width. Tracing adds those that it meets.
    levels: dict[tuple[int, int], RegionLevel] = field(default_factory=dict)

    def level(self, grid: tuple[int, int]) -> RegionLevel | None:
        if not self.regions:
            return None
        return self.levels.setdefault(grid, RegionLevel.inputs(len(self.regions), grid))


def sinusoids(values: list[float], width: int, config: UNetOptions) -> Floats:
    """[len(values), width], for timesteps and for SDXL's sizes."""
    half = width // 2
    angles = np.outer(values, 10000.0 ** (-np.arange(half) / (half - config.frequency_shift)))
    halves = [np.cos(angles), np.sin(angles)][:: 1 if config.cosine_first else -1]
    return np.hstack([*halves, np.zeros((len(values), width % 2))]).astype(np.float32)


@dataclass(frozen=True)
class Conditions:
    time: Tensor  # the timestep's sinusoids, in one row
    context: Context
    vector: Tensor | None  # SDXL's pooled text and sizes
    config: UNetOptions


class UNetBranch:
    """Steers the UNet at one of two places."""

    def skips(self, skips: list[Tensor], x: Tensor, conditions: Conditions) -> list[Tensor]:
        """What the way up gets in place of `Blocks.descend`'s outputs. x is the UNet's input."""
        return skips

    def attended(self, attended: Tensor, layer: str, q: Tensor, heads: int) -> Tensor:
        """What takes the place of the cross-attention's result in the block with this prefix."""
        return attended


def unet(
    w: Weights, x: Tensor, conditions: Conditions, controls: Sequence[UNetBranch] = ()
) -> Tensor:
    """x has each picture once. The result has all for the first prompt, then all for the next."""
    blocks, config = Blocks(time_embedding(w, conditions), conditions, controls), conditions.config
    skips = blocks.descend(w, w.conv("input_blocks.0.0", x))
    for control in controls:
        skips = control.skips(skips, x, conditions)
    x = blocks.ascend(w, skips)
    return w.conv("out.2", ops.silu(w.group_norm("out.0", x, config.groups, config.eps)))


def time_embedding(w: Weights, conditions: Conditions) -> Tensor:
    embedding = _mlp(w / "time_embed", conditions.time)
    if conditions.vector is None:
        return embedding
    return embedding + _mlp(w / "label_emb.0", conditions.vector)


class Blocks:
    """One way down through the levels, and then up again. A ControlNet only goes down.

    The prompts share all work until they enter: in SDXL at once, by the embedding, and otherwise
    at the first cross-attention.
    """

    def __init__(
        self, embedding: Tensor, conditions: Conditions, controls: Sequence[UNetBranch] = ()
    ) -> None:
        self._embedding, self._controls = ops.silu(embedding), controls
        self._context, self._config = conditions.context, conditions.config
        self._sizes_above: list[tuple[int, int]] = []
        self._pictures = 0

    def descend(self, w: Weights, x: Tensor) -> list[Tensor]:
        """From the first convolution's output: the skips, and last the middle block's output."""
        self._pictures = x.shape[0]
        outputs = [x if self._embedding.rows == 1 else self._for_each_prompt(x)]
        for layers in (*_blocks(w, "input_blocks")[1:], w.numbered("middle_block")):
            outputs.append(self._block(layers, outputs[-1]))
        return list(map(self._for_each_prompt, outputs))

    def _for_each_prompt(self, x: Tensor) -> Tensor:
        is_shared = x.shape[0] == self._pictures
        return concat([x] * len(self._context.lengths), axis=0) if is_shared else x

    def ascend(self, w: Weights, outputs: list[Tensor]) -> Tensor:
        *skips, x = outputs
        rising = _blocks(w, "output_blocks")
        require(len(rising) == len(skips), "the UNet's two halves have different numbers of blocks")
        for layers in rising:
            x = self._block(layers, ragged.join(x, skips.pop()))
        return x

    def _block(self, layers: list[Weights], x: Tensor) -> Tensor:
        for layer in layers:
            if "op.weight" in layer:
                self._sizes_above.append((x.shape[1], x.shape[2]))
                x = layer.conv("op", x, stride=2)
            elif "conv.weight" in layer:
                require(bool(self._sizes_above), "the UNet goes up more often than down")
                x = layer.conv("conv", x, upsample_to=self._sizes_above.pop())
            elif "proj_in.weight" in layer:
                x = self._transformer(layer, x)
            else:
                x = _residual(layer, x, self._embedding, self._config)
        return x

    def _transformer(self, w: Weights, image: Tensor) -> Tensor:
        heads = _heads(self._config, len(self._sizes_above), image)
        items, height, width, channels = image.shape
        level = self._context.level((height, width))
        image = image.reshape(items, height * width, channels)
        normed = w.group_norm("norm", image, self._config.groups, _TRANSFORMER_GROUP_EPS)
        x = w.linear("proj_in", normed)
        for block in w.numbered("transformer_blocks"):
            normed = block.layer_norm("norm1", x, _LAYER_EPS)
            q, k, v = ragged.project(block / "attn1", ("to_q", "to_k", "to_v"), normed)
            attended = ragged.attention(q, k, v, heads, mask=level.mask if level else None)
            x = self._for_each_prompt(ops.residual(x, block.linear("attn1.to_out.0", attended)))

            k, v = ragged.project(block / "attn2", ("to_k", "to_v"), self._context.text)
            q = block.linear("attn2.to_q", block.layer_norm("norm2", x, _LAYER_EPS))
            q = _by_prompt(q, len(self._context.lengths))
            attended = _attend_to_text(q, k, v, heads, self._context.lengths)
            if level:
                attended = self._by_region(block / "attn2", q, heads, attended, level)
            for control in self._controls:
                attended = control.attended(attended, block.prefix, q, heads)
            x = ops.residual(x, block.linear("attn2.to_out.0", _shaped(attended, x)))

            normed = block.layer_norm("norm3", x, _LAYER_EPS)
            value, gate = block.linears("ff.net.0.proj", normed, 2)
            x = ops.residual(x, block.linear("ff.net.2", ops.gelu(gate) * value))
        image = self._for_each_prompt(image)
        return (w.linear("proj_out", x) + image).reshape(x.shape[0], height, width, channels)

    def _by_region(
        self, w: Weights, q: Tensor, heads: int, attended: Tensor, level: RegionLevel
    ) -> Tensor:
        texts = (ragged.project(w, ("to_k", "to_v"), text) for text in self._context.regions)
        each = [ragged.attention(q.narrow(0, 0, 1), k, v, heads) for k, v in texts]
        _, *negative = attended.split(attended.shape[0], axis=0)
        return concat([mixed(each, level.shares), *negative], axis=0)


def _blocks(w: Weights, name: str) -> list[list[Weights]]:
    return [w.numbered(block.prefix.removesuffix(".")) for block in w.numbered(name)]


def _heads(config: UNetOptions, level: int, x: Tensor) -> int:
    if not config.heads:
        return max(x.channels // _HEAD_WIDTH, 1)
    return config.heads[min(level, len(config.heads) - 1)]


def _mlp(w: Weights, x: Tensor) -> Tensor:
    return w.linear("2", ops.silu(w.linear("0", x)))


def _residual(w: Weights, x: Tensor, embedding: Tensor, config: UNetOptions) -> Tensor:
    skip = w.linear("skip_connection", x) if "skip_connection.weight" in w else x
    shift = w.linear("emb_layers.1", embedding)
    x = ops.silu(w.group_norm("in_layers.0", x, config.groups, config.eps))
    x = w.conv("in_layers.2", x)
    x = _shaped(_by_prompt(x, shift.rows) + shift, x)
    x = ops.silu(w.group_norm("out_layers.0", x, config.groups, config.eps))
    return w.conv("out_layers.3", x) + skip


def _by_prompt(x: Tensor, prompts: int) -> Tensor:
    """The pictures of each prompt as one item, since they share its text and its embedding."""
    return x if x.shape[0] == prompts else x.reshape(prompts, x.rows // prompts, x.channels)


def _shaped(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape == like.shape else x.reshape(*like.shape)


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

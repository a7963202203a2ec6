"""The autoencoder of SD, FLUX.1 and FLUX.2, under ldm's names. Pixels run from -1 to 1."""

from calotype.graph import ops
from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights
from calotype.networks import ragged

_EPS = 1e-6


def decode(weights: Weights, x: Tensor, groups: int) -> Tensor:
    if "post_quant_conv.weight" in weights:
        x = weights.linear("post_quant_conv", x)
    w = weights / "decoder"
    x = _middle(w / "mid", w.conv("conv_in", x), groups)
    for level in reversed(w.numbered("up")):
        for block in level.numbered("block"):
            x = _residual(block, x, groups)
        if "upsample.conv.weight" in level:
            x = level.conv("upsample.conv", x, upsample_to=(2 * x.shape[1], 2 * x.shape[2]))
    return w.conv("conv_out", ops.silu(w.group_norm("norm_out", x, groups, _EPS)))


def encode(weights: Weights, x: Tensor, groups: int) -> Tensor:
    """The latent's mean in the first half of the channels, its log variance in the second."""
    w = weights / "encoder"
    x = w.conv("conv_in", x)
    for level in w.numbered("down"):
        for block in level.numbered("block"):
            x = _residual(block, x, groups)
        if "downsample.conv.weight" in level:
            x = level.conv("downsample.conv", x, stride=2, padding=(0, 1))
    x = _middle(w / "mid", x, groups)
    x = w.conv("conv_out", ops.silu(w.group_norm("norm_out", x, groups, _EPS)))
    return weights.linear("quant_conv", x) if "quant_conv.weight" in weights else x


def _middle(w: Weights, x: Tensor, groups: int) -> Tensor:
    x = _residual(w / "block_1", x, groups)
    if "attn_1.norm.weight" in w:
        x = _attention(w / "attn_1", x, groups)
    return _residual(w / "block_2", x, groups)


def _residual(w: Weights, x: Tensor, groups: int) -> Tensor:
    skip = w.linear("nin_shortcut", x) if "nin_shortcut.weight" in w else x
    x = w.conv("conv1", ops.silu(w.group_norm("norm1", x, groups, _EPS)))
    return w.conv("conv2", ops.silu(w.group_norm("norm2", x, groups, _EPS))) + skip


def _attention(w: Weights, image: Tensor, groups: int) -> Tensor:
    batch, height, width, channels = image.shape
    x = image.reshape(batch, height * width, channels)
    q, k, v = ragged.project(w, ("q", "k", "v"), w.group_norm("norm", x, groups, _EPS))
    return (w.linear("proj_out", ragged.attention(q, k, v, 1)) + x).reshape(*image.shape)

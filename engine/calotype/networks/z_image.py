"""Z-Image's transformer, under ComfyUI's names.

Image and caption tokens are refined apart, then pass through the main layers as one sequence,
image first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary
from calotype.networks.residuals import Residuals, steered

EPS = 1e-5
FINAL_EPS = 1e-6


@dataclass(frozen=True)
class Tokens:
    values: Tensor  # [1, tokens, channels]
    present: Tensor | None  # [1, tokens, 1]: 0 puts the learned padding token in that place


Pad = Callable[[Tensor], Tensor]
Block = Callable[[Weights, Tensor], Tensor]


class ZImageBranch:
    """Runs blocks of its own beside `count` of the model's, which are about to be given x."""

    def beside_refiners(self, x: Tensor, count: int, pad: Pad, block: Block) -> Residuals:
        raise NotImplementedError

    def beside_layers(self, x: Tensor, text: Tensor, count: int, block: Block) -> Residuals:
        raise NotImplementedError


def z_image(
    w: Weights,
    image: Tokens,
    caption: Tokens,
    time: Tensor,
    rotary: Rotary,
    key_bias: Tensor,
    controls: Sequence[ZImageBranch] = (),
) -> Tensor:
    """Each image token's direction towards the clean picture. `key_bias` can hide any token."""
    condition = w.linear("t_embedder.mlp.2", ops.silu(w.linear("t_embedder.mlp.0", time)))
    lengths = [image.values.rows, caption.values.rows]
    image_rotary, caption_rotary = rotary.split(lengths)
    _, caption_bias = key_bias.split(lengths)
    pad = partial(_pad, present=image.present, token=w["x_pad_token"])
    refiner = partial(_block, rotary=image_rotary, key_bias=None, condition=condition)
    layer = partial(_block, rotary=rotary, key_bias=key_bias, condition=condition)

    x, blocks = pad(w.linear("x_embedder", image.values)), w.numbered("noise_refiner")
    residuals = [control.beside_refiners(x, len(blocks), pad, refiner) for control in controls]
    for block in blocks:
        x = steered(refiner(block, x), residuals)

    text = w.linear("cap_embedder.1", w.rms_norm("cap_embedder.0", caption.values, EPS))
    text = _pad(text, caption.present, w["cap_pad_token"])
    for block in w.numbered("context_refiner"):
        text = _block(block, text, caption_rotary, caption_bias, None)

    x, blocks = concat([x, text], axis=1), w.numbered("layers")
    residuals = [control.beside_layers(x, text, len(blocks), layer) for control in controls]
    for block in blocks:
        x = steered(layer(block, x), residuals)

    gain = 1 + w.linear("final_layer.adaLN_modulation.1", ops.silu(condition))
    x = ops.layer_norm(x.narrow(1, 0, lengths[0]), FINAL_EPS) * gain
    return w.linear("final_layer.linear", x)


def head_width(w: Weights) -> int:
    return w.shape("layers.0.attention.q_norm.weight")[-1]


def _pad(x: Tensor, present: Tensor | None, token: Tensor) -> Tensor:
    return x if present is None else (x - token) * present + token


def _block(
    w: Weights, x: Tensor, rotary: Rotary, key_bias: Tensor | None, condition: Tensor | None
) -> Tensor:
    """Each sublayer sits between two norms. The time step acts through those norms' weights."""
    names = ("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2")
    gains = [w[f"{name}.weight"] for name in names]
    if condition is not None:
        # Each is worked out for all four, which takes half the launches.
        values, weights = w.linear("adaLN_modulation.0", condition), concat(gains)
        scaled, gated = ((factor * weights).split(4) for factor in (1 + values, ops.tanh(values)))
        gains = [scaled[0], gated[1], scaled[2], gated[3]]

    attended = _attention(w / "attention", ops.rms_norm(x, EPS, gains[0]), rotary, key_bias)
    x = ops.residual(x, ops.rms_norm(attended, EPS, gains[1]))
    fed = _feed_forward(w / "feed_forward", ops.rms_norm(x, EPS, gains[2]))
    return ops.residual(x, ops.rms_norm(fed, EPS, gains[3]))


def _attention(w: Weights, x: Tensor, rotary: Rotary, key_bias: Tensor | None) -> Tensor:
    q, k, v = w.linear("qkv", x).split(3)
    q = rotary(w.rms_norm("q_norm", q, EPS))
    k = rotary(w.rms_norm("k_norm", k, EPS))
    return w.linear("out", rotary.attention(q, k, v, key_bias))


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("w2", ops.silu(w.linear("w1", x)) * w.linear("w3", x))

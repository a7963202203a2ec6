"""The transformer of Qwen-Image and Qwen-Image Edit, under diffusers' names.

Text and image tokens have weights of their own and attend together, text first. The image's tokens
come in runs, and each run has its own time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.flux import EPS, Modulation, split_modulations, with_gains
from calotype.networks.positions import Rotary


@dataclass(frozen=True)
class _Names:
    """Of one stream's layers in a block."""

    stream: str
    projection: str
    norm: str
    output: str


_TEXT = _Names("txt", "attn.add_{}_proj", "attn.norm_added_{}", "attn.to_add_out")
_IMAGE = _Names("img", "attn.to_{}", "attn.norm_{}", "attn.to_out.0")


def qwen_image(
    w: Weights,
    images: Sequence[Tensor],
    text: Tensor,
    times: Tensor,
    rotary: Rotary,
    key_bias: Tensor,
    outputs: int,
) -> Tensor:
    """The velocity of the first `outputs` image tokens. `times` has a row for each of `images`;
    the text takes the first."""
    conditions = embedded_times(w, times)
    condition = conditions.narrow(0, 0, 1)
    texts = [w.linear("txt_in", w.rms_norm("txt_norm", text, EPS))]
    images = _linear(w, "img_in", images)
    lengths = [x.rows for x in (*texts, *images)]
    text_turn, *image_turns = rotary.split(lengths)

    for block in w.numbered("transformer_blocks"):
        text_mods = _modulations(block, _TEXT, condition)
        image_mods = _modulations(block, _IMAGE, conditions)
        projected = _projected(block, _TEXT, texts, text_mods, [text_turn])
        projected += _projected(block, _IMAGE, images, image_mods, image_turns)
        q, k, v = (concat(parts, axis=1) for parts in zip(*projected, strict=True))
        attended = rotary.attention(q, k, v, key_bias)
        of_text, *of_images = attended.split(lengths, axis=1)
        texts = _updated(block, _TEXT, texts, text_mods, [of_text])
        images = _updated(block, _IMAGE, images, image_mods, of_images)

    scale, shift = w.linear("norm_out.linear", condition).split(2)
    gain = 1 + scale
    return w.linear("proj_out", ops.layer_norm(images[0].narrow(1, 0, outputs), EPS) * gain + shift)


def embedded_times(w: Weights, times: Tensor) -> Tensor:
    embedder = w / "time_text_embed.timestep_embedder"
    return ops.silu(embedder.linear("linear_2", ops.silu(embedder.linear("linear_1", times))))


def _linear(w: Weights, name: str, runs: Sequence[Tensor]) -> list[Tensor]:
    """The weight is asked for once, so that a LoRA is merged into it once."""
    weight, bias = w[f"{name}.weight"], w[f"{name}.bias"]
    return [ops.linear(x, weight, bias) for x in runs]


def _modulations(w: Weights, names: _Names, conditions: Tensor) -> list[list[Modulation]]:
    """For each row of the conditions: that of attention, and that of the MLP."""
    width = conditions.channels
    values = with_gains(w.linear(f"{names.stream}_mod.1", conditions), width)
    return [split_modulations(row, width) for row in values.split(values.rows, axis=0)]


def _projected(
    w: Weights,
    names: _Names,
    runs: Sequence[Tensor],
    mods: Sequence[Sequence[Modulation]],
    turns: Sequence[Rotary],
) -> list[tuple[Tensor, Tensor, Tensor]]:
    layers = [names.projection.format(letter) for letter in "qkv"]
    weight = concat([w[f"{layer}.weight"] for layer in layers], axis=0)
    bias = concat([w[f"{layer}.bias"] for layer in layers])
    found = []
    for x, (mod, _), turn in zip(runs, mods, turns, strict=True):
        q, k, v = ops.linear(mod.norm(x), weight, bias).split(3)
        q = turn(w.rms_norm(names.norm.format("q"), q, EPS))
        k = turn(w.rms_norm(names.norm.format("k"), k, EPS))
        found.append((q, k, v))
    return found


def _updated(
    w: Weights,
    names: _Names,
    runs: Sequence[Tensor],
    mods: Sequence[Sequence[Modulation]],
    attended: Sequence[Tensor],
) -> list[Tensor]:
    mlp = w / f"{names.stream}_mlp.net"
    updates = zip(runs, _linear(w, names.output, attended), mods, strict=True)
    runs = [ops.residual(x, update * first.gate) for x, update, (first, _) in updates]
    normed = [second.norm(x) for x, (_, second) in zip(runs, mods, strict=True)]
    hidden = [ops.gelu_tanh(x) for x in _linear(mlp, "0.proj", normed)]
    updates = zip(runs, _linear(mlp, "2", hidden), mods, strict=True)
    return [ops.residual(x, update * second.gate) for x, update, (_, second) in updates]

"""FLUX.1's transformer, under BFL's names. FLUX.2 is built from the same blocks.

Text and image tokens first have weights of their own and attend together (double blocks), then go
on as one sequence, text first (single blocks).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, filled
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary
from calotype.networks.residuals import Residuals, steered

EPS = 1e-6
STREAMS = ("txt", "img")

#: Given a block's own keys and values, those that it attends to.
Keys = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Modulation:
    """How the time step shifts and scales a sublayer's input, and gates its output."""

    shift: Tensor
    gain: Tensor
    gate: Tensor

    def norm(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, EPS) * self.gain + self.shift


def modulations(w: Weights, condition: Tensor) -> list[Modulation]:
    """One for each sublayer that the weights serve."""
    width = condition.channels
    return split_modulations(with_gains(w.linear("lin", condition), width), width)


def with_gains(values: Tensor, width: int) -> Tensor:
    """Makes each scale of shift, scale, gate, shift... a gain, by adding 1.

    Added to all the values at once, the ones cost no launch.
    """
    parts = range(values.channels // width)
    return values + concat([filled(float(part % 3 == 1), width) for part in parts])


def split_modulations(row: Tensor, width: int) -> list[Modulation]:
    return [Modulation(*part.split(3)) for part in row.split(row.channels // (3 * width))]


@dataclass(frozen=True)
class Inputs:
    image: Tensor
    text: Tensor
    pooled: Tensor
    time: Tensor
    guidance: Tensor | None
    rotary: Rotary
    surroundings: Tensor | None = None  # for Fill: more channels of each image token


class FluxBranch:
    def residuals(self, given: Inputs, doubles: int, singles: int) -> Residuals:
        """For the image's tokens after each double block, then for all after each single one."""
        raise NotImplementedError


def flux(w: Weights, given: Inputs, outputs: int, controls: Sequence[FluxBranch] = ()) -> Tensor:
    """The velocity of the first `outputs` image tokens; the rest belong to reference pictures."""
    condition, rotary = embedded_condition(w, given), given.rotary
    doubles, singles = w.numbered("double_blocks"), w.numbered("single_blocks")
    residuals = [control.residuals(given, len(doubles), len(singles)) for control in controls]

    image = concat([given.image, given.surroundings]) if given.surroundings else given.image
    text, image = w.linear("txt_in", given.text), w.linear("img_in", image)
    for block in doubles:
        mods = [modulations(block / f"{name}_mod", condition) for name in STREAMS]
        text, image = double_block(block, [text, image], mods, rotary, gated=False)
        image = steered(image, residuals)
    x = concat([text, image], axis=1)
    for block in singles:
        (mod,) = modulations(block / "modulation", condition)
        x = steered(single_block(block, x, mod, rotary, gated=False), residuals)
    return final_layer(w / "final_layer", x.narrow(1, text.rows, outputs), condition)


def embedded_condition(w: Weights, given: Inputs) -> Tensor:
    condition = embed(w / "vector_in", given.pooled)
    if given.guidance is not None:
        condition = embed(w / "guidance_in", given.guidance) + condition
    return ops.silu(embed(w / "time_in", given.time) + condition)


def head_width(w: Weights) -> int:
    return w.shape("double_blocks.0.img_attn.norm.query_norm.scale")[-1]


def embed(w: Weights, x: Tensor) -> Tensor:
    return w.linear("out_layer", ops.silu(w.linear("in_layer", x)))


def double_block(
    w: Weights,
    streams: list[Tensor],
    mods: list[list[Modulation]],
    rotary: Rotary,
    *,
    gated: bool,
    keys: Keys | None = None,
) -> list[Tensor]:
    """`streams` are the text and the image, or the image alone."""
    names, lengths = STREAMS[-len(streams) :], [x.rows for x in streams]
    projected = []
    for name, x, (mod, _), turn in zip(names, streams, mods, rotary.split(lengths), strict=True):
        attention = w / f"{name}_attn"
        qkv = attention.linear("qkv", mod.norm(x))
        projected.append(turned_heads(attention / "norm", qkv, turn))
    q, k, v = (concat(parts, axis=1) for parts in zip(*projected, strict=True))
    attended = _attention(q, k, v, rotary, keys).split(lengths, axis=1)

    results = []
    for name, x, (first, second), mixed in zip(names, streams, mods, attended, strict=True):
        x = ops.residual(x, w.linear(f"{name}_attn.proj", mixed) * first.gate)
        hidden = _activate(*w.linears(f"{name}_mlp.0", second.norm(x), 2 if gated else 1))
        results.append(ops.residual(x, w.linear(f"{name}_mlp.2", hidden) * second.gate))
    return results


def single_block(
    w: Weights, x: Tensor, mod: Modulation, rotary: Rotary, *, gated: bool, keys: Keys | None = None
) -> Tensor:
    """Attention and the MLP side by side."""
    hidden = w.shape("linear2.weight")[-1] - x.channels
    sizes = [3 * x.channels, hidden, hidden] if gated else [3 * x.channels, hidden]
    qkv, *mlp = w.linears("linear1", mod.norm(x), sizes)
    q, k, v = turned_heads(w / "norm", qkv, rotary)
    attended = _attention(q, k, v, rotary, keys)
    return ops.residual(x, w.linear("linear2", concat([attended, _activate(*mlp)])) * mod.gate)


def final_layer(w: Weights, x: Tensor, condition: Tensor) -> Tensor:
    shift, scale = w.linear("adaLN_modulation.1", condition).split(2)
    gain = 1 + scale
    return w.linear("linear", ops.layer_norm(x, EPS) * gain + shift)


def turned_heads(norms: Weights, qkv: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor, Tensor]:
    """Queries and keys after their norms and rope, and values."""
    q, k, v = qkv.split(3)
    q = rotary(ops.rms_norm(q, EPS, norms["query_norm.scale"]))
    k = rotary(ops.rms_norm(k, EPS, norms["key_norm.scale"]))
    return q, k, v


def _attention(q: Tensor, k: Tensor, v: Tensor, rotary: Rotary, keys: Keys | None) -> Tensor:
    k, v = keys(k, v) if keys else (k, v)
    return rotary.attention(q, k, v)


def _activate(x: Tensor, gated: Tensor | None = None) -> Tensor:
    """FLUX.1's GELU, or FLUX.2's SwiGLU."""
    return ops.gelu_tanh(x) if gated is None else ops.silu(x) * gated

"""FLUX.3's transformer, under BFL's names with q, k and v fused.

Text, image and references first pass through blocks of their own, then through the same ones as
one sequence. Each stream keeps its own modulation.
"""

from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks import flux
from calotype.networks.positions import Rotary


@dataclass(frozen=True)
class Times:
    """The sinusoids of three noise levels."""

    now: Tensor
    zero: Tensor  # of the text and the references, which are clean
    next: Tensor | None  # where the distilled model is to step to


def flux3(
    w: Weights, image: Tensor, text: Tensor, references: Tensor | None, times: Times, rotary: Rotary
) -> Tensor:
    """The velocity of each image token. `rotary` has the text, the image, then the references."""
    now, zero = (flux.embed(w / "time_in", time) for time in (times.now, times.zero))
    if times.next is not None:
        target = flux.embed(w / "ref_time_in", times.next)
        now, zero = now + target, zero + target
    now, zero = ops.silu(now), ops.silu(zero)

    inputs = [
        ("txt", "txt_mode_blocks", w.linear("txt_in", text), zero),
        ("image", "content_mode_blocks.image", w.linear("emb_in.image", image), now),
    ]
    if references is not None:
        embedded = w.linear("emb_in.image_cond", references)
        inputs.append(("image_cond", "content_mode_blocks.image_cond", embedded, zero))
    rotaries = rotary.split([x.rows for _, _, x, _ in inputs])

    streams, mods = [], []
    for (name, blocks, x, condition), own_rotary in zip(inputs, rotaries, strict=True):
        early = flux.modulations(w / "early_stream_modulations" / name, condition)
        for block in w.numbered(blocks):
            (x,) = _block(block, [x], early, own_rotary)
        streams.append(x)
        mods += flux.modulations(w / "single_stream_modulations" / name, condition)
    for block in w.numbered("single_blocks"):
        streams = _block(block, streams, mods, rotary)
    return flux.final_layer(w / "final_layer.image", streams[1], now)


def head_width(w: Weights) -> int:
    return w.shape("single_blocks.0.norm.query_norm.scale")[-1]


def _block(
    w: Weights, streams: list[Tensor], mods: list[flux.Modulation], rotary: Rotary
) -> list[Tensor]:
    """Attention and the MLP side by side."""
    x = concat([mod.norm(stream) for stream, mod in zip(streams, mods, strict=True)], axis=1)
    q, k, v = flux.turned_heads(w / "norm", w.linear("qkv", x), rotary)
    attended = w.linear("attn_out", rotary.attention(q, k, v))
    gate, value = w.linears("mlp_in", x, 2)
    update = w.linear("mlp_out", ops.silu(gate) * value) + attended
    updates = update.split([stream.rows for stream in streams], axis=1)
    return [
        ops.residual(stream, own * mod.gate)
        for stream, own, mod in zip(streams, updates, mods, strict=True)
    ]

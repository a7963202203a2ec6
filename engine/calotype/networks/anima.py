"""Anima: Cosmos Predict2's transformer and an adapter for its text, under NVIDIA's names.

Cosmos learnt from T5's states. The adapter makes their like from T5's tokens and Qwen3's states.
"""

from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.flux import with_gains
from calotype.networks.positions import Rotary
from calotype.networks.regions import mixed

EPS = 1e-6
EMBEDDINGS = "llm_adapter.embed.weight"


@dataclass(frozen=True)
class Tokens:
    values: Tensor  # [1, tokens, width]
    key_bias: Tensor | None = None  # hides its padding


def anima(
    w: Weights,
    image: Tensor,
    texts: list[Tokens],
    shares: Tensor | None,
    time: Tensor,
    rotary: Rotary,
) -> Tensor:
    """The velocity of each image token. Several `texts` are regions', which have `shares`."""
    shared = w.linear("t_embedder.1.linear_2", ops.silu(w.linear("t_embedder.1.linear_1", time)))
    condition = ops.silu(w.rms_norm("t_embedding_norm", time, EPS))

    def modulated(layer: Weights, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The normed input of a sublayer, and its gate if it has one."""
        own = layer.linear("2", layer.linear("1", condition))
        values = with_gains(own + shared.narrow(-1, 0, own.channels), x.channels)
        shift, gain, *gate = values.split(own.channels // x.channels)
        return ops.layer_norm(x, EPS) * gain + shift, gate

    x = w.linear("x_embedder.proj.1", image)
    for block in w.numbered("blocks"):
        normed, (gate,) = modulated(block / "adaln_modulation_self_attn", x)
        attended = _self_attention(block / "self_attn", Tokens(normed), rotary)
        x = ops.residual(x, block.linear("self_attn.output_proj", attended) * gate)

        normed, (gate,) = modulated(block / "adaln_modulation_cross_attn", x)
        cross = block / "cross_attn"
        q = cross.linear("q_proj", normed)
        each = [_cross_attention(cross, q, text, None) for text in texts]
        attended = mixed(each, shares) if shares else each[0]
        x = ops.residual(x, block.linear("cross_attn.output_proj", attended) * gate)

        normed, (gate,) = modulated(block / "adaln_modulation_mlp", x)
        hidden = ops.gelu(block.linear("mlp.layer1", normed))
        x = ops.residual(x, block.linear("mlp.layer2", hidden) * gate)
    normed, _ = modulated(w / "final_layer.adaln_modulation", x)
    return w.linear("final_layer.linear", normed)


def adapter(weights: Weights, tokens: Tokens, states: Tokens, rotary: Rotary) -> Tensor:
    """`tokens` holds the rows of `EMBEDDINGS` for T5's tokens; `states` is as long, and Qwen3's."""
    w, x = weights / "llm_adapter", tokens.values
    for block in w.numbered("blocks"):
        normed = Tokens(block.rms_norm("norm_self_attn", x, EPS), tokens.key_bias)
        attended = _self_attention(block / "self_attn", normed, rotary)
        x = ops.residual(x, block.linear("self_attn.o_proj", attended))

        queries = block.linear("cross_attn.q_proj", block.rms_norm("norm_cross_attn", x, EPS))
        attended = _cross_attention(block / "cross_attn", queries, states, rotary)
        x = ops.residual(x, block.linear("cross_attn.o_proj", attended))

        hidden = ops.gelu(block.linear("mlp.0", block.rms_norm("norm_mlp", x, EPS)))
        x = ops.residual(x, block.linear("mlp.2", hidden))
    return w.rms_norm("norm", w.linear("out_proj", x), EPS)


def head_width(w: Weights) -> int:
    """Of the transformer, or given the weights below `llm_adapter`, of the adapter."""
    return w.shape("blocks.0.self_attn.q_norm.weight")[-1]


def _self_attention(w: Weights, x: Tokens, rotary: Rotary) -> Tensor:
    q, k, v = _projections(w, "qkv", x.values)
    return _attend(w, q, k, v, x.key_bias, rotary)


def _cross_attention(w: Weights, q: Tensor, source: Tokens, rotary: Rotary | None) -> Tensor:
    k, v = _projections(w, "kv", source.values)
    return _attend(w, q, k, v, source.key_bias, rotary)


def _projections(w: Weights, letters: str, x: Tensor) -> list[Tensor]:
    matrices = [w[f"{letter}_proj.weight"] for letter in letters]
    return ops.linear(x, concat(matrices, axis=0)).split(len(letters))


def _attend(
    w: Weights, q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None, rotary: Rotary | None
) -> Tensor:
    q, k = w.rms_norm("q_norm", q, EPS), w.rms_norm("k_norm", k, EPS)
    if rotary:
        q, k = rotary(q), rotary(k)
    return ops.attention(q, k, v, q.channels // w.shape("q_norm.weight")[-1], key_bias=key_bias)

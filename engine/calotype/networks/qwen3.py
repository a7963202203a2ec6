"""Qwen3 as a text encoder, under transformers' names."""

from collections.abc import Sequence

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary

EPS = 1e-6
EMBEDDINGS = "model.embed_tokens.weight"


def qwen3(
    w: Weights, x: Tensor, rotary: Rotary, key_bias: Tensor | None, depths: Sequence[int]
) -> Tensor:
    """The hidden states after each of `depths` layers, side by side. Later layers never run."""
    states = [x]
    for number in range(max(depths)):
        layer = w / "model.layers" / number
        normed = layer.rms_norm("input_layernorm", x, EPS)
        x = ops.residual(x, _attention(layer / "self_attn", normed, rotary, key_bias))
        x = ops.residual(
            x, _feed_forward(layer / "mlp", layer.rms_norm("post_attention_layernorm", x, EPS))
        )
        states.append(x)
    return concat([states[depth] for depth in depths])


def final_norm(w: Weights, x: Tensor) -> Tensor:
    return w.rms_norm("model.norm", x, EPS)


def head_width(w: Weights) -> int:
    return w.shape("model.layers.0.self_attn.q_norm.weight")[-1]


def _attention(w: Weights, x: Tensor, rotary: Rotary, key_bias: Tensor | None) -> Tensor:
    projections = [w[f"{name}_proj.weight"] for name in "qkv"]
    q, k, v = ops.linear(x, concat(projections, axis=0)).split([p.rows for p in projections])
    q = rotary(w.rms_norm("q_norm", q, EPS))
    k = rotary(w.rms_norm("k_norm", k, EPS))
    heads = q.channels // rotary.cos.channels
    return w.linear("o_proj", ops.attention(q, k, v, heads, causal=True, key_bias=key_bias))


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("down_proj", ops.silu(w.linear("gate_proj", x)) * w.linear("up_proj", x))

"""Qwen3 and Qwen2.5 as text encoders, under transformers' names."""

from collections.abc import Sequence

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary

EPS = 1e-6
EMBEDDINGS = "model.embed_tokens.weight"
FIRST_BIAS = "model.layers.0.self_attn.q_proj.bias"  # Qwen2.5 has biases where Qwen3 has norms
_QWEN25_HEAD = 128


def qwen3(
    w: Weights,
    x: Tensor,
    rotary: Rotary,
    key_bias: Tensor | None,
    depths: Sequence[int],
    added: Sequence[Tensor] = (),
) -> Tensor:
    """The hidden states after each of `depths` layers, side by side. Later layers never run.

    Each of `added` joins the stream after one of the first layers.
    """
    states = [x]
    for number in range(max(depths)):
        layer = w / "model.layers" / number
        normed = layer.rms_norm("input_layernorm", x, EPS)
        attention = layer / "self_attn"
        q, k, v = _projected(attention, normed, biased=FIRST_BIAS in w)
        heads = q.channels // rotary.cos.channels
        attended = ops.attention(rotary(q), rotary(k), v, heads, causal=True, key_bias=key_bias)
        x = ops.residual(x, attention.linear("o_proj", attended))
        x = ops.residual(
            x, _feed_forward(layer / "mlp", layer.rms_norm("post_attention_layernorm", x, EPS))
        )
        if number < len(added):
            x = ops.residual(x, added[number])
        states.append(x)
    return concat([states[depth] for depth in depths])


def final_norm(w: Weights, x: Tensor) -> Tensor:
    return w.rms_norm("model.norm", x, EPS)


def head_width(w: Weights) -> int:
    if FIRST_BIAS in w:
        return min(w.shape("model.layers.0.self_attn.k_proj.weight")[0], _QWEN25_HEAD)
    return w.shape("model.layers.0.self_attn.q_norm.weight")[-1]


def _projected(w: Weights, x: Tensor, *, biased: bool) -> tuple[Tensor, Tensor, Tensor]:
    weights = [w[f"{name}_proj.weight"] for name in "qkv"]
    bias = concat([w[f"{name}_proj.bias"] for name in "qkv"]) if biased else None
    q, k, v = ops.linear(x, concat(weights, axis=0), bias).split([each.rows for each in weights])
    if biased:
        return q, k, v
    return w.rms_norm("q_norm", q, EPS), w.rms_norm("k_norm", k, EPS), v


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("down_proj", ops.silu(w.linear("gate_proj", x)) * w.linear("up_proj", x))

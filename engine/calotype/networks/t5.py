"""The encoder of T5 1.1, under transformers' names."""

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.system.arrays import Floats

EPS = 1e-6
EMBEDDINGS = "shared.weight"
RELATIVE_BIAS = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
#: Tokens further apart than this share one learned bias.
MAX_DISTANCE = 128


def t5_encoder(w: Weights, x: Tensor, offset_bias: Tensor) -> Tensor:
    """`x` holds the tokens' embeddings; `offset_bias` comes from `offset_biases`."""
    for block in w.numbered("encoder.block"):
        first, second = block / "layer.0", block / "layer.1"
        normed = first.rms_norm("layer_norm", x, EPS)
        x = ops.residual(x, _attention(first / "SelfAttention", normed, offset_bias))
        normed = second.rms_norm("layer_norm", x, EPS)
        x = ops.residual(x, _feed_forward(second / "DenseReluDense", normed))
    return w.rms_norm("encoder.final_layer_norm", x, EPS)


def offset_biases(w: Weights, tokens: int) -> Floats:
    """Each head's bias for every offset of a key from a query, [heads, 2·tokens - 1].

    Each direction has half of the buckets: one per distance nearby, logarithmic further away.
    """
    table = w.stored(RELATIVE_BIAS).array()
    per_direction = len(table) // 2
    exact = per_direction // 2
    offsets = np.arange(1 - tokens, tokens)
    distances = np.abs(offsets)
    fraction = np.log2(np.maximum(distances, exact) / exact) / np.log2(MAX_DISTANCE / exact)
    far = np.minimum(exact + (fraction * (per_direction - exact)).astype(int), per_direction - 1)
    buckets = np.where(distances < exact, distances, far) + per_direction * (offsets > 0)
    return np.ascontiguousarray(table[buckets].T)


def _attention(w: Weights, x: Tensor, offset_bias: Tensor) -> Tensor:
    q, k, v = ops.linear(x, concat([w[f"{name}.weight"] for name in "qkv"], axis=0)).split(3)
    heads = offset_bias.rows
    return w.linear("o", ops.attention(q, k, v, heads, scale=1.0, offset_bias=offset_bias))


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("wo", ops.gelu_tanh(w.linear("wi_0", x)) * w.linear("wi_1", x))

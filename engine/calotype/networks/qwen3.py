"""Qwen3, Qwen2.5 and Llama, under transformers' names. Llama has neither's extras."""

from collections.abc import Callable, Sequence
from functools import partial

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary

EPS = 1e-6
EMBEDDINGS = "model.embed_tokens.weight"
HEAD = "lm_head.weight"  # small models use their embeddings instead
FIRST_BIAS = "model.layers.0.self_attn.q_proj.bias"  # Qwen2.5 has biases where Qwen3 has norms
_QWEN25_HEAD = 128


def qwen3(
    w: Weights,
    x: Tensor,
    rotary: Rotary,
    key_bias: Tensor | None,
    depths: Sequence[int],
    added: Sequence[Tensor] = (),
    *,
    eps: float = EPS,
    cache: list[Tensor] | None = None,
) -> Tensor:
    """The hidden states after each of `depths` layers, side by side. Later layers never run.

    Each of `added` joins the stream after one of the first layers. `cache` is given each layer's
    keys and values.
    """

    def attend(w: Weights, x: Tensor) -> Tensor:
        weights = _projections(w)
        projected = ops.linear(x, concat(weights, axis=0), _bias(w))
        q, k, v = projected.split([each.rows for each in weights])
        if gains := _gains(w):
            q, k = ops.rms_norm(q, eps, gains[0]), ops.rms_norm(k, eps, gains[1])
        heads = q.channels // rotary.cos.channels
        q, k = rotary(q), rotary(k)
        if cache is not None:
            cache.append(concat([k, v]))
        return ops.attention(q, k, v, heads, causal=True, key_bias=key_bias)

    states = [x]
    for number in range(max(depths)):
        x = _layer(w / "model.layers" / number, x, attend, eps)
        if number < len(added):
            x = ops.residual(x, added[number])
        states.append(x)
    return concat([states[depth] for depth in depths])


def next_logits(
    w: Weights, x: Tensor, place: Tensor, caches: Sequence[Tensor], eps: float
) -> Tensor:
    """Of what follows one more token. See `ops.cached_attention` for `place` and `caches`."""

    def attend(cache: Tensor, w: Weights, x: Tensor) -> Tensor:
        projected = concat([ops.linear(x, weight) for weight in _projections(w)])
        if bias := _bias(w):
            projected += bias
        return ops.cached_attention(projected, cache, place, _gains(w), eps)

    for number, cache in enumerate(caches):
        x = _layer(w / "model.layers" / number, x, partial(attend, cache), eps)
    return ops.linear(final_norm(w, x, eps), w[HEAD if HEAD in w else EMBEDDINGS])


def final_norm(w: Weights, x: Tensor, eps: float = EPS) -> Tensor:
    return w.rms_norm("model.norm", x, eps)


def head_width(w: Weights) -> int:
    if FIRST_BIAS in w:
        return min(w.shape("model.layers.0.self_attn.k_proj.weight")[0], _QWEN25_HEAD)
    return w.shape("model.layers.0.self_attn.q_norm.weight")[-1]


def _layer(
    w: Weights, x: Tensor, attend: Callable[[Weights, Tensor], Tensor], eps: float
) -> Tensor:
    attended = attend(w / "self_attn", w.rms_norm("input_layernorm", x, eps))
    x = ops.residual(x, w.linear("self_attn.o_proj", attended))
    return ops.residual(x, _feed_forward(w / "mlp", w.rms_norm("post_attention_layernorm", x, eps)))


def _projections(w: Weights) -> list[Tensor]:
    return [w[f"{name}_proj.weight"] for name in "qkv"]


def _bias(w: Weights) -> Tensor | None:
    return concat([w[f"{name}_proj.bias"] for name in "qkv"]) if _has(w, "q_proj.bias") else None


def _gains(w: Weights) -> tuple[Tensor, ...]:
    return (w["q_norm.weight"], w["k_norm.weight"]) if _has(w, "q_norm.weight") else ()


def _has(w: Weights, name: str) -> bool:
    """The first layer decides, so that a tensor that another has lost is missed."""
    return f"model.layers.0.self_attn.{name}" in w.parameters


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("down_proj", ops.silu(w.linear("gate_proj", x)) * w.linear("up_proj", x))

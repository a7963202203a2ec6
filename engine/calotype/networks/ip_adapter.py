"""How an IP-Adapter turns the image encoder's output into tokens, under its authors' names."""

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks import ragged
from calotype.networks.host import derived

_EPS = 1e-5
_HEAD_WIDTH = 64


def projected(w: Weights, pooled: Tensor) -> Tensor:
    """The base form: one layer makes all the tokens of the pooled vector."""
    count = w.shape("proj.weight")[0] // w["norm.weight"].channels
    require(count > 0, "its projection gives no tokens")
    return w.layer_norm("norm", concat(w.linears("proj", pooled, count), axis=1), _EPS)


def resampled(w: Weights, image: Tensor) -> Tensor:
    """The plus form: learned tokens attend to the picture's tokens and to each other."""
    image, learned = w.linear("proj_in", image), w.stored("latents")
    x = derived("tokens", [learned], learned.shape[-2:], learned.array).reshape(*learned.shape)
    for layer in w.numbered("layers"):
        attention, mlp = layer / 0, layer / 1
        normed = attention.layer_norm("norm2", x, _EPS)
        both = concat([attention.layer_norm("norm1", image, _EPS), normed], axis=1)
        q, (k, v) = attention.linear("to_q", normed), attention.linears("to_kv", both, 2)
        attended = ragged.attention(q, k, v, max(q.channels // _HEAD_WIDTH, 1))
        x = ops.residual(x, attention.linear("to_out", attended))
        hidden = ops.gelu(mlp.linear("1", mlp.layer_norm("0", x, _EPS)))
        x = ops.residual(x, mlp.linear("3", hidden))
    return w.layer_norm("norm_out", w.linear("proj_out", x), _EPS)


def attended(w: Weights, q: Tensor, tokens: Tensor, heads: int) -> Tensor:
    """One cross-attention's queries over the picture's tokens, with a softmax of their own."""
    k, v = ragged.project(w, ("to_k_ip", "to_v_ip"), tokens)
    return ragged.attention(q, k, v, heads)

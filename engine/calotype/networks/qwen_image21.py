"""Qwen-Image 2.1's transformer, under ComfyUI's names.

Text and references make a prefix that comes before the picture and cannot see it. In the prefix,
text sees what precedes it, and a reference sees that and itself. The prefix is modulated at time 0,
so its keys and values are the same on every step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.positions import Rotary
from calotype.networks.qwen_image import embedded_times

EPS = 1e-6


@dataclass(frozen=True)
class Prefix:
    """Runs of text, with a reference between each two."""

    texts: Sequence[Tensor]
    references: Sequence[Tensor]
    #: For each run of text but the first: an offset bias that hides the later tokens.
    causal_biases: Sequence[Tensor]
    time: Tensor
    rotary: Rotary


@dataclass(frozen=True)
class _Modulation:
    gain: Tensor
    gate: Tensor

    def norm(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, EPS) * self.gain


def qwen_image21(
    w: Weights,
    prefixes: Sequence[Prefix],
    image: Tensor,
    time: Tensor,
    rotary: Rotary,
    key_bias: Tensor,
) -> Tensor:
    """The velocity of each image token. `key_bias` covers the prefix and then the picture.

    Each region has a prefix of its own.
    """
    condition = embedded_times(w, time)
    first, second = _modulations(w, condition)
    x = w.linear("img_in", image)
    blocks = w.numbered("transformer_blocks")
    for block, *before in zip(blocks, *(_keys_and_values(w, p) for p in prefixes), strict=True):
        q, k, v = _projected(block / "attn", first.norm(x), rotary)
        k, v = (concat(parts, axis=1) for parts in zip(*before, (k, v), strict=True))
        x = _updated(block, x, rotary.attention(q, k, v, key_bias), first, second)
    gain = 1 + w.linear("norm_out.linear", condition)
    return w.linear("proj_out", ops.layer_norm(x, EPS) * gain)


def head_width(w: Weights) -> int:
    return w.shape("transformer_blocks.0.attn.norm_q.weight")[-1]


def head_count(w: Weights) -> int:
    return w.shape("transformer_blocks.0.attn.to_q.weight")[0] // head_width(w)


def _keys_and_values(w: Weights, prefix: Prefix) -> Iterator[tuple[Tensor, Tensor]]:
    """The prefix's, block by block."""
    first, second = _modulations(w, embedded_times(w, prefix.time))
    runs = [_embedded_text(w / "txt_in", prefix.texts[0])]
    for reference, text in zip(prefix.references, prefix.texts[1:], strict=True):
        runs += [w.linear("img_in", reference), _embedded_text(w / "txt_in", text)]
    x, lengths = concat(runs, axis=1), [run.rows for run in runs]
    for block in w.numbered("transformer_blocks"):
        q, k, v = _projected(block / "attn", first.norm(x), prefix.rotary)
        yield k, v
        attended, end = [], 0
        for number, queries in enumerate(q.split(lengths, axis=1)):
            end += queries.rows
            is_later_text = number > 0 and number % 2 == 0
            bias = prefix.causal_biases[number // 2 - 1] if is_later_text else None
            seen = k.narrow(1, 0, end), v.narrow(1, 0, end)
            attended.append(
                ops.attention(queries, *seen, head_count(w), causal=number == 0, offset_bias=bias)
            )
        x = _updated(block, x, concat(attended, axis=1), first, second)


def _modulations(w: Weights, condition: Tensor) -> list[_Modulation]:
    """Of attention and of the MLP, in all blocks."""
    pairs = (half.split(2) for half in w.linear("modulation.1", condition).split(2))
    return [_Modulation(1 + scale, ops.tanh(gate)) for scale, gate in pairs]


def _embedded_text(w: Weights, text: Tensor) -> Tensor:
    normed = ops.rms_norm(text, EPS, 1 + w["text_norm.weight"])
    return w.linear("out_layer", ops.gelu_tanh(w.linear("in_layer", normed)))


def _projected(w: Weights, x: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor, Tensor]:
    """In three matmuls: values that are kept would otherwise keep the queries too."""
    q = rotary(w.rms_norm("norm_q", w.linear("to_q", x), EPS))
    k = rotary(w.rms_norm("norm_k", w.linear("to_k", x), EPS))
    return q, k, w.linear("to_v", x)


def _updated(
    w: Weights, x: Tensor, attended: Tensor, first: _Modulation, second: _Modulation
) -> Tensor:
    x = ops.residual(x, w.linear("attn.to_out.0", attended) * first.gate)
    gate, up = w.linears("img_mlp.gate_up", second.norm(x), 2)
    return ops.residual(x, w.linear("img_mlp.out", ops.silu(gate) * up) * second.gate)

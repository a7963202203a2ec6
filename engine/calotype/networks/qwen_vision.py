"""The vision towers of Qwen3-VL and Qwen2.5-VL, under transformers' names without `visual.`.

Each makes one token of every 2×2 patches. Patches come window by window, and windows of one size
lie together. A window holds its tokens' first patches, then their second ones, and so on.
"""

from collections.abc import Sequence

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks.host import derived
from calotype.networks.positions import Rotary
from calotype.system.arrays import Floats

EPS = 1e-6
HEADS = 16
MERGED = 4  # patches to a token
PATCH_KERNEL = "patch_embed.proj.weight"
_WHOLE_EVERY = 8  # blocks of Qwen2.5-VL; the others attend within windows

#: For each size of window: how many there are, and the tokens in one.
Windows = Sequence[tuple[int, int]]


def qwen3_tower(
    w: Weights, patches: Tensor, places: Tensor, rotary: Rotary, tapped: Sequence[int]
) -> list[Tensor]:
    """The tokens, then those made after each `tapped` block. The picture is one window."""
    whole = [(1, patches.rows // MERGED)]
    x = ops.residual(places, w.linear("patch_embed.proj", patches))
    early: list[Tensor] = []
    for number, block in enumerate(w.numbered("blocks")):
        normed = block.layer_norm("norm1", x, EPS)
        x = ops.residual(x, _attention(block / "attn", normed, rotary, whole))
        hidden = block.linear("mlp.linear_fc1", block.layer_norm("norm2", x, EPS))
        x = ops.residual(x, block.linear("mlp.linear_fc2", ops.gelu_tanh(hidden)))
        if number in tapped:
            merger = w / "deepstack_merger_list" / len(early)
            early.append(_projected(merger, merger.layer_norm("norm", _merged(x, whole), EPS)))
    return [_projected(w / "merger", _merged(w.layer_norm("merger.norm", x, EPS), whole)), *early]


def qwen25_tower(w: Weights, patches: Tensor, rotary: Rotary, windows: Windows) -> Tensor:
    x, blocks = w.linear("patch_embed.proj", patches), w.numbered("blocks")
    for count, block in enumerate(blocks, 1):
        sees_all = count % _WHOLE_EVERY == 0 or count == len(blocks)
        seen = [(1, x.rows // MERGED)] if sees_all else windows
        normed = block.rms_norm("norm1", x, EPS)
        x = ops.residual(x, _attention(block / "attn", normed, rotary, seen))
        mlp, normed = block / "mlp", block.rms_norm("norm2", x, EPS)
        hidden = ops.silu(mlp.linear("gate_proj", normed)) * mlp.linear("up_proj", normed)
        x = ops.residual(x, mlp.linear("down_proj", hidden))
    tokens = _merged(w.rms_norm("merger.ln_q", x, EPS), windows)
    return w.linear("merger.mlp.2", ops.gelu(w.linear("merger.mlp.0", tokens)))


def _attention(w: Weights, x: Tensor, rotary: Rotary, windows: Windows) -> Tensor:
    q, k, v = w.linear("qkv", x).split(3)
    q, k = rotary(_paired(q)), rotary(_paired(k))
    batches = zip(*(_by_window(each, windows) for each in (q, k, v)), strict=True)
    attended = [ops.attention(queries, keys, values, HEADS) for queries, keys, values in batches]
    return w.linear("proj", concat([a.reshape(1, a.rows, a.channels) for a in attended], axis=1))


def _paired(x: Tensor) -> Tensor:
    """Makes neighbours of the channels that lie half a head apart. `rope` takes those only in heads
    that are a multiple of 16 wide, and Qwen3-VL-8B's have 72."""

    def matrix() -> Floats:
        order = np.arange(x.channels).reshape(HEADS, 2, -1).swapaxes(1, 2).ravel()
        return np.eye(x.channels, dtype=np.float32)[order]

    return ops.linear(x, derived("paired", (), (x.channels, x.channels), matrix))


def _by_window(x: Tensor, windows: Windows) -> list[Tensor]:
    """For each size of window, [windows, patches, channels]."""
    runs = x.split([count * tokens * MERGED for count, tokens in windows], axis=1)
    sizes = zip(runs, windows, strict=True)
    return [run.reshape(count, tokens * MERGED, x.channels) for run, (count, tokens) in sizes]


def _merged(x: Tensor, windows: Windows) -> Tensor:
    """Each token's patches side by side."""
    batches = [concat(batch.split(MERGED, axis=1)) for batch in _by_window(x, windows)]
    return concat([batch.reshape(1, batch.rows, batch.channels) for batch in batches], axis=1)


def _projected(w: Weights, x: Tensor) -> Tensor:
    return w.linear("linear_fc2", ops.gelu(w.linear("linear_fc1", x)))

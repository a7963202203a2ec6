"""Attention in numpy, a few queries of one head at a time, or that head of many small items."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from calotype.compiler.steps import Attention, CachedAttention, Merge
from calotype.cpu.matmul import Operands
from calotype.cpu.workers import BLOCK, Piece, ranges
from calotype.graph.tensor import OCTET
from calotype.system.arrays import Floats

_FEWEST_QUERIES = 128
_KEYS_AT_ONCE = 512  # without a maximum to find, scores need not leave the cache
#: Lengths of a query times a key. Past this, scores are likely to overflow or to be subnormal.
_TAME = 160


def attention(step: Attention, operands: Operands, out: Floats) -> Iterator[Piece]:
    items, width = step.items, step.width
    heads = step.queries.columns // width

    def by_head(x: Floats) -> Floats:
        return x.reshape(items, len(x) // items, -1, width).transpose(0, 2, 1, 3)

    q, k, v = (by_head(operands[view]) for view in (step.queries, step.keys, step.values))
    result = by_head(out[:, : heads * width])
    keys = np.arange(k.shape[2]) + step.first_key
    seen = slice(step.first_key, step.first_key + len(keys))
    # Scores are clamped because subnormal weights would slow the product down many times.
    lowest = np.full(len(keys), -60, np.float32)
    scaled_keys = np.multiply(k.swapaxes(2, 3), np.float32(step.scale), order="C")
    # A column of ones makes the product sum the weights too.
    values = np.pad(v, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=1)

    biases = step.key_bias, step.pair_bias, step.offset_bias
    is_plain = not (any(biases) or step.causal or step.partial)
    if is_plain:  # softmax is the same, and now each query's highest score is at least 0
        scaled_keys -= scaled_keys.mean(3, keepdims=True)
        longest = np.einsum("ihck,ihck->ihk", scaled_keys, scaled_keys).max(2, keepdims=True)
        longest = longest.repeat(heads // k.shape[1], axis=1)
        is_tame = np.einsum("ihqc,ihqc->ihq", q, q) * longest < _TAME**2
    runs = ranges(len(keys), _KEYS_AT_ONCE)

    def attend_directly(queries: Floats, own_keys: Floats, own_values: Floats) -> Floats:
        """Without the three passes that take the maximum off, so it may overflow."""
        room = np.empty((*queries.shape[:2], runs[0].stop), np.float32)
        sums = np.empty((len(runs), *queries.shape[:2], own_values.shape[2]), np.float32)
        for run, part in zip(runs, sums, strict=True):
            scores = np.matmul(queries, own_keys[..., run], out=room[..., : run.stop - run.start])
            np.matmul(np.exp(scores, out=scores), own_values[:, run], out=part)
        total: Floats = sums.sum(0)
        return total

    def attend(some: slice, head: int, rows: slice) -> None:
        shared = some, head * k.shape[1] // heads
        if is_plain and is_tame[some, head, rows].all():
            sums = attend_directly(q[some, head, rows], scaled_keys[shared], values[shared])
            if np.isfinite(sums).all():
                np.divide(sums[..., :-1], sums[..., -1:], out=result[some, head, rows])
                return
        scores = q[some, head, rows] @ scaled_keys[shared]
        queries = np.arange(rows.start, rows.stop)[:, None] + step.first_query
        if step.key_bias and step.bias_rows:
            chosen = operands[step.bias_rows][queries[:, 0], 0].astype(int)
            scores += operands[step.key_bias][:, keys][chosen]
        elif step.key_bias:
            scores += operands[step.key_bias][
                some if step.key_bias.rows > 1 else slice(1), None, keys
            ]
        if step.pair_bias:
            scores += operands[step.pair_bias][head * step.all_queries + queries[:, 0], seen]
        if step.offset_bias:
            scores += operands[step.offset_bias][head, keys - queries + step.all_queries - 1]
        if step.causal:
            scores[:, keys > queries] = -1e30
        top = scores.max(2, keepdims=True)
        scores -= top
        sums = np.exp(np.maximum(scores, lowest, out=scores), out=scores) @ values[shared]
        total = sums[..., -1:]
        result[some, head, rows] = sums[..., :-1] / total
        if step.partial:
            weight = (top + np.log(total)) / np.log(2)
            out[rows, heads * width + head * OCTET :][:, :OCTET] = weight[0]

    blocks = ranges(q.shape[2], max(BLOCK // len(keys), _FEWEST_QUERIES * (4 if is_plain else 1)))
    together = ranges(items, max(BLOCK // (len(keys) * q.shape[2]), 1))
    for corner in product(together, range(heads), blocks):
        yield partial(attend, *corner)


def cached_attention(step: CachedAttention, operands: Operands, out: Floats) -> None:
    width, cache, place = step.width, operands[step.cache], operands[step.place][0]
    cos, sin, earlier = place[:width], place[width : 2 * width], int(place[2 * width])
    heads, shared = out.shape[1] // width, cache.shape[1] // 2 // width
    q, k, v = np.split(operands[step.x].reshape(-1, width), [heads, heads + shared])
    if step.gains:
        q, k = (
            x / np.sqrt(np.mean(x * x, 1, keepdims=True) + step.eps) * operands[gain]
            for x, gain in zip((q, k), step.gains, strict=True)
        )
    signs = np.repeat(np.array([-1, 1], np.float32), width // 2)
    q, k = (x * cos + np.roll(x, width // 2, 1) * signs * sin for x in (q, k))
    cache[earlier] = np.concatenate([k, v]).ravel()
    keys, values = cache[: earlier + 1].reshape(-1, 2, shared, width).transpose(1, 2, 0, 3)
    scores = q.reshape(shared, -1, width) @ keys.swapaxes(1, 2) * width**-0.5
    weights = np.exp(np.maximum(scores - scores.max(2, keepdims=True), -60))
    out[:] = (weights @ values / weights.sum(2, keepdims=True)).ravel()


def merge(step: Merge, operands: Operands, out: Floats) -> None:
    first, second, width = operands[step.first], operands[step.second], step.width
    end = first.shape[1] // (width + OCTET) * width
    total = np.logaddexp2(first[:, end:], second[:, end:])
    share = np.repeat(np.exp2(second[:, end:] - total)[:, ::OCTET], width, axis=1)
    out[:, :end] = first[:, :end] * (1 - share) + second[:, :end] * share
    out[:, end:] = total[:, : out.shape[1] - end]

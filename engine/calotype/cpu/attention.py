"""Attention in numpy: some queries at a time, of one head or of many small heads and items."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from calotype.compiler.steps import Attention, CachedAttention, Merge, round_up
from calotype.cpu import workers
from calotype.cpu.epilogue import exponential
from calotype.cpu.operands import Operands
from calotype.cpu.workers import BLOCK, Piece, barrier, by_rows, even, ranges, scratch
from calotype.graph.tensor import OCTET
from calotype.system.arrays import Floats

#: Lengths of a query times a key. Past this, scores are likely to overflow or to be subnormal.
_TAME = 160
_LOWEST = -60  # score, since subnormal weights would slow the matmul down many times
_SCORES = 512 << 10  # at once, so that they stay in the cache
_QUERIES, _FEWEST_QUERIES = 4096, 128  # in a piece
_MANY_KEYS = 512
#: Queries and keys in one matmul: where small ones are fast, and elsewhere.
_FEW_QUERIES, _FEWEST_KEYS, _LARGE = 64, 96, (256, 512)


def attention(step: Attention, operands: Operands, out: Floats) -> Iterator[Piece]:
    return _Attention(step, operands, out).pieces()


class _Attention:
    """Its arrays are [item, head, token, column]."""

    def __init__(self, step: Attention, operands: Operands, out: Floats) -> None:
        self.step, self.operands = step, operands
        columns, views = step.queries.columns, (step.queries, step.keys, step.values)
        self.q, self.k, self.v = (self._by_head(operands[view], step.width) for view in views)
        self.result = self._by_head(out[:, :columns], step.width)
        self.totals = self._by_head(out[:, columns:], OCTET) if step.partial else None
        items, heads, self.count, width = self.k.shape
        self.sharing = columns // step.keys.columns
        biases = step.key_bias, step.pair_bias, step.offset_bias
        self.is_plain = not (any(biases) or step.causal or step.partial)
        self.by_runs = self.is_plain and self.count >= _MANY_KEYS
        self.group, self.runs = _blocks(self.count, width)
        padded = int(np.prod(self.runs)) if self.by_runs else self.count
        keys, values = np.split(
            scratch("shared", items * heads * padded * (2 * width + 1)),
            [items * heads * padded * width],
        )
        self.keys = keys.reshape(items, heads, padded, width)
        if not self.by_runs:
            self.keys = keys.reshape(items, heads, width, padded).swapaxes(2, 3)
        self.values = values.reshape(items, heads, padded, width + 1)
        self.longest = np.empty((items, heads, 1), np.float32)

    def _by_head(self, x: Floats, width: int) -> Floats:
        return x.reshape(self.step.items, len(x) // self.step.items, -1, width).swapaxes(1, 2)

    def pieces(self) -> Iterator[Piece]:
        (items, heads, count, _), queries = self.k.shape, self.q.shape[2]
        for some in ranges(items, even(items, BLOCK // self.k[0].size)):
            yield from by_rows(partial(self._prepare, some), heads, self.k[some, 0].size)
        yield barrier
        if self.by_runs:
            most = min(_QUERIES, queries * heads * items // workers.count())
            rows = round_up(even(queries, most), self.group)
        else:
            most = workers.small_matmul() // (count * (self.step.width + 1))
            rows = even(queries, most if most >= _FEW_QUERIES else 512)
        together = 1 if self.by_runs else _SCORES // (count * rows)
        for some, own, member, block in product(
            ranges(items, even(items, together // heads)),
            ranges(heads, even(heads, together)),
            range(self.sharing),
            ranges(queries, rows),
        ):
            asking = slice(own.start * self.sharing + member, own.stop * self.sharing, self.sharing)
            yield partial(self._attend, (some, own), (some, asking, block))

    def _prepare(self, *own: slice) -> None:
        """A column of ones makes the matmul sum the weights too. The padding has none."""
        count, keys, values = self.count, self.keys[own], self.values[own]
        keys[:, :, count:] = values[:, :, count:] = 0
        values[:, :, :count, :-1], values[:, :, :count, -1] = self.v[own], 1
        keys = np.multiply(self.k[own], self.step.scale, keys[:, :, :count])
        if self.is_plain:  # softmax is the same, and now each query's highest score is at least 0
            keys -= np.full((1, count), 1 / count, np.float32) @ keys
            self.longest[own] = np.einsum("ihkc,ihkc->ihk", keys, keys).max(2, keepdims=True)

    def _attend(self, own: tuple[slice, slice], asking: tuple[slice, slice, slice]) -> None:
        """Tame scores go without the three passes that take their maximum off."""
        q, keys, values = self.q[asking], self.keys[own], self.values[own]
        if self.is_plain and (np.vecdot(q, q) * self.longest[own]).max() < _TAME**2:
            if self.by_runs:
                sums = _by_runs(q[0, 0], keys[0, 0], values[0, 0], self.group, self.runs)
            else:
                sums = _exponentiated(_scores(q, keys)) @ values
            if np.isfinite(sums).all():
                np.divide(sums[..., :-1], sums[..., -1:], self.result[asking])
                return
        items, heads, rows = asking
        keys, values = keys[:, :, : self.count], values[:, :, : self.count]
        lowest = np.full(self.count, _LOWEST, np.float32)
        for some in ranges(rows.stop, max(BLOCK // self.count, _FEWEST_QUERIES), rows.start):
            scores = _scores(self.q[items, heads, some], keys)
            self._add_biases(scores, items, heads, some)
            top = scores.max(3, keepdims=True)
            scores -= top
            sums = _exponentiated(np.maximum(scores, lowest, out=scores)) @ values
            np.divide(sums[..., :-1], sums[..., -1:], self.result[items, heads, some])
            if self.totals is not None:
                self.totals[items, heads, some] = (top + np.log(sums[..., -1:])) / np.log(2)

    def _add_biases(self, scores: Floats, items: slice, heads: slice, rows: slice) -> None:
        step, operands = self.step, self.operands
        seen = slice(step.first_key, step.first_key + self.count)
        rows = slice(step.first_query + rows.start, step.first_query + rows.stop)
        if step.key_bias and step.bias_rows:
            scores += operands[step.key_bias][operands[step.bias_rows][rows, 0].astype(int), seen]
        elif step.key_bias:
            own = items if step.key_bias.rows > 1 else slice(1)
            scores += operands[step.key_bias][own, None, None, seen]
        if step.pair_bias:
            bias = operands[step.pair_bias]
            scores += bias.reshape(-1, step.all_queries, bias.shape[1])[heads, rows, seen]
        if step.offset_bias or step.causal:
            offsets = np.arange(seen.start, seen.stop) - np.arange(rows.start, rows.stop)[:, None]
            if step.offset_bias:
                scores += operands[step.offset_bias][heads, offsets + step.all_queries - 1]
            if step.causal:
                np.copyto(scores, -1e30, where=offsets > 0)


def _scores(q: Floats, keys: Floats) -> Floats:
    return np.matmul(q, keys.swapaxes(2, 3), scratch("sums", *q.shape[:3], keys.shape[2]))


def _exponentiated(scores: Floats) -> Floats:
    row = scores.reshape(1, -1)
    exponential()(row, row)
    return scores


def _blocks(keys: int, width: int) -> tuple[int, tuple[int, int, int]]:
    """The queries in a matmul, and the keys as runs of so many matmuls of so many."""
    group = _FEW_QUERIES
    most = workers.small_matmul() // (group * (width + 1))
    if most < _FEWEST_KEYS:
        group, most = _LARGE
    run = even(keys, _SCORES // group)
    length = even(run, most)
    return group, (-(-keys // run), -(-run // length), length)


def _by_runs(
    q: Floats, keys: Floats, values: Floats, group: int, runs: tuple[int, int, int]
) -> Floats:
    """One head's weighted sums, from a group of queries and a run of keys at a time.

    Queries lie along the rows of every result, which fills BLAS's vectors whatever a head's width.
    """
    (count, width), (turns, blocks, length) = q.shape, runs
    at_once = even(-(-count // group), _SCORES // (blocks * length * group))
    if spare := -count % (at_once * group):
        q = np.pad(q, [(0, spare), (0, 0)])
    turned = scratch("patches", len(q) // (at_once * group), at_once, 1, width, group)
    turned[:] = q.reshape(-1, at_once, 1, group, width).swapaxes(3, 4)
    values = values.reshape(*runs, width + 1).swapaxes(2, 3)
    exp = exponential()
    scores = scratch("sums", at_once, blocks, length, group)
    parts = scratch("between", turns, blocks, at_once, width + 1, group)
    row, stack = scores.reshape(1, -1), parts.reshape(turns * blocks, -1)
    turning = list(zip(keys.reshape(*runs, width), values, parts.swapaxes(1, 2), strict=True))
    sums, ones = (
        np.empty((len(turned), stack.shape[1]), np.float32),
        np.ones(len(stack), np.float32),
    )
    for queries, total in list(zip(turned, sums, strict=True)):
        for own_keys, own_values, part in turning:
            np.matmul(own_keys, queries, scores)
            exp(row, row)
            np.matmul(own_values, scores, part)
        ones.dot(stack, total)
    return sums.reshape(-1, width + 1, group).swapaxes(1, 2).reshape(-1, width + 1)[:count]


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
    weights = np.exp(np.maximum(scores - scores.max(2, keepdims=True), _LOWEST))
    out[:] = (weights @ values / weights.sum(2, keepdims=True)).ravel()


def merge(step: Merge, operands: Operands, out: Floats) -> None:
    first, second, width = operands[step.first], operands[step.second], step.width
    end = first.shape[1] // (width + OCTET) * width
    total = np.logaddexp2(first[:, end:], second[:, end:])
    share = np.repeat(np.exp2(second[:, end:] - total)[:, ::OCTET], width, axis=1)
    out[:, :end] = first[:, :end] * (1 - share) + second[:, :end] * share
    out[:, end:] = total[:, : out.shape[1] - end]

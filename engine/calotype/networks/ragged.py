"""Projections, attention, cuts and joins at any width.

Kernels move channels in eights. Published networks oblige and take the direct way; for others
the channels are moved by multiplying with a matrix of zeros and ones.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import OCTET, Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks.host import derived
from calotype.networks.regions import RegionMask


def project(w: Weights, names: Sequence[str], x: Tensor) -> list[Tensor]:
    """Several equally wide linear layers of one input, computed as one."""
    matrices = [f"{name}.weight" for name in names]
    if w.shape(matrices[0])[0] % OCTET:
        return [w.linear(name, x) for name in names]
    has_bias = f"{names[0]}.bias" in w
    bias = concat([w[f"{name}.bias"] for name in names]) if has_bias else None
    return ops.linear(x, w.stack(matrices), bias).split(len(names))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    causal: bool = False,
    key_bias: Tensor | None = None,
    mask: RegionMask | None = None,
) -> Tensor:
    require(heads > 0 and q.channels % heads == 0, f"{q} does not make {heads} heads")
    width = q.channels // heads
    key_bias, rows = (mask.table, mask.rows) if mask else (key_bias, None)
    attend = partial(ops.attention, heads=heads, causal=causal, key_bias=key_bias, bias_rows=rows)
    if width % OCTET == 0:
        return attend(q, k, v)
    padded = width + -width % OCTET
    tight = tuple(range(q.channels))
    wide = tuple(channel // width * padded + channel % width for channel in tight)
    q, k, v = (_moved(x, tight, wide, heads * padded) for x in (q, k, v))
    return _moved(attend(q, k, v, scale=width**-0.5), wide, tight, len(tight))


def narrow(x: Tensor, start: int, count: int) -> Tensor:
    """`count` channels from `start`."""
    if count == x.channels or start % OCTET == count % OCTET == 0:
        return x.narrow(-1, start, count)
    shape = count, x.channels
    picking = derived(("pick", start), (), shape, lambda: np.eye(*shape, start, np.float32))
    return ops.linear(x, picking)


def join(left: Tensor, right: Tensor) -> Tensor:
    """Concatenation along the channels."""
    if left.channels % OCTET == right.channels % OCTET == 0:
        return concat([left, right])
    every = tuple(range(left.channels + right.channels))
    first, second = every[: left.channels], every[left.channels :]
    return _moved(left, first, first, len(every)) + _moved(
        right, every[: right.channels], second, len(every)
    )


def _moved(x: Tensor, sources: tuple[int, ...], targets: tuple[int, ...], channels: int) -> Tensor:
    shape = (channels, x.channels)

    def matrix() -> np.ndarray:
        ones = np.zeros(shape, np.float32)
        ones[targets, sources] = 1
        return ones

    return ops.linear(x, derived(("moved", sources, targets), (), shape, matrix))

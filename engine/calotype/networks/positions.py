"""Rotary positions and time steps for transformers. The tables are made on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, placeholder
from calotype.networks import ragged
from calotype.networks.regions import RegionMask
from calotype.system.arrays import Floats


@dataclass(frozen=True)
class Rotary:
    """The graph's side of `rotary_tables`: cosines and sines, [tokens, head width]."""

    cos: Tensor
    sin: Tensor
    interleaved: bool = True
    mask: RegionMask | None = None  # of the same tokens

    @classmethod
    def inputs(
        cls, tokens: int, width: int, *, interleaved: bool = True, prefix: str = ""
    ) -> Rotary:
        """`prefix` tells apart the tables of a graph that has several."""
        names = (f"{prefix}cos", f"{prefix}sin")
        cos, sin = (placeholder(name, (tokens, width), fixed=True) for name in names)
        return cls(cos, sin, interleaved)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.rope(x, self.cos, self.sin, interleaved=self.interleaved)

    def split(self, sizes: Sequence[int]) -> list[Rotary]:
        """The tables of consecutive runs of tokens."""
        parts = zip(self.cos.split(sizes, axis=0), self.sin.split(sizes, axis=0), strict=True)
        return [
            Rotary(cos, sin, self.interleaved, self.mask and self.mask.among(start, cos.rows))
            for (cos, sin), start in zip(parts, accumulate(sizes, initial=0), strict=False)
        ]

    def attention(self, q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None = None) -> Tensor:
        """Of these tokens, once they are turned."""
        heads = q.channels // self.cos.channels
        return ragged.attention(q, k, v, heads, key_bias=key_bias, mask=self.mask)


def rotary_tables(
    positions: Floats,
    widths: Sequence[int],
    base: float,
    *,
    interleaved: bool = True,
    prefix: str = "",
) -> dict[str, Floats]:
    """Inputs for `Rotary`. Each axis of `positions` [tokens, axes] turns its share of a head."""
    cosines, sines = [], []
    for coordinates, width in zip(positions.T, widths, strict=True):
        distinct, places = np.unique(coordinates, return_inverse=True)  # a grid has few
        angles = np.outer(distinct, base ** (-np.arange(0, width, 2) / width))
        cosines.append(np.cos(angles).astype("f4")[places])
        sines.append(np.sin(angles).astype("f4")[places])

    def table(by_axis: list[Floats]) -> Floats:
        pairs = np.concatenate(by_axis, axis=1)
        return np.stack([pairs, pairs], axis=2 if interleaved else 1).reshape(len(pairs), -1)

    return {f"{prefix}cos": table(cosines), f"{prefix}sin": table(sines)}


def grid(*axes: int | range) -> Floats:
    """Every combination of the coordinates, [tokens, axes], the last axis changing fastest."""
    mesh = np.meshgrid(*(np.atleast_1d(axis) for axis in axes), indexing="ij")
    return np.stack(mesh, axis=-1).reshape(-1, len(axes)).astype(np.float32)


def time_features(time: float, width: int) -> Floats:
    """A time from 0 to 1 as [1, width] cosines and sines."""
    angles = 1000 * time * 10000 ** (-np.arange(width // 2) / (width // 2))
    return np.concatenate([np.cos(angles), np.sin(angles)], dtype=np.float32)[None]

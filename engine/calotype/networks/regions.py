"""Regional prompts: each part of the picture attends to a prompt of its own.

Cross-attention runs once for each prompt, and the results are mixed by the prompts' shares. Joint
attention has all the prompts in its sequence and a mask, under which a prompt and its region see
each other and the picture sees itself whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from calotype.graph.ops import HIDDEN
from calotype.graph.tensor import Tensor, placeholder
from calotype.system.arrays import Floats

NOBODY = -1  # in place of a prompt's number: references and padding, which all prompts see
_APART = 3.0  # taken from the score between places that have no prompt in common
_BLUR = 0.15  # of the picture's shorter side
_GRADES, _MIXES = 8, 32  # steps of a share, and the most mixes of them that are told apart

Numbers = NDArray[np.integer]


def mixed(results: Sequence[Tensor], shares: Tensor) -> Tensor:
    """`results` are [1, tokens, channels], and `shares` [prompts, tokens, 1]."""
    weighted = (x * share for x, share in zip(results, shares.split(len(results), 0), strict=True))
    return reduce(Tensor.__add__, weighted)


def shares_at(shares: Floats, rows: int, columns: int) -> Floats:
    """From [prompts, height, width] to what `mixed` takes for a coarser grid."""
    coarse = (
        Image.fromarray(each).resize((columns, rows), Image.Resampling.BOX) for each in shares
    )
    return np.stack(list(map(np.asarray, coarse))).reshape(len(shares), -1, 1)


def owners_at(shares: Floats, rows: int, columns: int) -> Numbers:
    """Each token's prompt. One too thin to win any token still gets the one that it covers most."""
    coarse = shares_at(shares, rows, columns)[..., 0]
    owners: Numbers = coarse.argmax(axis=0)
    for prompt, own in enumerate(coarse):
        if own.any() and prompt not in owners:
            owners[own.argmax()] = prompt
    return owners


@dataclass(frozen=True)
class RegionMask:
    """Few queries differ in what they see, so the mask is a table with a row for each kind."""

    table: Tensor  # [kinds, keys], in place of the key bias, which it holds too
    rows: Tensor  # [queries, 1]
    text_start: int = 0

    @classmethod
    def inputs(cls, prompts: int, queries: int, keys: int, text_start: int = 0) -> RegionMask:
        table = placeholder("region_table", (2 * prompts, keys), fixed=True)
        return cls(table, placeholder("region_rows", (queries, 1), fixed=True), text_start)

    def among(self, start: int, length: int) -> RegionMask | None:
        """For a run of tokens that attend only to one another. One without text needs none."""
        if start != self.text_start:
            return None
        return RegionMask(self.table.narrow(1, start, length), self.rows.narrow(0, start, length))


def mask_inputs(
    owners: Numbers, is_text: NDArray[np.bool_], padding: Floats | float, queries: slice
) -> dict[str, Floats]:
    """For `RegionMask`: rows for each prompt's text, and then for each one's region.

    The arrays have an entry for each key, and `queries` says which of those ask.
    """
    prompts = int(owners[is_text].max()) + 1
    is_own = owners == np.arange(prompts)[:, None]
    visible = np.concatenate([is_own | (owners == NOBODY), is_own | ~is_text])
    largest = np.bincount(owners[~is_text & (owners != NOBODY)]).argmax()
    rows = np.where(owners == NOBODY, largest, owners) + prompts * ~is_text
    return {
        "region_table": np.where(visible, padding, HIDDEN).astype(np.float32),
        "region_rows": rows[queries, None].astype(np.float32),
    }


@dataclass(frozen=True)
class RegionLevel:
    """One level of a UNet. Self-attention would even out the regions' light and colour, so a place
    attends more to places whose shares are like its own."""

    shares: Tensor
    mask: RegionMask

    @classmethod
    def inputs(cls, prompts: int, grid: tuple[int, int]) -> RegionLevel:
        tokens = grid[0] * grid[1]
        shapes = (prompts, tokens, 1), (_MIXES, tokens), (tokens, 1)
        named = zip(_level_names(grid), shapes, strict=True)
        shares, table, rows = (placeholder(name, shape, fixed=True) for name, shape in named)
        return cls(shares, RegionMask(table, rows))


def level_inputs(shares: Floats, grid: tuple[int, int]) -> dict[str, Floats]:
    """For `RegionLevel`. The shares are blurred for self-attention, so that no border shows."""
    import cv2  # which is slow to import

    spread = _BLUR * min(shares.shape[1:])
    blurred = np.stack([cv2.GaussianBlur(each, (0, 0), spread) for each in shares])
    places = shares_at(blurred, *grid)[..., 0].T
    found, counts = np.unique(np.rint(places * _GRADES) / _GRADES, axis=0, return_counts=True)
    mixes = np.resize(found[np.argsort(-counts, kind="stable")[:_MIXES]], (_MIXES, len(shares)))
    rows = np.abs(places[:, None] - mixes).sum(axis=2).argmin(axis=1)
    table = -_APART * np.abs(mixes[:, None] - places).sum(axis=2) / 2
    arrays = shares_at(shares, *grid), table.astype(np.float32), rows[:, None].astype(np.float32)
    return dict(zip(_level_names(grid), arrays, strict=True))


def _level_names(grid: tuple[int, int]) -> list[str]:
    return [f"{name}.{grid[0]}x{grid[1]}" for name in ("shares", "region_table", "region_rows")]

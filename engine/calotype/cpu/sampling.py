"""Reads an image at given places in numpy: whole pixels, or between them."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.steps import Sample
from calotype.cpu.operands import Operands
from calotype.cpu.workers import Piece, by_rows
from calotype.system.arrays import Floats

_CORNERS = np.array(list(product((0, 1), repeat=2))).T  # [y or x, corner]


def sample(step: Sample, operands: Operands, out: Floats) -> list[Piece]:
    x = operands[step.x]
    size = np.array([step.height, step.width])[:, None, None]
    taps = np.indices((step.side, step.side), np.float32).reshape(2, 1, -1)

    def rows_of(wanted: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Where x has those pixels, and whether it has."""
        at = wanted.clip(0, size - 1)
        row = at[0] * step.width + at[1] - step.first_row
        return row, (row >= 0) & (row < len(x)) & (step.border | (at == wanted).all(0))

    def work(rows: slice) -> None:
        places = operands[step.places][rows, :2].T[..., None] + taps
        result = out[rows].reshape(-1, x.shape[1])
        if step.offsets:
            places += np.moveaxis(
                operands[step.offsets][rows].reshape(places.shape[1], -1, 2), 2, 0
            )
        places = places.reshape(2, -1, 1).clip(-1, size.astype(np.float32))
        before = np.floor(places)
        if step.whole:
            row, present = rows_of(before.astype(np.intp))
            x.take(row[:, 0], 0, result, "clip")
            result[~present[:, 0]] = 0
        else:
            row, present = rows_of(before.astype(np.intp) + _CORNERS[:, None])
            shares = np.where(_CORNERS[:, None], places - before, 1 - places + before).prod(0)
            np.einsum("nk,nkc->nc", shares * present, x.take(row, 0, mode="clip"), out=result)
        if step.gains:
            result *= operands[step.gains][rows].reshape(-1, 1)
        if step.carry:
            out[rows] += operands[step.carry][rows]

    return by_rows(work, len(out), out.shape[1] * (1 if step.whole else 2))

"""Matrix products in numpy, a tile of the output at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from calotype.compiler.steps import Matmul
from calotype.cpu import workers
from calotype.cpu.epilogue import Operands, finish
from calotype.cpu.workers import Piece, ranges
from calotype.system.arrays import Floats

#: Multiplications in a tile: enough to be worth a thread, few enough that Stop is prompt.
_LEAST_WORK, _MOST_WORK = 1 << 25, 1 << 32


def linear(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    x, w = operands[step.x], operands[step.weight]

    def tile(rows: slice, columns: slice) -> None:
        np.matmul(x[rows], w[columns].T, out=out[rows, columns])
        finish(step.epilogue, operands, out, rows, columns)

    height, width = tile_size(len(x), len(w), w.shape[1], most_rows=len(x))
    for corner in product(ranges(len(x), height), ranges(len(w), width)):
        yield partial(tile, *corner)


def tile_size(
    rows: int, columns: int, depth: int, most_rows: int, tallness: int = 1
) -> tuple[int, int]:
    """Two tiles a core, or more. Each prepares both operands anew, so the longer side is cut."""
    most = min(max(rows * columns * depth / 2 / workers.count(), _LEAST_WORK), _MOST_WORK)
    down, across = -(-rows // most_rows), 1
    while rows * columns * depth > most * down * across and down * across < rows * columns:
        if rows / down > tallness * columns / across:
            down *= 2
        else:
            across *= 2
    return -(-rows // down), -(-columns // across)

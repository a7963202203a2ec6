"""Matrix multiplication in numpy, a tile of the output at a time."""

import functools
from collections.abc import Iterator
from itertools import product

import numpy as np

from calotype.compiler.steps import Matmul, round_up
from calotype.cpu import workers
from calotype.cpu.epilogue import epilogue_calls
from calotype.cpu.operands import Operands, copy
from calotype.cpu.workers import VECTOR, Piece, in_turn, ranges, row_ranges, scratch
from calotype.system.arrays import Floats

#: Multiplications in a tile: enough to be worth a thread, few enough that Stop is prompt.
_LEAST_WORK, _MOST_WORK = 1 << 24, 1 << 32
#: BLAS first copies a tile's operands, which takes as long as so many more rows and columns would.
_COPYING = 40
_LATENESS = 0.15  # of the slowest core, as a share of a tile's time


def linear(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    x, w = operands[step.x], operands[step.weight]
    height, width = tile_size(*step.sizes, len(x), workers.count())
    for rows, columns in product(ranges(len(x), height), ranges(len(w), width)):
        multiply = functools.partial(np.matmul, x[rows], w[columns].T, out[rows, columns])
        yield in_turn([multiply, *epilogue_calls(step, operands, out, rows, columns)])


def few_rows(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    """The weight is decoded a few rows at a time, which stay in the cache."""

    def multiply(columns: slice) -> None:
        w = operands.rows(step.weight, columns)
        if w.dtype != np.float32:
            w = copy(w, scratch("weights", *w.shape))
        np.matmul(operands[step.x], w.T, out=out[:, columns])

    for columns in row_ranges(step.weight.rows, step.weight.columns):
        finish = epilogue_calls(step, operands, out, slice(0, len(out)), columns)
        yield in_turn([functools.partial(multiply, columns), *finish])


@functools.lru_cache(1024)
def tile_size(rows: int, columns: int, depth: int, most_rows: int, cores: int) -> tuple[int, int]:
    """The height and width with which the cores should be done soonest."""

    def time(tile: tuple[int, int]) -> float:
        height, width = tile
        tiles = -(-rows // height) * -(-columns // width)
        turns = -(-tiles // cores) + _LATENESS
        work = (height * width + _COPYING * (height + width)) * depth
        return turns * work + min(tiles, cores) * _LEAST_WORK / 4

    fewest = max(-(-rows * columns * depth // _MOST_WORK), -(-rows // most_rows))
    tiles = [
        (min(-(-rows // -(-count // across)), most_rows), round_up(-(-columns // across), VECTOR))
        for count in range(fewest, fewest + 4 * cores)
        for across in range(1, min(count, 64) + 1)
    ]
    return min(tiles, key=time)

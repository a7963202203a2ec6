"""Matrix multiplication in numpy, a tile of the output at a time, and the epilogue of any step."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product

import numpy as np

from calotype.compiler.steps import Epilogue, Matmul, View
from calotype.cpu import workers
from calotype.cpu.workers import BLOCK, Piece, ranges
from calotype.graph.activations import MISH, RELU, Activation
from calotype.system.arrays import Floats

Operands = Mapping[View, Floats]
_ALL = slice(None)

#: Multiplications in a tile: enough to be worth a thread, few enough that Stop is prompt.
_LEAST_WORK, _MOST_WORK = 1 << 25, 1 << 32


def finish(
    epilogue: Epilogue, operands: Operands, out: Floats, rows: slice, columns: slice = _ALL
) -> None:
    """Those rows and columns, a block at a time so that each stays in the cache."""
    length = max(BLOCK // 4 // out[:, columns].shape[1], 1)
    for some in ranges(rows.stop, length, first=rows.start):
        block = out[some, columns]
        if epilogue.bias:
            block += _repeated(operands[epilogue.bias], out, some)[:, columns]
        if epilogue.first_activation:
            activate(epilogue.first_activation, block)
        if epilogue.gate:
            block *= _repeated(operands[epilogue.gate], out, some)[:, columns]
        if epilogue.residual:
            block += _repeated(operands[epilogue.residual], out, some)[:, columns]
        if epilogue.last_activation:
            activate(epilogue.last_activation, block)


def _repeated(operand: Floats, out: Floats, rows: slice) -> Floats:
    """An operand may have one row for a whole batch item, and one head's columns for all heads."""
    repeats = len(out) // len(operand)
    first, last = rows.start // repeats, (rows.stop - 1) // repeats
    part = operand[first : last + 1]
    if first != last and repeats > 1:
        part = operand[np.arange(rows.start, rows.stop) // repeats]
    heads = out.shape[1] // operand.shape[1]
    return np.tile(part, heads) if heads > 1 else part


def activate(function: Activation, x: Floats) -> None:
    if function == RELU:
        np.maximum(x, 0, out=x)
        return
    t = np.clip(x, -function.reach, function.reach)
    if function == MISH:
        np.exp(t, out=t)
        t *= t + 2
        x *= t / (t + 2)
        return
    if function.b:
        square = t * t
        factor = square * -function.d
        for term in (function.c, function.b):
            factor -= term
            factor *= square
        factor -= function.a
        t *= factor
    else:
        t *= -function.a
    np.exp(t, out=t)
    t += 1
    if (function.slope, function.height, function.floor) == (1, 0, 0):
        x /= t
    else:
        x[:] = (x * function.slope + function.height) * (1 / t + function.floor)


def linear(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    x, w = operands[step.x], operands[step.weight]

    def tile(rows: slice, columns: slice) -> None:
        np.matmul(x[rows], w[columns].T, out=out[rows, columns])
        finish(step.epilogue, operands, out, rows, columns)

    height, width = tile_size(len(x), len(w), w.shape[1], most_rows=len(x))
    for corner in product(ranges(len(x), height), ranges(len(w), width)):
        yield partial(tile, *corner)


def few_rows(
    step: Matmul, operands: Operands, out: Floats, decode: Callable[[slice], Floats]
) -> Iterator[Piece]:
    """The weight is decoded a few rows at a time, which stay in the cache."""

    def work(columns: slice) -> None:
        np.matmul(operands[step.x], decode(columns).T, out=out[:, columns])
        finish(step.epilogue, operands, out, slice(0, len(out)), columns)

    return workers.by_rows(work, step.weight.rows, step.weight.columns)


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

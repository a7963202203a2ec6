"""The epilogue of a step, in place."""

from collections.abc import Mapping

import numpy as np

from calotype.compiler.steps import Epilogue, View
from calotype.cpu.workers import BLOCK, ranges
from calotype.graph.activations import Activation
from calotype.system.arrays import Floats

Operands = Mapping[View, Floats]

_ALL = slice(None)


def finish(
    epilogue: Epilogue, operands: Operands, out: Floats, rows: slice, columns: slice = _ALL
) -> None:
    """Those rows and columns, a block at a time so that each stays in the cache."""
    length = max(BLOCK // 2 // out[:, columns].shape[1], 1)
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
    t = np.clip(x, -function.reach, function.reach)
    if function.b:
        square = t * t
        t *= -(function.a + square * (function.b + square * (function.c + square * function.d)))
    else:
        t *= -function.a
    np.exp(t, out=t)
    t += 1
    if (function.slope, function.height, function.floor) == (1, 0, 0):
        x /= t
    else:
        x[:] = (x * function.slope + function.height) * (1 / t + function.floor)

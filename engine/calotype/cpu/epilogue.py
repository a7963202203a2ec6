"""The epilogue of a step, in place."""

from collections.abc import Mapping

import numpy as np

from calotype.arrays import Floats
from calotype.compiler.steps import EPILOGUE, Step
from calotype.cpu.workers import BLOCK, ranges
from calotype.graph.activations import ACTIVATIONS, Activation

Operands = Mapping[str, Floats]

_ALL = slice(None)


def finish(step: Step, operands: Operands, out: Floats, rows: slice, columns: slice = _ALL) -> None:
    """Those rows and columns, a block at a time so that each stays in the cache."""
    stages = list(filter(step.has, EPILOGUE))
    length = max(BLOCK // 2 // out[:, columns].shape[1], 1)
    for some in ranges(rows.stop, length, first=rows.start):
        block = out[some, columns]
        for stage in stages:
            if stage not in operands:
                activate(ACTIVATIONS[step.attributes[stage]], block)
                continue
            other = _repeated(operands[stage], out, some)[:, columns]
            (np.multiply if stage == "gate" else np.add)(block, other, out=block)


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
    if function.slope:
        x /= t
    else:
        x[:] = function.height / t + function.floor

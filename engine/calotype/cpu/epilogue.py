"""The epilogue of any step in numpy: bias, activations, gate and residual."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from calotype.compiler.steps import Fusing, Map
from calotype.cpu.operands import Operands
from calotype.cpu.workers import BLOCK, Call, even, ranges, scratch
from calotype.graph.activations import MISH, RELU, Activation
from calotype.system.arrays import Floats

_STEEPEST = 60  # about where the polynomials, which only rise, meet their reach
_ALL = slice(None)
_UFUNCS = np.add, None, np.multiply, np.add, None


def epilogue_calls(
    step: Fusing, operands: Operands, out: Floats, rows: slice, columns: slice = _ALL
) -> Iterator[Call]:
    """For those rows and columns, a block at a time. They work in place, but for a Map's."""
    length = even(rows.stop - rows.start, BLOCK // out[:, columns].shape[1])
    for some in ranges(rows.stop, length, rows.start):
        block = out[some, columns]
        source = operands[step.x][some] if isinstance(step, Map) else block
        for stage, ufunc in zip(step.epilogue, _UFUNCS, strict=True):
            if isinstance(stage, Activation):
                yield partial(_activate, stage, source, block)
            elif stage and ufunc:
                yield _combining(ufunc, source, operands[stage], out, some, columns)
            else:
                continue
            source = block
        if source is not block:
            yield partial(np.copyto, block, source)


def _combining(
    ufunc: np.ufunc, x: Floats, operand: Floats, out: Floats, rows: slice, columns: slice
) -> Call:
    """The operand may have one row for a whole batch item, and one head's columns for all heads."""
    repeats, heads = len(out) // len(operand), out.shape[1] // operand.shape[1]
    first, last, block = rows.start // repeats, (rows.stop - 1) // repeats, out[rows, columns]
    part = operand[first : last + 1]
    if heads > 1 or len(part) not in (1, len(block)):
        edges = np.arange(first, last + 2) * repeats
        counts = np.diff(edges.clip(rows.start, rows.stop)) if first != last else 1
        return lambda: ufunc(x, np.tile(part, heads)[:, columns].repeat(counts, 0), block)
    return partial(ufunc, x, part[:, columns], block)


def exponential() -> Callable[[Floats, Floats], object]:
    """From one matrix into another. Numbers beyond ±87 take fifty times as long.

    With IPP, OpenCV's is three times as fast as numpy's. Where a program has turned that off,
    OpenCV 5.1's writes nothing.
    """
    import cv2

    return cv2.exp if cv2.ipp.useIPP() else np.exp


def _activate(function: Activation, x: Floats, out: Floats) -> None:
    a, b, c, d, reach, slope, height, floor = function
    t, square = scratch("activation", 2, *x.shape)
    row = t.reshape(1, -1)
    if (a, reach) == (RELU.a, RELU.reach):
        np.maximum(x, np.multiply(x, slope * floor, t), out=out)
        return
    if function == MISH:
        x.clip(-reach, reach, t)
        exponential()(row, row)
        t *= t + 2
        np.multiply(x, t / (t + 2), out)
        return
    if b:
        highest, *terms = (d, c, b) if c or d else (b,)
        np.multiply(np.square(x, square), -highest, t)
        for term in terms:
            t -= term
            t *= square
        t -= a
        t *= x
        t.clip(-_STEEPEST, _STEEPEST, t)
    else:
        np.multiply(x, -a, t)
    exponential()(row, row)
    t += 1
    if (slope, height, floor) == (1, 0, 0):
        np.divide(x, t, out)
    else:
        np.multiply(x * slope + height, 1 / t + floor, out)

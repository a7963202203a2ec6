"""The epilogue of any step in numpy: bias, activations, gate and residual."""

from collections.abc import Callable
from functools import partial

import numpy as np

from calotype.compiler.steps import Epilogue
from calotype.cpu.operands import Operands
from calotype.cpu.workers import BLOCK, even, ranges, scratch
from calotype.graph.activations import MISH, RELU, Activation
from calotype.system.arrays import Floats

#: Numbers at a time, where they stay in the cache beside an activation's temporaries.
_ACTIVATED = 128 << 10
_STEEPEST = 60  # about where the polynomials, which only rise, meet their reach
_ALL = slice(None)


class Finish:
    """Applies a step's epilogue to rows and columns of its output."""

    def __init__(self, epilogue: Epilogue, operands: Operands, out: Floats) -> None:
        self._out = out
        self._stages: list[Callable[[Floats, Floats], object] | tuple[np.ufunc, Floats]] = []
        for stage, ufunc in zip(epilogue, (np.add, None, np.multiply, np.add, None), strict=True):
            if isinstance(stage, Activation):
                self._stages.append(partial(_activate, stage))
            elif stage and ufunc:
                self._stages.append((ufunc, operands[stage]))
        activates = epilogue.first_activation or epilogue.last_activation
        self._block = _ACTIVATED if activates else BLOCK

    def __call__(self, rows: slice, columns: slice = _ALL, x: Floats | None = None) -> None:
        """In place, or from `x`."""
        out = self._out[:, columns]
        if not self._stages:
            if x is not None:
                out[rows] = x[rows]
            return
        length = even(rows.stop - rows.start, self._block // out.shape[1])
        for some in ranges(rows.stop, length, first=rows.start):
            block = out[some]
            source = block if x is None else x[some]
            for stage in self._stages:
                if isinstance(stage, tuple):
                    stage[0](source, self._repeated(stage[1], some, columns), block)
                else:
                    stage(source, block)
                source = block

    def _repeated(self, operand: Floats, rows: slice, columns: slice) -> Floats:
        """It may have one row for a whole batch item, and one head's columns for all heads."""
        repeats, heads = len(self._out) // len(operand), self._out.shape[1] // operand.shape[1]
        first, last = rows.start // repeats, (rows.stop - 1) // repeats
        chosen = (
            np.arange(rows.start, rows.stop) // repeats
            if first != last and repeats > 1
            else slice(first, last + 1)
        )
        return (
            np.tile(operand[chosen], heads)[:, columns] if heads > 1 else operand[chosen, columns]
        )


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

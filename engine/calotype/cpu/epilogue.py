"""The epilogue of a step, in place."""

from collections.abc import Mapping

import numpy as np

from calotype.arrays import Floats
from calotype.graph.activations import ACTIVATIONS, Activation
from calotype.graph.steps import EPILOGUE, Step

_BLOCK = 1 << 15  # numbers that stay in the cache through all of an activation's passes


def finish(step: Step, operands: Mapping[str, Floats], out: Floats) -> None:
    for stage in filter(step.has, EPILOGUE):
        if stage in operands:
            rows, columns = operands[stage].shape
            repeating = out.reshape(rows, len(out) // rows, -1, columns)
            combine = np.multiply if stage == "gate" else np.add
            combine(repeating, operands[stage][:, None, None], out=repeating)
        else:
            flat = out.reshape(-1)
            for start in range(0, flat.size, _BLOCK):
                activate(ACTIVATIONS[step.attributes[stage]], flat[start : start + _BLOCK])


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

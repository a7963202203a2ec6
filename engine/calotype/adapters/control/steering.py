"""Feeds a denoiser's controls while it runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from calotype.adapters.control.base import Prepared
from calotype.graph.tensor import Graph
from calotype.models.base import Run
from calotype.models.branches import control_name
from calotype.system.arrays import Floats

_ROUNDING = 1e-9


class Steering:
    """The prepared controls of one pass, in the order in which `Model.denoiser` got them."""

    def __init__(self, controls: Sequence[Prepared]) -> None:
        self._names = [control_name(number) for number in range(len(controls))]
        self._inputs = {
            f"{name}.{key}": values
            for name, prepared in zip(self._names, controls, strict=True)
            for key, values in prepared.items()
        }
        self.set_strengths([1.0] * len(controls))

    def set_strengths(self, strengths: Sequence[float]) -> None:
        for name, strength in zip(self._names, strengths, strict=True):
            self._inputs[f"{name}.strength"] = np.full((1, 1), strength, np.float32)

    def feeding(self, run: Run) -> Run:
        """What to bind the denoiser to."""

        def run_steered(graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
            return run(graph, {**inputs, **self._inputs})

        return run_steered


def strength_at(strength: float, start: float, end: float, step: int, steps: int) -> float:
    """As in diffusers, a step (counted from 0) is steered if all of it lies in the range."""
    within = step / steps >= start - _ROUNDING and (step + 1) / steps <= end + _ROUNDING
    return strength if within else 0.0

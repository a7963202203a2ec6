"""Step noise from one Brownian path, so that a seed gives a like picture at any number of steps.

The path is the one that torchsde's BrownianTree draws: Li et al., "Scalable Gradients for
Stochastic Differential Equations" (2020).
"""

import math
from collections.abc import Callable

import numpy as np

from calotype.sampling.noise import Noise
from calotype.system.arrays import Floats, Shape

_DIGITS = 6  # to which times are rounded
_POOL = 24  # words of entropy
_KEPT_POINTS = 3  # a step's two ends, and its middle


class BrownianTree:
    """Each interval is halved by a seed of its own, until the sigma that is asked for is an end."""

    def __init__(
        self, generator: Callable[[int, Shape], Noise], seed: int, shape: Shape, sigmas: list[float]
    ) -> None:
        self._generator, self._seed, self._shape = generator, seed, shape
        low, high = min(sigma for sigma in sigmas if sigma > 0), max(sigmas)
        self._ends = _rounded(low), _rounded(high)
        self._whole = self._normal(()) * np.float32(math.sqrt(high - low))
        self._points: dict[float, Floats] = {}
        self._halving: dict[int, tuple[int, Floats]] = {}  # the last draw at each depth

    def __call__(self, sigma: float, target: float) -> Floats:
        """Standard normal noise for the step between two levels."""
        return (self._at(target) - self._at(sigma)) / np.float32(math.sqrt(abs(sigma - target)))

    def _at(self, sigma: float) -> Floats:
        time = min(max(_rounded(sigma), self._ends[0]), self._ends[1])
        value = self._points.pop(time) if time in self._points else self._descend(time)
        self._points = dict([*self._points.items(), (time, value)][-_KEPT_POINTS:])
        return value

    def _descend(self, time: float) -> Floats:
        (start, end), place, depth = self._ends, 0, 0
        before, across = np.zeros_like(self._whole), self._whole
        while start < time < end:
            middle = round((start + end) / 2, _DIGITS)
            if self._halving.get(depth, (None,))[0] != place:
                self._halving[depth] = place, self._normal((place, depth))
            share = (middle - start) / (end - start)
            spread = math.sqrt(share * (end - middle))
            left: Floats = np.float32(share) * across + np.float32(spread) * self._halving[depth][1]
            if time <= middle:
                end, across, place = middle, left, 2 * place
            else:
                start, before, across, place = middle, before + left, across - left, 2 * place + 1
            depth += 1
        return before if time == start else before + across

    def _normal(self, key: tuple[int, ...]) -> Floats:
        entropy = np.random.SeedSequence(self._seed, spawn_key=key, pool_size=_POOL)
        return self._generator(int(entropy.generate_state(1)[0]), self._shape)()


def _rounded(sigma: float) -> float:
    return round(float(np.float32(sigma)), _DIGITS)

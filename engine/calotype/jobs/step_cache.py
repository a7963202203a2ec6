"""Skips the model where its answer would hardly change, after Zhou et al., "EasyCache" (2025)."""

import numpy as np

from calotype.models.base import Denoise
from calotype.system.arrays import Floats

_FIRST_CALLS = 0.15  # of the steps always run, since they lay out the picture


class StepCache:
    """Reuses the last slope until the guesses' estimated relative errors add up to `threshold`."""

    def __init__(self, denoise: Denoise, threshold: float, sigmas: list[float]) -> None:
        self._denoise, self._threshold = denoise, threshold
        steps = len(sigmas) - 1
        self._highest = sigmas[min(max(round(steps * _FIRST_CALLS), 2), steps)]
        self._lowest = sigmas[steps - 1]  # the last step runs too
        self._latent: Floats | None = None  # of the last call that ran
        self._slope: Floats | None = None
        self._error = 0.0
        self._sensitivity = np.inf  # how far the slope moved for each unit that the latent did

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self._latent is None or self._slope is None:
            return self._run(latent, sigma)
        moved = _size(latent - self._latent)
        reused = latent - np.float32(sigma) * self._slope
        self._error += sigma * self._sensitivity * moved / _size(reused)
        if self._lowest < sigma <= self._highest and self._error < self._threshold:
            return reused
        previous = self._slope
        clean = self._run(latent, sigma)
        self._sensitivity = _size(self._slope - previous) / moved
        return clean

    def _run(self, latent: Floats, sigma: float) -> Floats:
        clean = self._denoise(latent, sigma)
        self._latent, self._slope, self._error = latent, (latent - clean) / np.float32(sigma), 0.0
        return clean


def _size(values: Floats) -> float:
    return max(float(np.abs(values).mean()), 1e-12)

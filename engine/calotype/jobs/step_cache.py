"""Skips the model where its answer would hardly change, after Zhou et al., "EasyCache" (2025)."""

import numpy as np

from calotype.arrays import Floats
from calotype.models.base import Denoise

_FIRST_CALLS = 0.15  # of the steps always run, since they lay out the picture


class StepCache:
    """Reuses the last slope until its estimated relative error has added up to `threshold`."""

    def __init__(self, denoise: Denoise, threshold: float, sigmas: list[float]) -> None:
        self._denoise, self._threshold = denoise, threshold
        steps = len(sigmas) - 1
        self._highest = sigmas[min(max(round(steps * _FIRST_CALLS), 2), steps)]
        self._lowest = sigmas[steps - 1]  # the last step runs too
        self._latent: Floats | None = None  # of the last call that ran
        self._slope: Floats | None = None
        self._sensitivity = np.inf  # how far the slope moved for each unit that the latent did

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self._latent is None or self._slope is None:
            return self._run(latent, sigma)
        moved = float(np.abs(latent - self._latent).mean())
        error = self._sensitivity * moved / float(np.abs(self._slope).mean() + 1e-12)
        if self._lowest < sigma <= self._highest and error < self._threshold:
            return latent - np.float32(sigma) * self._slope
        previous = self._slope
        clean = self._run(latent, sigma)
        self._sensitivity = float(np.abs(self._slope - previous).mean()) / (moved + 1e-12)
        return clean

    def _run(self, latent: Floats, sigma: float) -> Floats:
        clean = self._denoise(latent, sigma)
        self._latent, self._slope = latent, (latent - clean) / np.float32(sigma)
        return clean

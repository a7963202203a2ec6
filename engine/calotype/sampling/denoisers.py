"""What stands between a sampler and the model: guidance, a mask's hold, and the step cache.

The step cache follows Zhou et al., "EasyCache" (2025).
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from calotype.request import Request
from calotype.sampling import guidance
from calotype.sampling.noise_levels import NoiseSchedule
from calotype.system.arrays import Floats

_FIRST_CALLS = 0.15  # of the steps always run, since they lay out the picture

#: (noisy latent, sigma) -> the clean latent as each prompt sees it, [prompts, *latent shape].
Denoise = Callable[[Floats, float], Floats]


@dataclass(frozen=True, eq=False)
class Repainting:
    """Holds everything outside a mask to the original, for models not trained to inpaint."""

    mask: Floats
    original: Floats
    noise: Floats
    levels: NoiseSchedule
    first_sigma: float | None  # at which the latent is shown as it is

    def shown(self, latent: Floats, sigma: float) -> Floats:
        if sigma == self.first_sigma:
            return latent
        return self._mixed(latent, self.levels.noised(self.original, self.noise, sigma))

    def kept(self, clean: Floats) -> Floats:
        return self._mixed(clean, self.original)

    def _mixed(self, inside: Floats, outside: Floats) -> Floats:
        return inside * self.mask + outside * (1 - self.mask)


@dataclass(eq=False)
class CfgDenoiser:
    denoise: Denoise
    request: Request
    levels: NoiseSchedule
    repainting: Repainting | None
    token_side: int = 1
    latest: Floats = field(init=False)  # for previews

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self.repainting:
            latent = self.repainting.shown(latent, sigma)
        clean, *negatives = self.denoise(latent, sigma)
        for negative in negatives:
            clean = self._guided(clean, negative, latent, sigma)
        self.latest = self.repainting.kept(clean) if self.repainting else clean
        return self.latest

    def _guided(self, positive: Floats, negative: Floats, latent: Floats, sigma: float) -> Floats:
        request = self.request
        if latent.ndim > 3:  # several pictures
            pictures = zip(positive, negative, latent, strict=True)
            return np.stack([self._guided(*each, sigma) for each in pictures])
        clean = guidance.guided(positive, negative, request.cfg or 0.0)
        if request.cfg_norm and request.conventions.norms_the_guess:
            clean = guidance.guess_norm(clean, positive)
        elif request.cfg_norm:
            clean = guidance.cfg_norm(clean, positive, latent, sigma, self.levels, self.token_side)
        if amount := request.cfg_rescale:
            clean = guidance.cfg_rescale(clean, positive, latent, sigma, self.levels, amount)
        return clean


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
        moved = _magnitude(latent - self._latent)
        reused = latent - np.float32(sigma) * self._slope
        self._error += sigma * self._sensitivity * moved / _magnitude(reused)
        if self._lowest < sigma <= self._highest and self._error < self._threshold:
            return reused
        previous = self._slope
        clean = self._run(latent, sigma)
        self._sensitivity = _magnitude(self._slope - previous) / moved
        return clean

    def _run(self, latent: Floats, sigma: float) -> Floats:
        clean = self._denoise(latent, sigma)
        self._latent, self._slope, self._error = latent, (latent - clean) / np.float32(sigma), 0.0
        return clean


def _magnitude(values: Floats) -> float:
    return max(float(np.abs(values).mean()), 1e-12)

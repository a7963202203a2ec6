"""Turns a model's guesses, one per prompt, into the single guess that a sampler follows."""

from dataclasses import dataclass, field

import numpy as np

from calotype.models.base import Denoise
from calotype.request import Request
from calotype.sampling import guidance
from calotype.sampling.noise_levels import Levels
from calotype.system.arrays import Floats


@dataclass(frozen=True, eq=False)
class Repainting:
    """Holds everything outside a mask to the original, for models not trained to inpaint."""

    mask: Floats
    original: Floats
    noise: Floats
    levels: Levels
    first_sigma: float

    def shown(self, latent: Floats, sigma: float) -> Floats:
        if sigma == self.first_sigma:
            return latent
        return np.where(self.mask, latent, self.levels.noised(self.original, self.noise, sigma))

    def kept(self, clean: Floats) -> Floats:
        return np.where(self.mask, clean, self.original)


@dataclass(eq=False)
class Guided:
    denoise: Denoise
    request: Request
    levels: Levels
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
        clean = guidance.guided(positive, negative, request.cfg or 1.0)
        if request.cfg_norm:
            clean = guidance.cfg_norm(clean, positive, latent, sigma, self.levels, self.token_side)
        if amount := request.cfg_rescale:
            clean = guidance.cfg_rescale(clean, positive, latent, sigma, self.levels, amount)
        return clean

"""Turns a model's guesses, one per prompt, into the single guess that a sampler follows."""

from dataclasses import dataclass, field

import numpy as np

from calotype.arrays import Floats
from calotype.models.base import Denoise
from calotype.sampling.noise_levels import Levels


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
    cfg: float
    repainting: Repainting | None
    latest: Floats = field(init=False)  # for previews

    def __call__(self, latent: Floats, sigma: float) -> Floats:
        if self.repainting:
            latent = self.repainting.shown(latent, sigma)
        clean, *negatives = self.denoise(latent, sigma)
        for negative in negatives:
            clean = negative + np.float32(self.cfg) * (clean - negative)
        self.latest = self.repainting.kept(clean) if self.repainting else clean
        return self.latest

"""The noise levels that a model was trained on."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calotype.arrays import Floats

Doubles = NDArray[np.float64]

LAST_TIMESTEP = 999
# With no signal at all sigma would be infinite; this is the stand-in that ComfyUI uses.
_TERMINAL_SIGNAL_POWER = 4.8973451890853435e-08


class Levels(ABC):
    @abstractmethod
    def at(self, timesteps: Doubles) -> Doubles:
        """Sigma at timesteps from 0 to LAST_TIMESTEP, which need not be whole."""

    @abstractmethod
    def signal(self, sigma: float) -> float:
        """How much of the clean latent is left at this sigma."""

    @abstractmethod
    def at_log_snr(self, log_snr: float) -> float: ...

    def log_snr(self, sigma: float) -> float:
        signal = self.signal(sigma)
        if signal <= 0:
            return -math.inf
        return math.log(signal / sigma) if sigma > 0 else math.inf

    def noised(self, clean: Floats, noise: Floats, sigma: float) -> Floats:
        return np.float32(self.signal(sigma)) * clean + np.float32(sigma) * noise


@dataclass(frozen=True)
class DiscreteLevels(Levels):
    """Stable Diffusion's table of a thousand levels, for epsilon and v prediction."""

    zero_terminal_snr: bool = False
    beta_start: float = 0.00085
    beta_end: float = 0.012
    linear_betas: bool = False  # usually their square roots are evenly spaced

    @cached_property
    def sigmas(self) -> Doubles:
        """By timestep, so ascending."""
        root = 1 if self.linear_betas else 2
        ends = self.beta_start ** (1 / root), self.beta_end ** (1 / root)
        betas = np.linspace(*ends, LAST_TIMESTEP + 1) ** root
        power = np.cumprod(1 - betas)
        if self.zero_terminal_snr:
            amplitude = np.sqrt(power)
            first, last = amplitude[0], amplitude[-1]
            power = ((amplitude - last) * first / (first - last)) ** 2
            power[-1] = _TERMINAL_SIGNAL_POWER
        return np.asarray(np.sqrt((1 - power) / power))

    def timestep(self, sigma: float) -> float:
        return float(np.interp(sigma, self.sigmas, np.arange(LAST_TIMESTEP + 1)))

    def at(self, timesteps: Doubles) -> Doubles:
        return np.asarray(np.interp(timesteps, np.arange(LAST_TIMESTEP + 1), self.sigmas))

    def signal(self, sigma: float) -> float:
        return 1.0

    def at_log_snr(self, log_snr: float) -> float:
        return math.exp(-log_snr)


@dataclass(frozen=True)
class FlowLevels(Levels):
    """A straight line from the clean latent at sigma 0 to pure noise at 1."""

    shift: float = 1.0

    def at(self, timesteps: Doubles) -> Doubles:
        time = (timesteps + 1) / (LAST_TIMESTEP + 1)
        return self.shift * time / (self.shift * time + (1 - time))

    def signal(self, sigma: float) -> float:
        return 1.0 - sigma

    def at_log_snr(self, log_snr: float) -> float:
        return 1 / (1 + math.exp(log_snr))

"""The noise levels that a model was trained on."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calotype.system.arrays import Floats

Doubles = NDArray[np.float64]

TIMESTEPS = 1000
LAST_TIMESTEP = TIMESTEPS - 1


class NoiseSchedule(ABC):
    @abstractmethod
    def at(self, timesteps: Doubles) -> Doubles:
        """Sigma at timesteps from 0 to LAST_TIMESTEP, which need not be whole."""

    @abstractmethod
    def signal(self, sigma: float) -> float:
        """How much of the clean latent is left at this sigma."""

    @abstractmethod
    def at_log_snr(self, log_snr: float) -> float: ...

    @abstractmethod
    def passed(self, sigma: float) -> float:
        """The share of all timesteps that lie above this sigma."""

    @property
    @abstractmethod
    def is_tabled(self) -> bool:
        """Whether it is read as `Conventions.tabled` says."""

    @property
    def table_length(self) -> int:
        return TIMESTEPS

    def entries(self, places: Doubles) -> Doubles:
        """Sigma at places in its table, from 0."""
        return self.at((places + 1) * TIMESTEPS / self.table_length - 1)

    @property
    def lowest(self) -> float:
        return float(self.entries(np.array(0.0)))

    @property
    def highest(self) -> float:
        return float(self.at(np.array(float(LAST_TIMESTEP))))

    def log_snr(self, sigma: float) -> float:
        signal = self.signal(sigma)
        if signal <= 0:
            return -math.inf
        return math.log(signal / sigma) if sigma > 0 else math.inf

    def noised(self, clean: Floats, noise: Floats, sigma: float) -> Floats:
        return np.float32(self.signal(sigma)) * clean + np.float32(sigma) * noise


@dataclass(frozen=True, eq=False)
class DiscreteSchedule(NoiseSchedule):
    """The table of an epsilon or v model."""

    sigmas: Floats  # by timestep, so rising
    logarithmic: bool = False  # between two timesteps, as k-diffusion has it

    @property
    def is_tabled(self) -> bool:
        return self.logarithmic

    def at(self, timesteps: Doubles) -> Doubles:
        table = np.linspace(0, LAST_TIMESTEP, len(self.sigmas))
        if self.logarithmic:
            return np.exp(np.interp(timesteps, table, np.log(self.sigmas, dtype=np.float64)))
        return np.asarray(np.interp(timesteps, table, self.sigmas))

    def passed(self, sigma: float) -> float:
        shares = np.linspace(1, 0, len(self.sigmas))
        return float(np.interp(math.log(sigma), np.log(self.sigmas), shares))

    def signal(self, sigma: float) -> float:
        return 1.0

    def at_log_snr(self, log_snr: float) -> float:
        return math.exp(-log_snr)


@dataclass(frozen=True)
class FlowSchedule(NoiseSchedule):
    """A straight line from the clean latent at sigma 0 to pure noise at 1."""

    shift: float = 1.0
    table: int | None = None  # its length, where a program's schedules read a table of levels

    @property
    def is_tabled(self) -> bool:
        return self.table is not None

    @property
    def table_length(self) -> int:
        return self.table or super().table_length

    def passed(self, sigma: float) -> float:
        return 1 - sigma / (sigma + self.shift * (1 - sigma))

    def at(self, timesteps: Doubles) -> Doubles:
        time = (timesteps + 1) / TIMESTEPS
        return self.shift * time / (self.shift * time + (1 - time))

    def signal(self, sigma: float) -> float:
        return 1.0 - sigma

    def at_log_snr(self, log_snr: float) -> float:
        return 1 / (1 + math.exp(log_snr))

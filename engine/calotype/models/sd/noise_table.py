"""The thousand noise levels that Stable Diffusion is trained on."""

import numpy as np

from calotype.system.arrays import Floats

TIMESTEPS = 1000
BETA_START, BETA_END = 0.00085, 0.012
# With no signal at all sigma would be infinite. ComfyUI stops here, so its seeds carry over.
_TERMINAL_SIGNAL_POWER = 4.8973451890853435e-08


def training_sigmas(
    beta_start: float = BETA_START,
    beta_end: float = BETA_END,
    *,
    linear: bool = False,
    zero_terminal_snr: bool = False,
) -> Floats:
    """By timestep. Unless they are `linear`, it is the betas' roots that rise evenly."""
    exponent = 1 if linear else 2
    ends = np.array([beta_start, beta_end]) ** (1 / exponent)
    power = np.cumprod(1 - np.linspace(ends[0], ends[1], TIMESTEPS) ** exponent)
    if zero_terminal_snr:
        amplitude = np.sqrt(power)
        first, last = amplitude[0], amplitude[-1]
        power = ((amplitude - last) * first / (first - last)) ** 2
        power[-1] = _TERMINAL_SIGNAL_POWER
    return np.asarray(np.sqrt((1 - power) / power), np.float32)


def timestep(sigmas: Floats, sigma: float) -> float:
    """The inverse of the straight lines that schedules draw between whole timesteps."""
    return float(np.interp(sigma, sigmas, np.arange(len(sigmas))))

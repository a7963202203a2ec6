"""Each sampler is a generator that yields the latent after every step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from calotype.arrays import Floats
from calotype.sampling.noise_levels import FlowLevels, Levels

# Averaging slopes multiplies the model's error by half of sigma / target. Steps steeper than this,
# such as the last one and the first from zero terminal SNR, are plain Euler steps.
_STEEPEST_HEUN_STEP = 40


@dataclass(frozen=True)
class Process:
    """What a sampler walks through."""

    levels: Levels
    denoise: Callable[[Floats, float], Floats]  # (latent, sigma) -> a guess at the clean latent
    noise: Callable[[], Floats]

    def span(self, sigma: float, target: float) -> float:
        """A step's length in log signal-to-noise ratio; infinite from pure noise or to none."""
        return self.levels.log_snr(target) - self.levels.log_snr(sigma)

    def advance(
        self, x: Floats, clean: Floats, sigma: float, target: float, noise: Floats | None = None
    ) -> Floats:
        """The exact step if `clean` held throughout: along the ODE, or with `noise` the SDE."""
        decay = math.exp(-self.span(sigma, target))
        kept = 1.0 if noise is None else decay
        signal = self.levels.signal(target) * (1 - decay * kept)
        x = np.float32(target / sigma * kept) * x + np.float32(signal) * clean
        return x if noise is None else x + np.float32(target * math.sqrt(1 - kept**2)) * noise


Sampler = Callable[[Process, Floats, Sequence[float]], Iterator[Floats]]


def euler(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    for sigma, target in pairwise(sigmas):
        x = process.advance(x, process.denoise(x, sigma), sigma, target)
        yield x


def euler_ancestral(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    for sigma, target in pairwise(sigmas):
        x = process.advance(x, process.denoise(x, sigma), sigma, target, process.noise())
        yield x


def heun(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    for sigma, target in pairwise(sigmas):
        clean = process.denoise(x, sigma)
        trial = process.advance(x, clean, sigma, target)
        if sigma < _STEEPEST_HEUN_STEP * target:
            slope = (x - clean) / sigma
            slope_there = (trial - process.denoise(trial, target)) / target
            trial = trial + (target - sigma) / 2 * (slope_there - slope)
        x = trial
        yield x


def dpmpp_2m(
    process: Process, x: Floats, sigmas: Sequence[float], *, stochastic: bool = False
) -> Iterator[Floats]:
    """Extrapolates the last two guesses to the middle of the step."""
    previous, previous_span = x, math.inf
    for sigma, target in pairwise(sigmas):
        clean, span = process.denoise(x, sigma), process.span(sigma, target)
        midway = clean + _reach(span, previous_span) / 2 * (clean - previous)
        x = process.advance(x, midway, sigma, target, process.noise() if stochastic else None)
        previous, previous_span = clean, span
        yield x


def dpmpp_sde(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Asks the model again in the middle of the step, on the same random path."""
    levels = process.levels
    for sigma, target in pairwise(sigmas):
        clean, span = process.denoise(x, sigma), process.span(sigma, target)
        if math.isinf(span):
            x = process.advance(x, clean, sigma, target, process.noise())
        else:
            middle, noise = levels.at_log_snr(levels.log_snr(sigma) + span / 2), process.noise()
            clean = process.denoise(process.advance(x, clean, sigma, middle, noise), middle)
            x = process.advance(x, clean, sigma, middle, noise)
            x = process.advance(x, clean, middle, target, process.noise())
        yield x


def unipc(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Predicts as DPM++ 2M does, then retakes the step with the guess from where it landed."""
    clean = previous = process.denoise(x, sigmas[0])
    previous_span = math.inf
    for sigma, target in pairwise(sigmas):
        span = process.span(sigma, target)
        reach = _reach(span, previous_span)
        trend: Floats = reach * (clean - previous)
        midway = clean + 0.5 * trend
        predicted = process.advance(x, midway, sigma, target)
        yield predicted
        if target > 0:
            landed = process.denoise(predicted, target)
            of_trend, of_change = _corrector_weights(span, reach)
            corrected: Floats = clean + of_trend * trend + of_change * (landed - clean)
            x = process.advance(x, corrected, sigma, target)
            previous, clean, previous_span = clean, landed, span


def lcm(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    for sigma, target in pairwise(sigmas):
        x = process.levels.noised(process.denoise(x, sigma), process.noise(), target)
        yield x


def _reach(span: float, previous_span: float) -> float:
    """This step's length in previous steps, or 0 where there is no trend to follow."""
    return 0.0 if math.isinf(span) else span / previous_span


def _corrector_weights(span: float, reach: float) -> tuple[float, float]:
    """UniPC's weights at order 2 with B(h) = expm1(-h), or at order 1 without a trend."""
    if reach == 0:
        return 0.0, 0.5
    phi1 = math.expm1(-span)
    phi2 = phi1 / -span - 1
    phi3 = phi2 / -span - 0.5
    of_trend = (phi2 - 2 * phi3) / phi1 / (1 + 1 / reach)
    return of_trend, phi2 / phi1 - of_trend


SAMPLERS: Mapping[str, Sampler] = {
    "euler": euler,
    "euler-a": euler_ancestral,
    "heun": heun,
    "ddim": euler,  # the same steps in other variables; only the start differs
    "dpmpp-2m": dpmpp_2m,
    "dpmpp-2m-sde": partial(dpmpp_2m, stochastic=True),
    "dpmpp-sde": dpmpp_sde,
    "unipc": unipc,
    "lcm": lcm,
}


def pure_noise(sampler: str, levels: Levels, noise: Floats, sigma: float) -> Floats:
    """The first latent of a picture made from nothing."""
    # These three were published for a latent of unit variance, which the UNet's input scale undoes.
    unit_variance = sampler in ("ddim", "unipc", "lcm") and not isinstance(levels, FlowLevels)
    return noise * np.float32(math.hypot(1, sigma) if unit_variance else sigma)

"""Each sampler is a generator that yields the latent after every step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from calotype.sampling.noise_levels import DiscreteSchedule, FlowSchedule, NoiseSchedule
from calotype.system.arrays import Floats

# Averaging slopes multiplies the model's error by half of sigma / target. Steps steeper than this,
# such as the last one and the first from zero terminal SNR, are plain Euler steps.
_STEEPEST_HEUN_STEP = 40
UNIPC_END = 0.001  # where `unipc3` ends in place of 0, which has no logarithm
_ER_SDE_POINTS = 200  # of its integrals, as ComfyUI sums them


@dataclass(frozen=True)
class Process:
    """What a sampler walks through."""

    levels: NoiseSchedule
    denoise: Callable[[Floats, float], Floats]  # (latent, sigma) -> a guess at the clean latent
    noise: Callable[[], Floats]
    path: Callable[[float, float], Floats] | None = None  # a Brownian tree, in place of `noise`

    def noise_between(self, sigma: float, target: float) -> Floats:
        return self.path(sigma, target) if self.path else self.noise()

    def in_log_sigma(self) -> "Process":
        """As k-diffusion's solvers see a flow: as if the signal never faded."""
        return replace(self, levels=DiscreteSchedule(np.empty(0, np.float32)))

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
    """Also DDIM: Song, Meng and Ermon, "Denoising Diffusion Implicit Models" (2021)."""
    for sigma, target in pairwise(sigmas):
        x = process.advance(x, process.denoise(x, sigma), sigma, target)
        yield x


def euler_ancestral(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Ho, Jain and Abbeel, "Denoising Diffusion Probabilistic Models" (2020)."""
    for sigma, target in pairwise(sigmas):
        x = process.advance(x, process.denoise(x, sigma), sigma, target, process.noise())
        yield x


def euler_ancestral_straight(
    process: Process, x: Floats, sigmas: Sequence[float]
) -> Iterator[Floats]:
    """For a flow it steps down to target² / sigma, whatever the signal, and noises back up."""
    signal = process.levels.signal
    for sigma, target in pairwise(sigmas):
        down = target**2 / sigma
        clean, grown = process.denoise(x, sigma), signal(target) / signal(down)
        x = np.float32(grown) * (clean + np.float32(down / sigma) * (x - clean))
        x = x + np.float32(math.sqrt(max(target**2 - (down * grown) ** 2, 0))) * process.noise()
        yield x


def heun(
    process: Process, x: Floats, sigmas: Sequence[float], steepest: float = _STEEPEST_HEUN_STEP
) -> Iterator[Floats]:
    """Karras et al., "Elucidating the Design Space of Diffusion-Based Generative Models"."""
    for sigma, target in pairwise(sigmas):
        clean = process.denoise(x, sigma)
        trial = process.advance(x, clean, sigma, target)
        if target and sigma < steepest * target:
            slope = (x - clean) / sigma
            slope_there = (trial - process.denoise(trial, target)) / target
            trial = trial + (target - sigma) / 2 * (slope_there - slope)
        x = trial
        yield x


def dpmpp_2m(
    process: Process, x: Floats, sigmas: Sequence[float], *, stochastic: bool = False
) -> Iterator[Floats]:
    """Extrapolates the last two guesses to the middle of the step.

    Lu et al., "DPM-Solver++" (2022), as are the other two of that name.
    """
    previous, previous_span = x, math.inf
    for sigma, target in pairwise(sigmas):
        clean, span = process.denoise(x, sigma), process.span(sigma, target)
        midway = clean + _reach(span, previous_span) / 2 * (clean - previous)
        noise = process.noise_between(sigma, target) if stochastic else None
        x = process.advance(x, midway, sigma, target, noise)
        previous, previous_span = clean, span
        yield x


def dpmpp_3m_sde(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Follows the slope and the bend of the last three guesses, with k-diffusion's weights."""
    previous = previous_slope = x
    last_span = span_before = math.inf
    ratios = _noise_to_signal(process.levels, sigmas)
    for (sigma, target), (here, there) in zip(pairwise(sigmas), pairwise(ratios), strict=True):
        held = clean = process.denoise(x, sigma)
        span = math.log(here / there) if target else math.inf
        slope: Floats = (clean - previous) / last_span
        if target and not math.isinf(last_span):
            phi1 = -math.expm1(-2 * span)
            phi2 = 1 - phi1 / (2 * span)
            phi3 = phi2 / (2 * span) - 0.5
            bend = (slope - previous_slope) / (last_span + span_before)
            trend: Floats = phi2 * slope + (phi2 * last_span - phi3 * span) * bend
            held = clean + np.float32(span / phi1) * trend
        x = process.advance(x, held, sigma, target, process.noise_between(sigma, target))
        previous, previous_slope, span_before, last_span = clean, slope, last_span, span
        yield x


def dpmpp_sde(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Asks the model again in the middle of the step, on the same random path."""
    levels = process.levels
    for sigma, target in pairwise(sigmas):
        clean, span = process.denoise(x, sigma), process.span(sigma, target)
        if math.isinf(span):
            x = process.advance(x, clean, sigma, target, process.noise_between(sigma, target))
        else:
            middle = levels.at_log_snr(levels.log_snr(sigma) + span / 2)
            noise = process.noise_between(sigma, middle)
            clean = process.denoise(process.advance(x, clean, sigma, middle, noise), middle)
            if process.path:
                x = process.advance(x, clean, sigma, target, process.path(sigma, target))
            else:
                x = process.advance(x, clean, sigma, middle, noise)
                x = process.advance(x, clean, middle, target, process.noise())
        yield x


def unipc(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Predicts as DPM++ 2M does, then retakes the step with the guess from where it landed.

    Zhao et al., "UniPC: A Unified Predictor-Corrector Framework" (2023).
    """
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


def unipc3(
    process: Process, x: Floats, sigmas: Sequence[float], *, bh2: bool = False
) -> Iterator[Floats]:
    """UniPC as its authors' code has it: up to order 3, in log sigma, and ending above 0."""
    process, steps = process.in_log_sigma(), len(sigmas) - 1
    # ComfyUI, whose passes end there, keeps the order below the number of steps.
    most = max(min(3, steps - (sigmas[-1] <= UNIPC_END)), 1)
    known = [(sigmas[0], process.denoise(x, sigmas[0]))]  # the latest first
    for step, (sigma, target) in enumerate(pairwise(sigmas), 1):
        order, span = min(step, most, steps + 1 - step), process.span(sigma, target)
        clean, earlier = known[0][1], known[1:order]
        places = [process.span(sigma, level) / span for level, _ in earlier]
        trends = [(guess - clean) / r for (_, guess), r in zip(earlier, places, strict=True)]
        gain = -math.expm1(-span) if bh2 else span
        predicting, correcting = _unipc_weights(span, places, gain)
        plain = process.advance(x, clean, sigma, target)
        x = plain + sum(w * trend for w, trend in zip(predicting, trends, strict=True))
        if step < steps:
            known = [(target, process.denoise(x, target)), *known[:2]]
            trends.append(known[0][1] - clean)
            x = plain + sum(w * trend for w, trend in zip(correcting, trends, strict=True))
        yield x


def res_multistep(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Integrates the line through the last two guesses exactly, over log sigma also for flows.

    Zhang et al., "Improved Order Analysis and Design of Exponential Integrator for Diffusion
    Models Sampling" (2023).
    """
    previous, previous_span = x, math.inf
    for sigma, target in pairwise(sigmas):
        clean = process.denoise(x, sigma)
        span = math.log(sigma / target) if target else math.inf
        lead = (span / -math.expm1(-span) - 1) / previous_span if target else 0.0
        x = process.advance(x, clean + lead * (clean - previous), sigma, target)
        previous, previous_span = clean, span
        yield x


def er_sde(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """A third-order step that adds much noise early and little late.

    Cui et al., "Elucidating the Solution Space of Extended Reverse-Time SDE" (2025).
    """
    levels = process.levels
    ratios = _noise_to_signal(levels, sigmas)
    previous = previous_slope = x
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        clean = process.denoise(x, sigma)
        if target == 0:
            yield clean
            return
        here, there = ratios[step : step + 2]
        kept, of_slope, of_bend = _er_sde_weights(here, there)
        moved: Floats = kept * here / sigma * x + (1 - kept) * clean
        if step >= 1:
            slope: Floats = (clean - previous) / (here - ratios[step - 1])
            moved = moved + of_slope * slope
            if step >= 2:
                moved = moved + 2 * of_bend / (here - ratios[step - 2]) * (slope - previous_slope)
            previous_slope = slope
        fresh = math.sqrt(max(there**2 - (kept * here) ** 2, 0))
        x, previous = np.float32(levels.signal(target)) * (moved + fresh * process.noise()), clean
        yield x


def lcm(process: Process, x: Floats, sigmas: Sequence[float]) -> Iterator[Floats]:
    """Luo et al., "Latent Consistency Models" (2023)."""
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


def _unipc_weights(span: float, places: list[float], gain: float) -> list[list[float]]:
    """The predictor's and the corrector's. One of a single term takes half of `gain`."""
    order, phi, moments = len(places) + 1, math.expm1(-span), []
    for power in range(1, order + 1):
        phi = phi / -span - 1 / math.factorial(power)
        moments.append(-phi * math.factorial(power))
    powers = np.vander([*places, 1.0], increasing=True).T
    return [
        np.linalg.solve(powers[:n, :n], moments[:n]).tolist() if n > 1 else [gain / 2] * n
        for n in (order - 1, order)
    ]


def _noise_to_signal(levels: NoiseSchedule, sigmas: Sequence[float]) -> list[float]:
    """A flow's pure noise has no finite ratio, so there it is taken at time 0.9999, or later."""
    ratios = [math.exp(-levels.log_snr(sigma)) for sigma in sigmas]
    if isinstance(levels, FlowSchedule) and math.isinf(ratios[0]):
        ratios[0] = max(9999 * levels.shift, 2 * max(ratios[1:], default=0))
    return ratios


def _er_sde_weights(here: float, there: float) -> tuple[float, float, float]:
    """Of the latent, and of the guess's two derivatives, for f(r) = r·(exp(r^0.3) + 10)."""
    ratios = np.linspace(there, here, _ER_SDE_POINTS + 1)
    log_f = np.log(ratios) + np.logaddexp(ratios**0.3, math.log(10))
    shares = np.exp(log_f[0] - log_f)  # f(there) / f(ratio)
    length = here - there
    of_slope = length * (shares[:-1].mean() - 1)
    of_bend = length * (length / 2 + ((ratios - here) * shares)[:-1].mean())
    return float(shares[-1]), float(of_slope), float(of_bend)


SAMPLERS: Mapping[str, Sampler] = {
    "euler": euler,
    "euler-a": euler_ancestral,
    "heun": heun,
    "ddim": euler,  # the same steps in other variables; only the start differs
    "dpmpp-2m": dpmpp_2m,
    "dpmpp-2m-sde": partial(dpmpp_2m, stochastic=True),
    "dpmpp-3m-sde": dpmpp_3m_sde,
    "dpmpp-sde": dpmpp_sde,
    "unipc": unipc,
    "unipc-bh2": unipc,  # ours is that variant, and other programs' is only by this name
    "res-multistep": res_multistep,
    "er-sde": er_sde,
    "lcm": lcm,
}
#: What other programs mean by some of those names: see `Conventions.samplers`.
VARIANTS: Mapping[str, Sampler] = {
    "euler-a-straight": euler_ancestral_straight,
    "heun-throughout": partial(heun, steepest=math.inf),
    "dpmpp-2m-log-sigma": lambda process, x, sigmas: dpmpp_2m(process.in_log_sigma(), x, sigmas),
    "unipc3-bh1": unipc3,
    "unipc3-bh2": partial(unipc3, bh2=True),
}


def pure_noise(sampler: str, levels: NoiseSchedule, noise: Floats, sigma: float) -> Floats:
    """The first latent of a picture made from nothing."""
    # These were published for a latent of unit variance, which the UNet's input scale undoes.
    published_so = ("ddim", "unipc", "unipc-bh2", "lcm")
    unit_variance = sampler in published_so and not isinstance(levels, FlowSchedule)
    return noise * np.float32(math.hypot(1, sigma) if unit_variance else sigma)

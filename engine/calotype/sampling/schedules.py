"""Which noise levels a job visits. Each schedule gives one sigma per step, highest first."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.sampling.noise_levels import LAST_TIMESTEP, Doubles, FlowSchedule, NoiseSchedule

_TIMESTEPS = LAST_TIMESTEP + 1
# Sabour, Fidler and Kreis, "Align Your Steps" (2024): the ends of ten optimised steps.
_AYS_SD1 = (14.615, 6.475, 3.861, 2.697, 1.886, 1.396, 0.963, 0.652, 0.399, 0.152, 0.029)


def sigmas(schedule: str, levels: NoiseSchedule, steps: int) -> list[float]:
    """The level before each step, and a final 0."""
    if schedule == "ays":
        chosen = align_your_steps(levels, steps, _AYS_SD1)
    else:
        chosen = _SCHEDULES[schedule](levels, steps)
    return [*map(float, chosen), 0.0]


def fixed(listed: Sequence[float], levels: NoiseSchedule, steps: int | None = None) -> list[float]:
    """A list as it stands, with or without its final 0, or its curve cut into other `steps`."""
    chosen = [*listed[:-1], 0.0] if listed and listed[-1] == 0 else [*listed, 0.0]
    if len(chosen) < 2 or any(sigma <= target for sigma, target in pairwise(chosen)):
        raise InputError(OptionName("sigmas"), " must fall from each step to the next, above 0.")
    if isinstance(levels, FlowSchedule) and chosen[0] > 1:
        raise InputError(
            OptionName("sigmas"), f" begin at {chosen[0]:g}, and this model's highest is 1."
        )
    if steps is None:
        return chosen
    places = np.linspace(0, len(chosen) - 1, steps + 1)
    return list(map(float, np.interp(places, np.arange(len(chosen)), chosen)))


def last_part(sigmas: list[float], strength: float, levels: NoiseSchedule) -> list[float]:
    """The steps that redraw `strength` of a picture, counted as diffusers counts them."""
    steps = len(sigmas) - 1
    if isinstance(levels, FlowSchedule):
        kept = steps - math.floor(steps - steps * strength)
    else:
        kept = math.floor(steps * strength)
    return sigmas[steps - max(kept, strength > 0) :]


def normal(levels: NoiseSchedule, steps: int) -> Doubles:
    if isinstance(levels, FlowSchedule):  # a flow's timestep 0 is the clean picture itself
        return simple(levels, steps)
    return levels.at(np.linspace(LAST_TIMESTEP, 0, steps))


def simple(levels: NoiseSchedule, steps: int) -> Doubles:
    passed = np.arange(steps) * _TIMESTEPS / steps
    return levels.at(LAST_TIMESTEP - (passed if isinstance(levels, FlowSchedule) else passed // 1))


def sgm_uniform(levels: NoiseSchedule, steps: int) -> Doubles:
    return levels.at(np.linspace(LAST_TIMESTEP, 0, steps, endpoint=False))


def karras(levels: NoiseSchedule, steps: int, rho: float = 7.0) -> Doubles:
    highest, lowest = normal(levels, steps)[[0, -1]]
    return np.asarray(highest * np.linspace(1, (lowest / highest) ** (1 / rho), steps) ** rho)


def exponential(levels: NoiseSchedule, steps: int) -> Doubles:
    highest, lowest = normal(levels, steps)[[0, -1]]
    return np.asarray(np.geomspace(highest, lowest, steps))


def beta(levels: NoiseSchedule, steps: int) -> Doubles:
    """Timesteps crowd at both ends, as the quantiles of Beta(0.6, 0.6) do."""
    return levels.at(LAST_TIMESTEP * _beta_quantiles(np.linspace(1, 0, steps, endpoint=False)))


def align_your_steps(levels: NoiseSchedule, steps: int, table: tuple[float, ...]) -> Doubles:
    positions = np.linspace(0, len(table) - 1, steps, endpoint=False)
    chosen: Doubles = np.exp(np.interp(positions, np.arange(len(table)), np.log(table)))
    if isinstance(levels, FlowSchedule):
        chosen = levels.shift * chosen / (1 + levels.shift * chosen)
    chosen[0] = normal(levels, 1)[0]
    return chosen


def _beta_quantiles(probabilities: Doubles, shape: float = 0.6) -> Doubles:
    # Over u = x**shape the density has no pole, so a plain sum integrates the lower half well.
    u = np.linspace(0, 0.5**shape, 2049)
    density = (1 - ((u[1:] + u[:-1]) / 2) ** (1 / shape)) ** (shape - 1)
    mass = np.concatenate([[0], np.cumsum(density)]) / (2 * density.sum())
    from_end = np.interp(np.minimum(probabilities, 1 - probabilities), mass, u) ** (1 / shape)
    return np.where(probabilities <= 0.5, from_end, 1 - from_end)


_SCHEDULES: Mapping[str, Callable[[NoiseSchedule, int], Doubles]] = {
    "normal": normal,
    "simple": simple,
    "karras": karras,
    "exponential": exponential,
    "sgm-uniform": sgm_uniform,
    "beta": beta,
}

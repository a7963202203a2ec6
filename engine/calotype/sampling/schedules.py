"""Which noise levels a job visits. Each schedule gives one sigma per step, highest first."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.sampling.noise_levels import (
    LAST_TIMESTEP,
    TIMESTEPS,
    Doubles,
    FlowSchedule,
    NoiseSchedule,
)

# Sabour, Fidler and Kreis, "Align Your Steps" (2024): the ends of ten optimised steps.
_AYS = {
    "sd1": (14.615, 6.475, 3.861, 2.697, 1.886, 1.396, 0.963, 0.652, 0.399, 0.152, 0.029),
    "sdxl": (14.615, 6.315, 3.771, 2.181, 1.342, 0.862, 0.555, 0.380, 0.234, 0.113, 0.029),
}
#: As the authors' code has them, which is not quite as their paper does.
_AYS_UNROUNDED = {
    "sd1": (
        *(14.614641, 6.474576, 3.863675, 2.694615, 1.884192, 1.394381),
        *(0.964258, 0.652369, 0.397746, 0.151523, 0.029167),
    ),
    "sdxl": (
        *(14.614641, 6.318449, 3.768179, 2.181148, 1.340524, 0.862072),
        *(0.555069, 0.379854, 0.233236, 0.111419, 0.029167),
    ),
}


def sigmas(schedule: str, levels: NoiseSchedule, steps: int, family: str = "sd1") -> list[float]:
    """The level before each step, and after the last. It takes `Conventions.schedules` too."""
    if schedule == "kl-without-zero":
        return list(map(float, kl_optimal(levels, steps + 1)))
    if schedule.startswith("ays"):
        tables = _AYS_UNROUNDED if schedule == "ays-unrounded" else _AYS
        table = tables.get(family, tables["sd1"])
        chosen = align_your_steps(levels, steps, table, to_the_end=schedule == "ays-to-the-end")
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
    if _is_continuous(levels):  # a flow's timestep 0 is the clean picture itself
        return simple(levels, steps)
    return levels.at(np.linspace(LAST_TIMESTEP, _least_timestep(levels), steps))


def simple(levels: NoiseSchedule, steps: int) -> Doubles:
    if _is_continuous(levels):
        return levels.at(LAST_TIMESTEP - np.arange(steps) * TIMESTEPS / steps)
    length, counted = levels.table_length, np.arange(steps)
    # The other programs divide first, which now and then falls one entry short.
    passed = counted * (length / steps) if levels.is_tabled else counted * length / steps
    return levels.entries(length - 1 - passed // 1)


def sgm_uniform(levels: NoiseSchedule, steps: int) -> Doubles:
    return levels.at(np.linspace(LAST_TIMESTEP, _least_timestep(levels), steps, endpoint=False))


def karras(levels: NoiseSchedule, steps: int, rho: float = 7.0) -> Doubles:
    highest, lowest = _ends(levels, steps)
    return np.asarray(highest * np.linspace(1, (lowest / highest) ** (1 / rho), steps) ** rho)


def exponential(levels: NoiseSchedule, steps: int) -> Doubles:
    highest, lowest = _ends(levels, steps)
    return np.asarray(np.geomspace(highest, lowest, steps))


def beta(levels: NoiseSchedule, steps: int) -> Doubles:
    """Timesteps crowd at both ends, as the quantiles of Beta(0.6, 0.6) do."""
    return levels.at(LAST_TIMESTEP * _beta_quantiles(np.linspace(1, 0, steps, endpoint=False)))


def beta_of_whole_timesteps(levels: NoiseSchedule, steps: int) -> Doubles:
    """Steps that would share a timestep are one."""
    quantiles = _beta_quantiles(np.linspace(1, 0, steps, endpoint=False))
    places = np.rint((levels.table_length - 1) * quantiles + 1e-6)  # SciPy's median is a hair high
    return levels.entries(np.unique(places)[::-1])


def beta_of_sigmas(levels: NoiseSchedule, steps: int) -> Doubles:
    quantiles = _beta_quantiles(np.linspace(1, 0, steps))
    return levels.lowest + (levels.highest - levels.lowest) * quantiles


def kl_optimal(levels: NoiseSchedule, steps: int) -> Doubles:
    """Even in the arctangent of sigma, which "Align Your Steps" derives for Gaussian data."""
    highest, lowest = np.arctan(_ends(levels, steps))
    chosen: Doubles = np.tan(np.linspace(highest, lowest, steps))
    chosen[0] = levels.highest
    return chosen


def align_your_steps(
    levels: NoiseSchedule, steps: int, table: tuple[float, ...], *, to_the_end: bool = False
) -> Doubles:
    positions = np.linspace(0, len(table) - 1, steps, endpoint=to_the_end)
    chosen: Doubles = np.exp(np.interp(positions, np.arange(len(table)), np.log(table)))
    if isinstance(levels, FlowSchedule):
        chosen = levels.shift * chosen / (1 + levels.shift * chosen)
    if isinstance(levels, FlowSchedule) or not levels.is_tabled:  # the others take it as it is
        chosen[0] = levels.highest
    return chosen


def _is_continuous(levels: NoiseSchedule) -> bool:
    return isinstance(levels, FlowSchedule) and not levels.is_tabled


def _least_timestep(levels: NoiseSchedule) -> float:
    """A flow's table has sigmas for timesteps, so its least one is shifted a second time."""
    is_table = isinstance(levels, FlowSchedule) and levels.is_tabled
    return levels.lowest * TIMESTEPS - 1 if is_table else 0


def _ends(levels: NoiseSchedule, steps: int) -> Doubles:
    if _is_continuous(levels):
        return normal(levels, steps)[[0, -1]]
    return np.array([levels.highest, levels.lowest])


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
    "kl-optimal": kl_optimal,
    "beta-of-whole-timesteps": beta_of_whole_timesteps,
    "beta-of-sigmas": beta_of_sigmas,
}

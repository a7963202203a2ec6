"""The noise levels and the noise of one pass, by the conventions of the program that it follows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from calotype.request import Request
from calotype.request.conventions import Rng, StepCount
from calotype.request.request import MAX_SEED
from calotype.sampling import schedules
from calotype.sampling.brownian import BrownianTree
from calotype.sampling.noise import GENERATORS, Noise, varied
from calotype.sampling.noise_levels import LAST_TIMESTEP, TIMESTEPS, FlowSchedule, NoiseSchedule
from calotype.sampling.samplers import SAMPLERS, UNIPC_END, VARIANTS, Process, pure_noise
from calotype.system.arrays import Floats, Shape

#: The samplers that may follow a Brownian tree, and all that add noise as they go.
SDE_SAMPLERS = ("dpmpp-sde", "dpmpp-2m-sde", "dpmpp-3m-sde")
NOISY_SAMPLERS = (*SDE_SAMPLERS, "euler-a", "er-sde", "lcm")
TWO_CALL_SAMPLERS = ("heun", "dpmpp-sde")

_LONGEST_SCHEDULE = 1_000_000  # that a tiny strength may ask for


@dataclass(frozen=True)
class Trajectory:
    levels: NoiseSchedule
    sigmas: list[float]  # before each step, and after the last
    whole: list[float]  # the schedule of which they are the end
    #: Where a sampler of timesteps noises its start. It keeps the latent at unit variance.
    noised_at: float | None = None

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1

    def start(
        self, request: Request, noise: Floats, picture: Floats | None, *, alone: bool
    ) -> Floats:
        """The first latent. `alone` is for noise that may hide the picture altogether."""
        like, sigma = request.conventions, self.sigmas[0]
        if self.noised_at is not None:
            if picture is not None:
                noised = self.levels.noised(picture, noise, self.noised_at)
                noise = noised / np.float32(math.hypot(1, self.noised_at))
            return noise * np.float32(math.hypot(1, sigma))
        if picture is None or (alone and like.noise_alone_in_mask):
            if like.unit_start == "sampler":
                return pure_noise(str(request.sampler), self.levels, noise, sigma)
            picture = np.zeros_like(noise)
        is_flow = isinstance(self.levels, FlowSchedule)
        if like.unit_start == "top" and not is_flow and sigma > self.levels.highest * (1 - 1e-5):
            return picture + noise * np.float32(math.hypot(1, sigma))
        return self.levels.noised(picture, noise, sigma)

    def noise(self, request: Request, shape: Shape, part: int) -> tuple[Floats, Noise]:
        """That of the start, and the source of the steps'."""
        like, seed = request.conventions, (request.seed or 0) + part

        def source(rng: Rng, seed: int) -> Noise:
            return GENERATORS[rng](seed % (MAX_SEED + 1), shape)

        draw = source(request.rng, seed)
        first = draw()
        if request.variation:
            other_seed, amount = request.variation
            first = varied(first, source(request.rng, other_seed + part)(), amount)
        if (rng := request.step_rng or like.step_rng) or request.seed_delta:
            draw = source(rng or request.rng, seed + request.seed_delta)
        return first, draw

    def walk(
        self, request: Request, process: Process, latent: Floats, part: int
    ) -> Iterator[Floats]:
        """The latent after each step."""
        like, name, sigmas = request.conventions, str(request.sampler), list(self.sigmas)
        if uses_tree(request):
            generator = GENERATORS[request.step_rng or like.tree_rng or request.rng]
            seed = ((request.seed or 0) + part) % (MAX_SEED + 1)
            span = self.whole if like.tree_spans_schedule else self.sigmas
            process = replace(process, path=BrownianTree(generator, seed, latent.shape, span))
        if name in like.below_pure_noise and self.levels.signal(sigmas[0]) <= 0:
            almost = float(self.levels.at(np.array(LAST_TIMESTEP - 0.1)))
            sigmas[0] = max(almost, (1 + sigmas[1]) / 2)
        variant, scale = like.samplers.get(name, ""), 1.0
        if self.noised_at is not None:
            scale = math.hypot(1, sigmas[-1])
        elif variant.startswith("unipc") and sigmas[-1] == 0:
            sigmas[-1] = min(UNIPC_END, sigmas[-2] / 2)
            scale = self.levels.signal(sigmas[-1])
        sampler = VARIANTS[variant] if variant else SAMPLERS[name]
        for step, x in enumerate(sampler(process, latent, sigmas), 1):
            yield x / np.float32(scale) if step == self.steps and scale != 1 else x


def uses_tree(request: Request) -> bool:
    wanted = request.conventions.brownian if request.brownian is None else request.brownian
    return wanted and request.sampler in SDE_SAMPLERS


def uses_card_noise(request: Request) -> bool:
    like = request.conventions
    usual = like.tree_rng if uses_tree(request) else like.step_rng
    on_steps = request.sampler in NOISY_SAMPLERS and (request.step_rng or usual) == "cuda"
    return on_steps or request.rng == "cuda"


def trajectory(
    request: Request,
    levels: NoiseSchedule,
    schedule: Callable[[int], list[float]],
    steps: int,
    strength: float | None,
    count: StepCount,
) -> Trajectory:
    """`schedule` gives the sigmas for a number of steps. With no strength, all of them run."""
    like, total, run = request.conventions, steps, None
    if strength and count == "all":
        total, run = min(int(steps / min(strength, 1)), _LONGEST_SCHEDULE), steps
    elif strength and count == "share+1":
        run = int(min(strength, 0.999) * steps) + 1

    if request.sigmas:
        whole = schedules.fixed(request.sigmas, levels, total)
    elif request.sampler in like.by_timestep and strength != 0 and levels.signal(1) == 1:
        return _by_timestep(levels, total, run, evenly=request.sampler != "ddim")
    elif request.sampler in like.drops_a_sigma:
        whole = schedule(total + 1)
        whole = [*(whole[:-2] or whole[:1]), whole[-1]]
    else:
        whole = schedule(total)
    if run is not None:  # a table may give a level twice, which is no step
        return Trajectory(levels, list(dict.fromkeys(whole[-run - 1 :])), whole)
    part = whole if strength is None else schedules.last_part(whole, strength, levels)
    return Trajectory(levels, part, whole)


def _by_timestep(levels: NoiseSchedule, steps: int, run: int | None, *, evenly: bool) -> Trajectory:
    """As the first Stable Diffusion code did: every so many from 1, and no step down to 0."""
    stride = max(TIMESTEPS // steps, 1)
    rising = np.minimum(np.arange(1, TIMESTEPS + 1, stride), LAST_TIMESTEP).astype(float)
    if run is None:
        top, noised_at = LAST_TIMESTEP, rising[-1]
    else:  # it is noised one timestep above the one where it begins
        place = min(run, len(rising)) - 1
        noised_at, rising = rising[place], rising[: max(place, 1)]
        top = rising[-1]
    timesteps = np.linspace(top, 0, len(rising) + 1) if evenly else np.unique(rising)[::-1]
    if len(timesteps) == 1:  # at least one step runs
        timesteps = np.array([top, 0.0])
    sigmas = list(map(float, levels.at(timesteps)))
    return Trajectory(levels, sigmas, sigmas, float(levels.at(np.array(noised_at))))

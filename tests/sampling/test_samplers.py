from pathlib import Path

import numpy as np
import pytest

from calotype.request import request
from calotype.sampling import schedules
from calotype.sampling.noise import torch_cpu
from calotype.sampling.noise_levels import DiscreteSchedule, FlowSchedule
from calotype.sampling.samplers import SAMPLERS, Process, pure_noise
from tests.sampling.toy import FLOW_SHIFT, SEED, SHAPE, STEPS, toy_clean

REFERENCE = np.load(Path(__file__).with_name("reference.npz"))
LEVELS = {
    "discrete": DiscreteSchedule(REFERENCE["table/plain"]),
    "zero-snr": DiscreteSchedule(REFERENCE["table/zero-snr"]),
    "flow": FlowSchedule(FLOW_SHIFT),
}
MEAN, DEVIATION = 0.7, 0.6


def gaussian_process(levels, shape):
    def denoise(x, sigma):
        signal = levels.signal(sigma)
        gain = signal * DEVIATION**2 / ((signal * DEVIATION) ** 2 + sigma**2)
        return MEAN + gain * (x - signal * MEAN)

    return Process(levels, denoise, torch_cpu(SEED, shape))


def marginal(levels, noise, sigma):
    """Where the probability-flow ODE carries a standard normal value, in closed form."""
    signal = levels.signal(sigma)
    return signal * MEAN + float(np.hypot(signal * DEVIATION, sigma)) * noise


def test_every_sampler_of_a_request_exists():
    assert list(SAMPLERS) == list(request.SAMPLERS)


@pytest.mark.parametrize("case", [key[:-4] for key in REFERENCE if key.endswith("/end")])
def test_follows_diffusers(case):
    levels = LEVELS["flow" if case.startswith("flow/") else "discrete"]
    name, sigmas = case.removeprefix("flow/"), REFERENCE[f"{case}/sigmas"].tolist()
    process = Process(
        levels, lambda x, sigma: toy_clean(x, levels.signal(sigma), sigma), torch_cpu(SEED, SHAPE)
    )
    # diffusers starts its multistep solvers at unit variance, and its flows just below sigma 1.
    like = "unipc" if name.startswith("dpmpp") else name
    x = pure_noise(like, levels, process.noise(), 1.0 if "flow" in case else sigmas[0])
    *_, end = SAMPLERS[name](process, x, sigmas)
    np.testing.assert_allclose(end, REFERENCE[f"{case}/end"], atol=5e-5)


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("res-multistep", "discrete", [-1.09773, 0.78186, 1.14254, -1.38846]),
        ("res-multistep", "flow", [-1.15231, 0.79659, 1.20152, -1.45354]),
        ("er-sde", "discrete", [-0.88608, -1.24702, 1.16594, -0.74756]),
        ("er-sde", "flow", [0.13429, -1.56859, 0.78657, 0.99537]),
        ("dpmpp-3m-sde", "discrete", [1.04922, -1.40385, -0.59035, 0.71374]),
        ("dpmpp-3m-sde", "flow", [1.25149, -1.49156, -1.01305, -0.51263]),
    ],
)
def test_follows_comfyui(name, kind, expected):
    """diffusers lacks these. The figures are from ComfyUI's samplers, given the same noise."""
    levels = LEVELS[kind]
    process = Process(
        levels, lambda x, sigma: toy_clean(x, levels.signal(sigma), sigma), torch_cpu(SEED, SHAPE)
    )
    sigmas = schedules.sigmas("simple", levels, STEPS)
    *_, end = SAMPLERS[name](process, pure_noise(name, levels, process.noise(), sigmas[0]), sigmas)
    np.testing.assert_allclose(end.ravel()[:4], expected, atol=2e-4)


@pytest.mark.parametrize("kind", LEVELS)
@pytest.mark.parametrize("name", sorted(set(SAMPLERS) - {"lcm"}))
def test_draws_from_the_data_distribution(name, kind):
    levels = LEVELS[kind]
    process = gaussian_process(levels, (8192,))
    sigmas = schedules.sigmas("beta", levels, 200)
    *_, end = SAMPLERS[name](process, marginal(levels, process.noise(), sigmas[0]), sigmas)
    assert end.mean() == pytest.approx(MEAN, abs=0.025)
    assert end.std() == pytest.approx(DEVIATION, abs=0.025)


@pytest.mark.parametrize("kind", ["discrete", "flow"])
@pytest.mark.parametrize(
    ("name", "order"),
    [("euler", 1), ("heun", 2), ("dpmpp-2m", 2), ("res-multistep", 2), ("unipc", 3)],
)
def test_converges_at_its_order(name, order, kind):
    levels, noise = LEVELS[kind], np.array([1.5])

    def error(steps):
        sigmas = [levels.at_log_snr(log_snr) for log_snr in np.linspace(-2, 2, steps + 1)]
        start = marginal(levels, noise, sigmas[0])
        *_, end = SAMPLERS[name](gaussian_process(levels, (1,)), start, sigmas)
        return abs(end - marginal(levels, noise, sigmas[-1])).item()

    assert np.log2(error(16) / error(32)) > order - 0.3


@pytest.mark.parametrize("kind", ["discrete", "flow"])
def test_dpmpp_sde_beats_euler_ancestral_in_few_steps(kind):
    levels = LEVELS[kind]
    sigmas = [levels.at_log_snr(log_snr) for log_snr in np.linspace(-2, 3, 11)]

    def error(name):
        process = gaussian_process(levels, (65536,))
        *_, end = SAMPLERS[name](process, marginal(levels, process.noise(), sigmas[0]), sigmas)
        return abs(end.std() - np.hypot(levels.signal(sigmas[-1]) * DEVIATION, sigmas[-1]))

    assert error("dpmpp-sde") < error("euler-a") / 3


@pytest.mark.parametrize("kind", LEVELS)
@pytest.mark.parametrize("name", SAMPLERS)
def test_any_schedule_and_step_count_stays_finite(name, kind):
    levels = LEVELS[kind]
    for schedule in request.SCHEDULES:
        for steps in (1, 2, 3, 1000 if schedule == "beta" else 30):  # beta's are the shortest
            process = gaussian_process(levels, (16,))
            sigmas = schedules.sigmas(schedule, levels, steps)
            start = pure_noise(name, levels, process.noise(), sigmas[0])
            latents = list(SAMPLERS[name](process, start, sigmas))
            assert len(latents) == steps
            assert latents[-1].dtype == np.float32
            assert abs(latents[-1]).max() < 20, (schedule, steps)

"""A denoiser cheap enough to run under every sampler, here and under diffusers' schedulers."""

import numpy as np

SHAPE = (4, 5, 3)
SEED = 7
STEPS = 8
FLOW_SHIFT = 3.0


def toy_clean(x, signal, sigma):
    """The exact guess for data that is ±1 blurred by 0.5, so bent enough to tell solvers apart."""
    variance = (0.5 * signal) ** 2 + sigma**2
    mode = np.tanh(signal * x / variance)
    return mode + 0.25 * signal / variance * (x - signal * mode)


GUIDED_SIGMA = 2.0


def guidance_inputs():
    """A latent, and a network's outputs for the prompt and the negative prompt."""
    return np.random.default_rng(SEED).standard_normal((3, 4, 4, 6), np.float32)


def clean_from_v(x, v):
    return x / (1 + GUIDED_SIGMA**2) - v * GUIDED_SIGMA / (1 + GUIDED_SIGMA**2) ** 0.5

"""Classifier-free guidance (Ho and Salimans, 2022), and two cures for its overshoot."""

import numpy as np

from calotype.sampling.noise_levels import FlowSchedule, NoiseSchedule
from calotype.system.arrays import Floats


def guided(positive: Floats, negative: Floats, cfg: float) -> Floats:
    """From two guesses at the clean latent, the one that a sampler follows."""
    return negative + np.float32(cfg) * (positive - negative)


def cfg_norm(
    clean: Floats,
    positive: Floats,
    latent: Floats,
    sigma: float,
    levels: NoiseSchedule,
    patch: int = 1,
) -> Floats:
    """Gives the guided velocity the prompt's own length at each position, as Qwen-Image does.

    A position is all channels of `patch` × `patch` cells: what the network takes as one token.
    """
    channels, height, width = latent.shape
    tokens = (channels, height // patch, patch, width // patch, patch)
    still = _without_velocity(latent, sigma, levels)
    velocity, own = (still - clean).reshape(tokens), (still - positive).reshape(tokens)
    length, wanted = (np.sqrt((v * v).sum((0, 2, 4), keepdims=True)) for v in (velocity, own))
    scaled: Floats = velocity * _ratio(wanted, length)
    return still - scaled.reshape(latent.shape)


def guess_norm(clean: Floats, positive: Floats) -> Floats:
    """ComfyUI's CFG norm: no cell of the guided guess is longer than the prompt's own."""
    length, wanted = (np.linalg.norm(each, axis=0) for each in (clean, positive))
    return clean * np.minimum(_ratio(wanted, length), 1)


def cfg_rescale(
    clean: Floats,
    positive: Floats,
    latent: Floats,
    sigma: float,
    levels: NoiseSchedule,
    amount: float,
) -> Floats:
    """Moves the guided velocity's standard deviation by `amount` towards the prompt's own.

    Lin et al., "Common Diffusion Noise Schedules and Sample Steps are Flawed" (2024).
    """
    still = _without_velocity(latent, sigma, levels)
    velocity = still - clean
    ratio = float(_ratio(np.array((still - positive).std()), np.array(velocity.std())))
    return still - np.float32(amount * ratio + 1 - amount) * velocity


def _without_velocity(latent: Floats, sigma: float, levels: NoiseSchedule) -> Floats:
    """The guess that a velocity of zero stands for. Velocity is a multiple of the gap to it."""
    return latent if isinstance(levels, FlowSchedule) else latent / np.float32(1 + sigma**2)


def _ratio(wanted: Floats, given: Floats) -> Floats:
    ratio: Floats = np.divide(wanted, given, out=np.ones_like(given), where=given > 0)
    return ratio

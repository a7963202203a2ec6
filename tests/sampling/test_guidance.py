import numpy as np
import pytest

from calotype.sampling.guidance import cfg_norm, cfg_rescale, guided
from calotype.sampling.noise import torch_cpu, varied
from tests.sampling.test_samplers import LEVELS, REFERENCE
from tests.sampling.toy import GUIDED_SIGMA, clean_from_v, guidance_inputs


def test_cfg_rescale_equals_diffusers():
    x, *outputs = guidance_inputs()
    positive, negative = (clean_from_v(x, v) for v in outputs)
    clean = guided(positive, negative, 6)
    rescaled = cfg_rescale(clean, positive, x, GUIDED_SIGMA, LEVELS["discrete"], 0.7)
    np.testing.assert_allclose(rescaled, REFERENCE["guidance/rescale"], atol=1e-5)
    assert abs(rescaled - clean).max() > 1


def test_cfg_norm_keeps_each_tokens_direction_and_gives_it_the_prompts_length():
    x, own, other = guidance_inputs()
    clean = guided(x - 0.5 * own, x - 0.5 * other, 4)
    velocity = (x - cfg_norm(clean, x - 0.5 * own, x, 0.5, LEVELS["flow"], patch=2)) / 0.5
    token = np.s_[:, 2:4, 4:6]
    plain = guided(own, other, 4)[token]
    expected = plain * np.linalg.norm(own[token]) / np.linalg.norm(plain)
    np.testing.assert_allclose(velocity[token], expected, atol=1e-5)


def test_no_velocity_is_no_division_by_zero():
    x = guidance_inputs()[0]
    assert np.array_equal(cfg_norm(x, x, x, 0.5, LEVELS["flow"]), x)
    assert np.array_equal(cfg_rescale(x, x, x, 0.5, LEVELS["flow"], 1), x)


def test_a_variation_goes_from_one_seeds_noise_to_the_others_at_full_strength():
    first, second = (torch_cpu(seed, (4, 64, 64))() for seed in (1, 2))
    assert np.array_equal(varied(first, second, 0), first)
    np.testing.assert_allclose(varied(first, second, 1), second, atol=1e-6)
    np.testing.assert_allclose(varied(first, first, 0.3), first, atol=1e-6)
    third = varied(first, second, 1 / 3)
    assert third.std() == pytest.approx(1, abs=0.02)
    assert (third * first).mean() == pytest.approx(np.cos(np.pi / 6), abs=0.02)
    assert abs(varied(first[:, :1], second[:, :1], 0.5)).max() < 10

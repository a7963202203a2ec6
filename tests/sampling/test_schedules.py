from pathlib import Path

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.models import open_model
from calotype.request.sampler_names import SCHEDULES
from calotype.sampling.noise_levels import DiscreteSchedule, FlowSchedule
from calotype.sampling.schedules import fixed, last_part, sigmas
from tests.sampling.toy import FLOW_SHIFT, STEPS
from tests.support import models

REFERENCE = np.load(Path(__file__).with_name("reference.npz"))
DISCRETE = DiscreteSchedule(REFERENCE["table/plain"])
ZERO_SNR = DiscreteSchedule(REFERENCE["table/zero-snr"])
FLOW = FlowSchedule(FLOW_SHIFT)


def timesteps(schedule, steps):
    return np.interp(sigmas(schedule, DISCRETE, steps)[:-1], DISCRETE.sigmas, np.arange(1000))


@pytest.mark.parametrize("name", ["normal", "simple", "karras", "exponential"])
def test_discrete_schedules_equal_diffusers(name):
    assert sigmas(name, DISCRETE, STEPS) == pytest.approx(REFERENCE[f"schedule/{name}"], rel=1e-4)


@pytest.mark.parametrize("name", ["simple", "karras", "exponential"])
def test_flow_schedules_equal_diffusers(name):
    assert sigmas(name, FLOW, STEPS) == pytest.approx(REFERENCE[f"schedule/flow/{name}"], rel=1e-5)


def test_zero_terminal_snr_equals_diffusers():
    expected = REFERENCE["schedule/zero-snr"]
    assert sigmas("normal", ZERO_SNR, STEPS) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_ten_aligned_steps_are_the_published_ones(family):
    published = REFERENCE[f"schedule/ays/{family}"]
    aligned = open_model(models.checkpoint(family)).sigmas("ays", (4, 8, 8), 10)
    assert aligned == pytest.approx(published, rel=1e-4)


def test_timesteps():
    assert timesteps("normal", 4) == pytest.approx([999, 666, 333, 0])
    assert timesteps("sgm-uniform", 3) == pytest.approx([999, 666, 333])
    quantiles = REFERENCE["schedule/beta-quantiles"]
    assert timesteps("beta", STEPS) == pytest.approx(999 * quantiles, abs=1e-3)


@pytest.mark.parametrize(
    "levels", [DISCRETE, ZERO_SNR, FLOW, FlowSchedule(1.0), FlowSchedule(40.0)]
)
@pytest.mark.parametrize("name", SCHEDULES)
def test_falls_from_the_highest_level_to_zero(name, levels):
    for steps in (1, 2, 7, 1000):
        values = sigmas(name, levels, steps)
        assert len(values) == steps + 1
        assert values[0] == sigmas("normal", levels, 1)[0]
        assert values[-1] == 0
        assert (np.diff(values) < 0).all()


@pytest.mark.parametrize(
    ("levels", "strength", "kept"),
    [(DISCRETE, 0.6, 2), (FLOW, 0.6, 3), (DISCRETE, 0.01, 1), (DISCRETE, 0, 0), (FLOW, 1, 4)],
)
def test_strength_keeps_the_last_steps(levels, strength, kept):
    whole = sigmas("normal", levels, 4)
    assert last_part(whole, strength, levels) == whole[-kept - 1 :]


def test_a_fixed_list_stands_or_is_cut_into_other_steps():
    assert fixed([1, 0.8], FLOW) == fixed([1, 0.8, 0], FLOW, steps=2) == [1, 0.8, 0]
    assert fixed([1, 0.8], FLOW, steps=4) == pytest.approx([1, 0.9, 0.8, 0.4, 0])


@pytest.mark.parametrize("listed", [[], [0], [0.5, 0.5], [0.2, 0.9], [1, 0, 0], [14.6, 1]])
def test_an_impossible_list_is_refused(listed):
    with pytest.raises(InputError, match="sigmas"):
        fixed(listed, FLOW)

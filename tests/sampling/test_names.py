import pytest

from calotype.request.sampler_names import SAMPLERS, sampler_name, sampling_named


@pytest.mark.parametrize(
    ("text", "sampler", "schedule"),
    [
        ("DPM++ 2M Karras", "dpmpp-2m", "karras"),
        ("dpmpp_2m_sde_gpu", "dpmpp-2m-sde", None),
        ("dpmpp_3m_sde_gpu_sgm_uniform", "dpmpp-3m-sde", "sgm-uniform"),
        ("uni_pc_bh2", "unipc-bh2", None),
        ("k_euler_a", "euler-a", None),
        ("Euler Ancestral Karras", "euler-a", "karras"),
        ("dpmpp_sde_k", "dpmpp-sde", "karras"),
        ("res_multistep", "res-multistep", None),
        *((label, name, None) for name, label in SAMPLERS.items()),
    ],
)
def test_spellings(text, sampler, schedule):
    assert sampling_named(text) == (sampler, schedule)
    assert sampler_name(text) == (None if schedule else sampler)


@pytest.mark.parametrize("text", ["", "DPM++ 2M SDE Heun", "euler_cfg_pp", "dpmpp_2s_ancestral"])
def test_another_sampler_is_not_taken_for_one_of_ours(text):
    assert sampling_named(text) is None

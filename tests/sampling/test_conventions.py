"""Other programs' conventions at sizes and numbers of steps that no stored picture has."""

import math

import numpy as np
import pytest

from calotype import Request
from calotype.models import open_model
from calotype.prompts.syntax import parse_parentheses
from calotype.request.conventions import CONVENTIONS, OWN
from calotype.request.sampler_names import SAMPLERS, SCHEDULES
from calotype.sampling import schedules
from calotype.sampling.brownian import BrownianTree
from calotype.sampling.noise import torch_cpu
from calotype.sampling.noise_levels import DiscreteSchedule, FlowSchedule
from calotype.sampling.resize import resize
from calotype.sampling.samplers import Process
from calotype.sampling.trajectory import trajectory
from tests.sampling.test_samplers import REFERENCE
from tests.sampling.toy import toy_clean
from tests.support import flow_models, tiny_families

COMFYUI = CONVENTIONS["comfyui"]
TABLES = (DiscreteSchedule(REFERENCE["table/plain"], logarithmic=True), FlowSchedule(3, 1000))


def planned(request, levels, steps, strength, schedule="normal"):
    like = request.conventions
    name = like.schedules.get(schedule, schedule)

    def sigmas(steps):
        return schedules.sigmas(name, levels, steps)

    return trajectory(request, levels, sigmas, steps, strength, like.img2img_steps)


@pytest.mark.parametrize(
    ("like", "run", "of"), [("calotype", 7, 20), ("a1111", 8, 20), ("comfyui", 20, 57)]
)
def test_the_steps_of_image_to_image(like, run, of):
    found = planned(Request(like=like, sampler="euler"), TABLES[0], 20, 0.35)
    assert (found.steps, len(found.whole) - 1) == (run, of)


@pytest.mark.parametrize("like", ["a1111", "comfyui"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_pass_ends_finite_after_its_steps(like, sampler):
    request = Request(like=like, sampler=sampler, seed=2**64 - 1, seed_delta=1)
    for levels in TABLES:
        for number, schedule in enumerate(SCHEDULES):
            for steps, strength in ((1, None), (2, 1), (3, 0.001), (5, 0.5), (number + 1, None)):
                path = planned(request, levels, steps, strength, schedule)
                noise, draw = path.noise(request, (1, 4, 4), 0)

                def denoise(x, sigma, levels=levels):
                    return toy_clean(x, levels.signal(sigma), sigma)

                start = path.start(request, noise, strength and noise, alone=False)
                latents = list(path.walk(request, Process(levels, denoise, draw), start, 0))
                assert len(latents) == path.steps > 0
                assert np.isfinite(latents[-1]).all() and latents[-1].dtype == np.float32
            assert planned(request, levels, 5, 0, schedule).steps == 0


def test_a_tree_is_one_path_however_it_is_asked():
    first, second = (BrownianTree(torch_cpu, 7, (4000,), [14.6, 0.03, 0]) for _ in range(2))
    parts = first(9, 5) * 2, first(5, 4)
    assert np.allclose(sum(parts), second(9, 4) * math.sqrt(5), atol=1e-4)
    assert [np.std(parts[0] / 2), np.std(parts[1])] == pytest.approx([1, 1], abs=0.05)
    assert abs(np.corrcoef(*parts)[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("prompt", "runs"),
    [
        ("((a:1.3) b:1.2) [c]", [("a", 1.3), (" b", 1.2), (" [c]", 1)]),
        (r"((a)) \(b\) BREAK", [("a", 1.21), (" (b) BREAK", 1)]),
        ("a (b, (c:2), d", [("a ", 1), ("(b, (c:2), d", 1)]),
        ("((a), (b)", [("a", 1.21), (", ", 1.1), ("(b", 1.1)]),
        (":) (a) (b:2)", [(":) (a) (b:2)", 1)]),
    ],
)
def test_weights_as_comfyui_reads_them(prompt, runs):
    assert [(run.text, round(run.weight, 6)) for run in parse_parentheses(prompt)] == runs


@pytest.mark.parametrize(
    ("method", "row"),
    [
        ("nearest", [0, 0, 6]),
        ("nearest-exact", [0, 6, 6]),
        ("bilinear", [0, 3, 6]),
        ("area", [0, 3, 6]),
        ("bicubic", [-0.5208, 3, 6.5208]),
    ],
)
def test_filters(method, row):
    assert resize(np.float32([[[0, 6]]]), (3, 2), method)[0] == pytest.approx(
        np.array([row, row]), abs=1e-4
    )


def test_bislerp_keeps_the_length_of_a_cell():
    turned = resize(np.float32([[[2, 0]], [[0, 2]]]), (3, 1), "bislerp")
    assert turned[:, 0, 1] == pytest.approx([math.sqrt(2)] * 2)


def test_the_newer_families_shift_and_text():
    krea = open_model(tiny_families.model("krea2", base=True))
    latent = krea.latent_shape(512, 512)
    assert krea.levels(latent, 8, COMFYUI).shift == math.exp(1.15) != krea.levels(latent, 8).shift
    assert krea.levels(latent, 8, OWN, 5).shift == 5
    plain, weighted = (krea.text((text,), like=COMFYUI).key for text in ("a cat", "a (cat:1.2)"))
    assert plain == krea.text(("a (cat:1.2)",)).key != weighted

    klein, long = open_model(flow_models.model("flux2-klein")), ("cat " * 520,)
    assert 520 < klein.text(long, like=COMFYUI).lengths[0] < klein.text(long).lengths[0] == 640
    anima = open_model(tiny_families.model("anima"))
    assert anima.text(("",), like=COMFYUI).key != anima.text(("",)).key
    assert anima.text(("a cat",), like=COMFYUI).key == anima.text(("a cat",)).key

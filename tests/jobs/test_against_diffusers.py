import numpy as np
import pytest

from tests.jobs import cases
from tests.support import flow_models, models
from tests.support.pictures import picture, psnr


def fields(case, saved):
    usual = {"prompt": cases.PROMPT, "seed": cases.SEED, "steps": cases.STEPS, "sampler": "euler"}
    if case.family in models.FAMILIES:
        model = models.checkpoint(case.family, inpainting=case.nine_channels)
        usual |= {"model": model, "negative": cases.NEGATIVE, "cfg": cases.CFG}
        usual["schedule"] = "normal"
    else:
        usual["model"] = flow_models.model(case.family)
    start = {"image": saved(cases.START, "start.png"), "strength": case.strength}
    start["size"] = cases.START.shape[1::-1]
    by_kind = {
        "img2img": start,
        "inpaint": start | {"mask": saved(cases.MASK, "mask.png")},
        "hires": {"size": cases.SIZE, "hires": 1.5, "hires_strength": case.strength},
        "ancestral": {"size": cases.SIZE, "sampler": "euler-a"},
        "edit": {"references": [saved(cases.REFERENCE, "reference.png")]},
    }
    return usual | by_kind[case.kind]


def score(name, pixels):
    expected = np.load(cases.OUTPUTS)[name]
    judged = cases.MASK > 0 if cases.CASES[name].kind == "inpaint" else ...
    return psnr(pixels[judged], expected[judged])


@pytest.mark.parametrize("name", cases.CASES)
def test_equals_diffusers(name, engine, saved):
    pixels = picture(engine, **fields(cases.CASES[name], saved), device="cpu")
    assert score(name, pixels) > 50


@pytest.mark.parametrize("name", ["sd1-inpaint-9", "sd1-ancestral"])
def test_every_path_gives_that_picture(name, engine, saved, path_options):
    pixels = picture(engine, **fields(cases.CASES[name], saved), **path_options)
    assert score(name, pixels) > 40

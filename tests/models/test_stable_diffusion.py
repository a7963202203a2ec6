"""SD1, SD2 and SDXL against diffusers, from prompt and seed to pixels."""

from dataclasses import replace

import numpy as np
import pytest

from calotype import Engine, Request
from calotype.events import ImageEvent
from calotype.graph.tensor import Op
from calotype.models import open_model
from calotype.models.base import ExtraConditioning
from calotype.sampling.noise import torch_cpu
from tests.support import sd_cases as cases
from tests.support.flow_cases import CAN_FAIL, PASS_MARK, WRONG_PROMPT
from tests.support.pictures import psnr

CPU = {"device": "cpu"}
# The other cases differ from these only in what the host feeds the same networks.
ON_EVERY_PATH = (
    "sd1-3-and-2-chunks",
    "sd2-v",
    "sdxl",
    "sd1-loud",
    "sd2-loud",
    "sdxl-loud",
    "ragged",
)


def generate(case, model, options):
    request = Request(
        prompt=case.prompt,
        negative=case.negative,
        model=model,
        size=case.size,
        steps=cases.STEPS,
        cfg=cases.CFG,
        sampler="euler",
        schedule="normal",
        seed=cases.SEED,
        clip_skip=case.clip_skip,
        **options,
    )
    with Engine() as engine:
        return next(e.pixels for e in engine.generate(request) if isinstance(e, ImageEvent))


def assert_matches(pixels, name, record_property):
    expected = cases.reference()[name]
    assert expected.std() > 20, "a flat picture would match anything"
    record_property("psnr", decibels := float(psnr(pixels, expected)))
    assert decibels >= PASS_MARK


@pytest.mark.parametrize("name", ON_EVERY_PATH)
def test_every_path_matches_diffusers(name, path_options, record_property):
    case = cases.CASES[name]
    model = case.folder() if name == "ragged" else case.checkpoint()
    assert_matches(generate(case, model, path_options), name, record_property)


@pytest.mark.parametrize("name", [name for name in cases.CASES if name not in ON_EVERY_PATH])
def test_conditioning_matches_diffusers(name, record_property):
    case = cases.CASES[name]
    assert_matches(generate(case, case.checkpoint(), CPU), name, record_property)


@pytest.mark.parametrize("name", cases.CASES)
def test_the_comparison_notices_a_wrong_prompt(name, record_property):
    case = replace(cases.CASES[name], prompt=WRONG_PROMPT)
    pixels = generate(case, case.folder() if name == "ragged" else case.checkpoint(), CPU)
    record_property("psnr", decibels := float(psnr(pixels, cases.reference()[name])))
    assert decibels <= CAN_FAIL


@pytest.mark.parametrize("name", ["sd1", "sd2-v", "sdxl", "sdxl-v-zero-snr", "sd1-inpainting"])
def test_folders_match_diffusers(name, record_property):
    case = cases.CASES[name]
    assert_matches(generate(case, case.folder(), CPU), name, record_property)


def test_inpainting_sees_the_mask_and_the_picture(runtime, record_property):
    case = cases.CASES["sd1-inpainting"]
    model, run = open_model(case.checkpoint()), runtime.run
    mask, shape = cases.mask(*case.size), model.latent_shape(*case.size)
    masked = np.where(mask[..., None], np.float32(0.5), cases.picture(*case.size))
    guides = ExtraConditioning(
        mask=mask[None, ::8, ::8], masked_latent=model.encoder(*case.size).apply(run, masked)
    )
    text = model.text((case.prompt, case.negative))
    denoise = model.denoiser(text, shape).bind(run, text.encode(run), guides)

    timesteps = np.linspace(999, 0, cases.STEPS)
    sigmas = np.interp(timesteps, np.arange(1000), model.training_sigmas).tolist()
    x = torch_cpu(cases.SEED, shape)() * sigmas[0]
    for sigma, target in zip(sigmas, [*sigmas[1:], 0], strict=True):
        wanted, unwanted = denoise(x, sigma)
        clean = unwanted + cases.CFG * (wanted - unwanted)
        x = clean + (x - clean) * (target / sigma)
    pixels = (model.decoder(shape).apply(run, x) * 255).round()
    assert_matches(pixels, "sd1-inpainting/masked", record_property)


@pytest.mark.parametrize(("name", "shared"), [("sd1-loud", [1, 2]), ("sdxl", [2, 2])])
def test_the_prompts_share_the_work_before_they_enter(name, shared):
    model = open_model(cases.CASES[name].checkpoint())
    (graph,) = model.denoiser(model.text(("a cat", "blur")), model.latent_shape(32, 32)).graphs
    attentions = [tensor for tensor in graph.tensors() if tensor.op is Op.ATTENTION]
    assert [tensor.shape[0] for tensor in attentions[:2]] == shared

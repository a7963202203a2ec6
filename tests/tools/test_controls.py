"""Whole jobs with ControlNets, IP-Adapters and circular padding, against diffusers' pipelines."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from calotype import Control, Engine, Request, demo
from calotype.compiler import variants
from tests.conftest import on_a_gpu, only_matrix
from tests.support import flow_models, manifests, models
from tests.support.pictures import picture, psnr
from tests.tools import cases, skylines


@pytest.fixture(scope="module")
def engine():
    with Engine() as engine:
        yield engine


def fields(job):
    usual = {"prompt": cases.PROMPT, "seed": cases.SEED, "steps": cases.STEPS, "sampler": "euler"}
    usual |= {"size": job.size, "seamless": job.seamless, "device": "cpu"}
    usual["controls"] = [
        Control(file(use.file), cases.control_picture(job, number), "none", *settings)
        for number, use in enumerate(job.uses)
        for settings in [(use.type, use.strength, use.start, use.end)]
    ]
    if job.family not in models.FAMILIES:
        return usual | {"model": flow_models.model(job.family, **job.options)}
    guided = {"negative": cases.NEGATIVE, "cfg": cases.CFG, "schedule": "normal"}
    return usual | guided | {"model": models.checkpoint(job.family)}


@cache
def file(name):
    """An IP-Adapter has its image encoder beside it."""
    if not name.startswith("ip"):
        return cases.file(name)
    shutil.copy(cases.file("encoder"), folder := models.fresh_folder())
    return shutil.copy(cases.file(name), folder)


def score(engine, name, **changes):
    pixels = picture(engine, **fields(cases.JOBS[name]) | changes)
    return float(psnr(pixels, cases.stored("controls")[name]))


@pytest.mark.parametrize("name", cases.JOBS)
def test_matches_diffusers_and_not_without_its_control(name, engine):
    assert score(engine, name) >= 60
    assert score(engine, name, controls=(), seamless=False) < 30


@on_a_gpu
@pytest.mark.parametrize("name", cases.JOBS)
def test_matches_diffusers_on_a_gpu(name, engine, path_options, record_property):
    record_property("psnr", ratio := score(engine, name, **path_options))
    assert ratio >= 40


@only_matrix
@pytest.mark.parametrize("name", ["promax", "seamless-sd1"])
def test_small_buffers_and_a_tiled_vae_change_nothing(name, engine, path_options):
    assert score(engine, name, **path_options, max_buffer=48 << 10, vae_tiling="on") >= 40


def test_with_the_extra_inputs_of_inpainting_and_editing_models(engine, tmp_path):
    folder = shutil.copytree(flow_models.model("flux1", base=True).parent, tmp_path / "flux")
    kontext = next(folder.glob("tiny-flux1*")).rename(folder / "flux1-kontext-dev.safetensors")
    for name, changes in (
        ("flux1-union", {"model": kontext, "references": [cases.picture(48, 32)]}),
        ("flux1-pro-2", {"model": flow_models.model("flux1")}),  # schnell has no guidance
        ("sd1", {"model": models.checkpoint("sd1", inpainting=True)}),
    ):
        given = fields(cases.JOBS[name]) | changes
        plain, (control,) = picture(engine, **given | {"controls": ()}), given["controls"]
        faint = picture(engine, **given | {"controls": [replace(control, strength=1e-9)]})
        assert psnr(faint, plain) > 60 and psnr(picture(engine, **given), plain) < 35, name


@pytest.mark.parametrize("name", ["several", "promax", "flux1-union", "z-image"])
def test_strength_0_gives_the_plain_picture(name, engine):
    job = cases.JOBS[name]
    plain = picture(engine, **fields(replace(job, uses=())))
    for strength, levels in ((0, 0), (1e-9, 1)):  # the second keeps the control in the graph
        idle = replace(job, uses=tuple(replace(use, strength=strength) for use in job.uses))
        assert np.abs(picture(engine, **fields(idle)).astype(int) - plain).max() <= levels


def test_new_strengths_ranges_types_and_pictures_plan_nothing_again(engine, monkeypatch):
    given = fields(cases.JOBS["promax"])
    first = picture(engine, **given)
    monkeypatch.setattr(variants, "lower", lambda *_, **__: pytest.fail("planned again"))
    other = cases.picture(*given["size"], 3)
    changes = {"strength": 0.3, "start": 0.3, "end": 0.4, "type": "pose", "picture": other}
    for name, value in changes.items():
        changed = [replace(given["controls"][0], **{name: value})]
        assert psnr(picture(engine, **given | {"controls": changed}), first) < 50, name


@only_matrix
def test_sdxl_with_the_real_promax_streams_within_two_gibibytes(engine, path_options, tmp_path):
    model = manifests.sparse_file("checkpoints/sdxl-single-file", tmp_path / "sdxl.safetensors")
    promax = manifests.sparse_file(
        "control/controlnet-sdxl-union-promax", tmp_path / "u.safetensors"
    )
    controls = [Control(promax, cases.picture(64, 64), "canny")]
    request = Request(prompt="a", model=model, controls=controls, memory=2 << 30, **path_options)
    forecast = engine.forecast(request)
    (denoise,) = (stage for stage in forecast.stages if stage.name == "denoise")
    assert forecast.verdict == "streams"
    assert denoise.weights + denoise.streamed > 6e9  # the UNet alone has 5.1e9


def test_the_demo_follows_a_drawn_skyline(engine):
    points = skylines.SKYLINES["mesa"]
    job = {"prompt": skylines.PROMPT, "seed": 1, "steps": 6, "schedule": "normal", "device": "cpu"}
    control = Control(demo.control_path(), skylines.drawn(points))
    assert np.median(skylines.misses(picture(engine, **job, controls=[control]), points)) < 3
    assert np.median(skylines.misses(picture(engine, **job), points)) > 10

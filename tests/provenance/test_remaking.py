"""Pictures that ComfyUI's and Forge's own code drew, from ../shared/peers, are made again."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Control, Engine, Lora, Request
from calotype.provenance import comfyui, read_settings, restore, restore_text
from calotype.provenance.restoration import restore_settings
from calotype.request import rules
from calotype.sampling.denoisers import Repainting
from calotype.sampling.noise import GENERATORS
from calotype.system.files import models_folder
from tests.images.test_metadata import node
from tests.provenance.test_other_programs import TEXT, graph, sampler
from tests.support import flow_models
from tests.support.pictures import images, psnr

PEERS = Path(__file__).resolve().parents[3] / "shared" / "peers"
START = {"image": PEERS / "pictures" / "start.png"}
#: One for each cause of a difference. ../shared/peers/check.py has them all.
CASES = [
    *("comfy-sampler-euler_ancestral", "comfy-sampler-dpmpp_sde", "comfy-sampler-uni_pc"),
    *("comfy-prompt-weight-nested", "comfy-prompt-long", "comfy-zeroed-negative", "comfy-cfg-0.7"),
    *("comfy-lora-model-0.6-clip-1", "comfy-img2img-0.35", "comfy-mask", "comfy-control-end-0.5"),
    *("comfy-hires-latent", "comfy-hires-own-seed-and-sampler", "comfy-schedule-kl_optimal"),
    *("comfy-sdxl-empty-negative", "comfy-sdxl-clip-skip-1", "comfy-dev-simple"),
    *("comfy-schnell-weights", "comfy-schnell-normal", "comfy-schnell-euler_ancestral"),
    *("comfy-schnell-dpmpp_2m", "comfy-schnell-shift-node"),
    *("forge-ensd", "forge-edit-with-heun", "forge-img2img-0.35", "forge-hires-latent"),
    *("forge-sampler-DDIM", "forge-sampler-UniPC", "forge-sampler-DPM++_3M_SDE"),
    *("forge-schedule-Beta", "forge-schedule-Align_Your_Steps"),
]


@pytest.fixture(scope="module")
def engine():
    with Engine() as engine:
        yield engine


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


def peers(case):
    """Its request, with what its settings cannot hold, and its pixels."""
    if not PEERS.is_dir():
        pytest.skip("the pictures of other programs (../shared/peers) are absent")
    file = PEERS / "pictures" / f"{case}.png"
    settings = read_settings(file)
    if (model := PEERS / "models" / settings.model.name).exists():
        models_folder().mkdir(parents=True, exist_ok=True)
        shutil.copy(model, models_folder())
    given = START | {"mask": file.with_name("mask.png")} if "mask" in case else {}
    request = restore_settings(settings, None, START if "img2img" in case else given).request
    if "control" in case:
        control = Control("demo-edges", file.with_name("line.png"), end=0.5)
        request = replace(request, controls=[control])
    with Image.open(file) as theirs:
        return replace(request, device="cpu"), np.array(theirs.convert("RGB"))


def pixels(engine, request):
    return images(engine, request)[0].pixels


@pytest.mark.parametrize("case", CASES)
def test_it_is_the_same_picture(engine, case):
    request, theirs = peers(case)
    assert psnr(pixels(engine, request), theirs) >= 50


def test_on_every_path_and_not_by_our_own_conventions(engine, path_options):
    request, theirs = peers("comfy-sampler-euler_ancestral")
    request = replace(request, **path_options)
    assert psnr(pixels(engine, request), theirs) >= 40
    if request.device == "cpu":
        assert psnr(pixels(engine, rules.edited(request, {"like": "calotype"})), theirs) < 30


def test_our_picture_keeps_the_options_in_its_record_and_in_its_text(engine, tmp_path):
    own = {"like": "a1111", "seed_delta": 5, "weight_norm": False, "hires": 1.5, "hires_cfg": 2}
    own |= {"hires_latent": True, "hires_filter": "bicubic", "hires_sampler": "heun"}
    own |= {"hires_schedule": "beta", "hires_steps": 1}
    request = Request(
        **own, prompt="a lake", loras=[Lora("neon", 0.5, 0.25)], hires_seed=9, count=2,
        sampler="euler-a", cfg=1, negative="fog", steps=2, size=(32, 32), seed=1, device="cpu",
    )  # fmt: skip
    _, second = images(engine, request)
    second.save(tmp_path / "a.png")
    restored = restore(tmp_path / "a.png", Request(device="cpu")).request
    assert np.array_equal(pixels(engine, restored), second.pixels)
    assert not np.array_equal(pixels(engine, replace(restored, negative="sun")), second.pixels)
    for found in (restored, restore_text(second.metadata["parameters"]).request):
        assert rules.values_of(found, own) == own
        assert (found.rng, found.hires_seed, found.loras[0].text_strength) == ("cuda", 10, 0.25)


def test_like_chooses_the_noise_unless_it_is_given_and_takes_its_options_with_it():
    assert (Request(like="Forge").rng, Request(like="a1111", rng="cpu").rng) == ("cuda", "cpu")
    foreign = rules.edited(Request.from_dict(Request().to_dict()), {"like": "a1111"})
    assert foreign.rng == "cuda"
    assert rules.edited(replace(foreign, seed_delta=3), {"like": "calotype"}) == Request()


FLUX_SHIFT = node("ModelSamplingFlux", max_shift=1, base_shift=0, width=256, height=256)
ENLARGED = node("LatentUpscaleBy", samples=["sample", 0], upscale_method="area", scale_by=2)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"sample": sampler(add_noise="disable")}, "add_noise of KSampler"),
        ({"sample": sampler(eta=0.5)}, "eta of KSampler"),
        ({"sample": sampler(denoise=0.5)}, "denoise"),
        ({"base": node("UNETLoader", unet_name="a", weight_dtype="fp8_e4m3fn")}, "weight_dtype"),
        ({"yes": node("ConditioningZeroOut", conditioning=["no", 0])}, "zeroing"),
        ({"yes": node("TextEncodeQwenImageEdit", prompt="a", image=["no", 0])}, "edits"),
        ({"yes": node("CLIPTextEncodeSDXL", text_g="a", width=4096, height=64)}, "settings width"),
        ({"base": node("CFGNorm", strength=0.5)}, "strength of CFGNorm"),
        ({"base": node("ModelSamplingDiscrete", sampling="lcm")}, "ModelSamplingDiscrete"),
        ({"base": node("LoraBlockWeight", lora_name="a", block_vector="1,0")}, "block_vector"),
        ({"up": ENLARGED, "b": sampler(latent_image=["up", 0], positive=["no", 0])}, "own prompt"),
        ({"up": ENLARGED, "b": sampler(latent_image=["up", 0], sampler_name="lms")}, "lms"),
        ({"tiles": node("VAEDecodeTiled", samples=["sample", 0], tile_size=512)}, "tile_size"),
    ],
)
def test_an_input_that_has_no_place_here_is_named(changes, named):
    (lost,) = comfyui.read(graph(**changes)).lost
    assert named in lost


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"base": node("ModelSamplingAuraFlow", shift=3.1)}, {"shift": 3.1}),
        (
            {"base": node("ModelSamplingFlux", max_shift=2, base_shift=0, width=256, height=256)},
            {"shift": 1},
        ),
        (
            {"blank": node("EmptyLatentImage", width=["size", 0], height=["size", 1])}
            | {"size": node("ResolutionSelector", aspect_ratio="16:9 (Wide)", megapixels=1)},
            {"size": (1368, 768)},
        ),
        (
            {"up": ENLARGED, "b": sampler(latent_image=["up", 0], steps=30, start_at_step=23)},
            {"hires_steps": 7, "hires_strength": 0.233333, "hires_filter": "area"},
        ),
    ],
)
def test_nodes_that_become_options(changes, expected):
    settings = comfyui.read(graph(**changes))
    assert settings.lost == ()
    assert rules.values_of(restore_settings(settings).request, expected) == expected


def test_a_tag_loads_its_lora_only_in_a_node_that_takes_tags(engine):
    text, base = "a <lora:neon:0.5>", node("CheckpointLoaderSimple", ckpt_name="calotype-demo")
    plain, taking = (
        restore_settings(comfyui.read(graph(base=base, yes=encoder))).request
        for encoder in (node("CLIPTextEncode", text=text), node("Power Prompt", prompt=text))
    )
    assert (plain.prompt, plain.loras, taking.prompt, len(taking.loras)) == (text, (), "a", 1)
    assert "Read as plain words: '<lora:neon:0.5>'." in engine.describe(plain).notices


@pytest.mark.parametrize(("made", "hires", "lost"), [(96, None, 0), (192, 2, 0), (500, 2, 1)])
def test_its_size_tells_which_of_two_saved_pictures_it_is(made, hires, lost):
    saves = {name * 2: node("SaveImage", images=[name, 0]) for name in ("sample", "b")}
    nodes = graph(up=ENLARGED, b=sampler(latent_image=["up", 0]), **saves)
    found = comfyui.read(nodes, lambda: (made, made * 2 // 3))
    assert (found.hires, len(found.lost)) == (hires, lost)


def test_the_scheduler_of_flux2_becomes_its_noise_levels():
    custom = node("SamplerCustom", model=["base", 0], latent_image=["blank", 0], sigmas=["s", 0])
    scheduler = node("Flux2Scheduler", steps=4, width=1024, height=1024)
    sigmas = comfyui.read(graph(sample=custom, s=scheduler)).options
    assert sigmas["sigmas"] == pytest.approx([1, 0.9674, 0.9081, 0.7672, 0], abs=1e-4)


def test_noise_that_depends_on_the_card_is_told():
    large = TEXT.replace("96x64", "1024x1024")
    assert "65,536 threads" in restore_text(large).notice
    for same in (TEXT, f"{large}, RNG: NV", f"{large}, RNG: CPU"):
        assert restore_text(same).notices == ()


@pytest.mark.parametrize(
    ("base", "patch", "told"),
    [
        (False, node("ModelSamplingAuraFlow", shift=3), ""),
        (True, node("ModelSamplingAuraFlow", shift=3), "1,000 noise levels"),
        (True, FLUX_SHIFT, ""),
        (False, FLUX_SHIFT, "10,000 noise levels"),
        (True, node("RescaleCFG", multiplier=0.7), "RescaleCFG"),
    ],
)
def test_a_node_that_acts_otherwise_on_this_flow_model_is_told(base, patch, told):
    settings = replace(comfyui.read(graph(base=patch)), size=(32, 32))
    restored = restore_settings(settings, Request(model=flow_models.model("flux1", base=base)))
    assert len(restored.notices) == bool(told) and told in restored.notice


def test_ddim_puts_the_next_seeds_noise_outside_a_mask_as_comfyui_does(engine, monkeypatch):
    noises, shown = [], Repainting.shown
    monkeypatch.setattr(Repainting, "shown", lambda r, *a: noises.append(r.noise) or shown(r, *a))
    start = {
        "image": Image.new("RGB", (32, 32)),
        "mask": Image.linear_gradient("L").resize((32, 32)),
    }
    request = Request(prompt="a", seed=5, steps=1, like="comfyui", device="cpu", **start)
    for name, seed in (("euler", 5), ("ddim", 6)):
        pixels(engine, replace(request, sampler=name))
        assert np.array_equal(noises[-1], GENERATORS["cpu"](seed, noises[-1].shape)())

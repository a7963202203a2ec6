"""LoRAs in whole jobs."""

from functools import cache

import numpy as np
import pytest

from calotype import Engine, Lora, NoticeEvent, Request
from calotype.adapters.lora import LoraStack, open_lora
from calotype.errors import InputError
from calotype.formats.quantise import recoded
from calotype.formats.writers import write_gguf
from calotype.models import open_model
from tests.lora import cases
from tests.support import flow_models, models
from tests.support.pictures import psnr

QKV = [f"double_blocks.{block}.img_attn.qkv" for block in (0, 1)]


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


@cache
def sd1_lora(seed=0):
    """On cross-attention, which is computed once per prompt, and on the text encoder."""
    tensors = {}
    for slot, prefix, word in (
        ("denoiser", "lora_unet_", "attn2"),
        ("text_encoder", "lora_te_", "fc2"),
    ):
        weights = models.networks("sd1")[slot].items()
        shapes = {
            name[:-7]: each.shape for name, each in weights if word in name and each.ndim == 2
        }
        tensors |= cases.kohya(cases.low_rank(shapes, seed=seed), prefix)
    return cases.write(tensors)


def sd1(engine, *loras, **settings):
    return cases.picture(engine, model=models.checkpoint("sd1"), loras=loras, **settings)


def test_strengths_change_in_place_and_removal_leaves_no_trace(engine, path_options):
    strengths = (None, 1, -0.5, 1, 0, None)
    loras = [[] if each is None else [Lora(sd1_lora(), each)] for each in strengths]
    before, first, negative, again, zero, after = (sd1(engine, *x, **path_options) for x in loras)
    assert np.array_equal(before, after) and np.array_equal(before, zero)
    assert np.array_equal(first, again) and psnr(first, before) < 30
    with Engine() as fresh:
        assert np.array_equal(negative, sd1(fresh, *loras[2], **path_options))


def test_strengths_add_up(engine):
    twice = sd1(engine, Lora(sd1_lora(), 1.5), Lora(sd1_lora(1), 0.5), Lora(sd1_lora(), -0.5))
    assert psnr(twice, sd1(engine, Lora(sd1_lora(1), 0.5), Lora(sd1_lora(), 1))) > 55
    assert psnr(twice, sd1(engine, Lora(sd1_lora(), 1))) < 35


def test_reweighting_keeps_the_graphs_and_waits_for_activation():
    base, stack = open_model(models.checkpoint("sd1")), LoraStack()
    running = stack.apply(base, [(open_lora(sd1_lora()), 1, None)])
    running.activate()
    waiting = stack.apply(base, [(open_lora(sd1_lora()), 0.5, 1)])
    assert waiting.model is running.model and waiting.text_key == running.text_key
    assert stack.apply(base, [(open_lora(sd1_lora()), 0.5, None)]).text_key != running.text_key

    def in_use():
        return sorted(each.row(8).attributes["array"][0] for each, _ in running.strengths)

    assert in_use() == [1, 1]
    waiting.activate()
    assert in_use() == [0.5, 1]
    assert stack.apply(base, []).model is base


@pytest.mark.parametrize("model", [flow_models.model, flow_models.folder])
def test_split_and_fused_in_kohya_and_peft_names_give_one_picture(engine, model):
    fused = cases.low_rank(dict.fromkeys(QKV, (192, 64)))
    split = {
        f"transformer_blocks.{block}.attn.to_{letter}": (rows, down)
        for block, (up, down) in enumerate(fused.values())
        for letter, rows in zip("qkv", np.split(up, 3), strict=True)
    }
    files = [cases.kohya(fused), cases.kohya(split, "lora_transformer_")]
    for prefix, factors in (("diffusion_model", fused), ("transformer", split)):
        sides = [(f"{prefix}.{name}", *pair) for name, pair in factors.items()]
        files.append({f"{name}.lora_B.weight": up for name, up, _ in sides})
        files[-1] |= {f"{name}.lora_A.weight": down for name, _, down in sides}
    plain, first, *others = (
        cases.picture(engine, model=model("flux1"), loras=loras)
        for loras in ([], *([Lora(cases.write(tensors), 3)] for tensors in files))
    )
    assert psnr(plain, first) < 35 and min(psnr(first, other) for other in others) > 55


@pytest.mark.parametrize("path_options", ["cpu", "matrix"], indirect=True)
def test_a_delta_below_one_q4_0_step_has_its_full_effect(engine, path_options, tmp_path):
    weights = flow_models.denoiser("flux1")
    stored = {
        name: recoded(each, "Q4_0")
        for name, each in weights.items()
        if "blocks" in name and each.ndim == 2
    }
    merged, factors = {}, cases.low_rank({name[:-7]: each.shape for name, each in stored.items()})
    for name, (up, down) in factors.items():
        base = stored[f"{name}.weight"].array()
        smallest_step = np.abs(base.reshape(-1, 32)).max(axis=1).min() / 8
        up, down = np.sign(up) * np.float32(0.99 * smallest_step / 4), np.sign(down)
        assert np.abs(up @ down).max() < smallest_step
        factors[name], merged[f"{name}.weight"] = (up, down), base + up @ down
    settings = {"parts": cases.model_and_parts("flux1")[1], **path_options}
    quantised = write_gguf(tmp_path / "q4_0.gguf", weights | stored)
    exact = cases.picture(
        engine, model=write_gguf(tmp_path / "f32.gguf", weights | merged), **settings
    )
    adapted = cases.picture(
        engine, model=quantised, loras=[cases.write(cases.kohya(factors))], **settings
    )
    assert (
        psnr(adapted, exact) > psnr(cases.picture(engine, model=quantised, **settings), exact) + 15
    )


@pytest.mark.parametrize("path_options", ["portable", "matrix"], indirect=True)
def test_resident_and_streamed_give_one_picture(engine, path_options, tmp_path):
    name = "flux1/lora/Q4_K"
    model, parts = cases.model_and_parts("flux1", quantised=True)
    settings = {"model": model, "parts": parts, "loras": [cases.write_adapter(name, tmp_path)]}
    settings |= {"size": (32, 32), "steps": 1, "prompt": cases.PROMPT, **path_options}

    def denoising(**cap):
        stages = engine.forecast(Request(**settings, **cap)).stages
        return next(stage for stage in stages if stage.name == "denoise")

    memory = denoising().working + denoising().weights * 3 // 4
    assert not denoising().streamed and denoising(memory=memory).streamed
    assert (
        psnr(cases.picture(engine, **settings), cases.picture(engine, **settings, memory=memory))
        > 55
    )


def test_a_partial_match_is_applied_and_shown(engine):
    fitting = cases.low_rank({QKV[0]: (192, 64)})
    beyond = cases.low_rank({"double_blocks.4.img_attn.qkv": (192, 64)})
    path, model = cases.write(cases.kohya(fitting | beyond)), flow_models.model("flux1")
    events = cases.events(engine, model=model, loras=[path])
    assert [
        event.text for event in events if isinstance(event, NoticeEvent) and "layers" in event.text
    ] == [
        "adapter: 1 of 2 layers match this model. Left out: "
        "'lora_unet_double_blocks_4_img_attn_qkv'."
    ]
    alone = cases.picture(engine, model=model, loras=[cases.write(cases.kohya(fitting))])
    assert np.array_equal(cases.picture(engine, model=model, loras=[path]), alone)


def test_a_lora_that_does_not_fit_stops_the_job(engine):
    with pytest.raises(InputError, match=r"adapter\.safetensors does not fit this FLUX\.1 model"):
        cases.picture(engine, model=flow_models.model("flux1"), loras=[sd1_lora()])

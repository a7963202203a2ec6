import hashlib
import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calotype import Engine, InputError, Lora, Request
from calotype.provenance import restore
from calotype.system.files import models_folder
from tests.jobs import cases, files
from tests.support import flow_models, models
from tests.support.pictures import images, save_as
from tests.test_request import FIELDS, JSON

BLACK = np.zeros((8, 8, 3), np.uint8)
PROMPTS = [
    "",
    "  three\nlines,\r\n(weighted:1.3) \n",
    "雪国の猫 🦊",
    'a\nNegative prompt: b\nSteps: 9, Sampler: Heun, Seed: 5, "quoted" \\ \0',
]


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Moves to another computer, whose library is the folder that comes back."""

    def move():
        monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "other-home"))
        return models_folder()

    return move


def remade(image, tmp_path):
    restored = restore(image.save(tmp_path))
    assert restored.notices == ()
    with Engine() as fresh:
        (again,) = images(fresh, replace(restored.request, device="cpu"))
    assert np.array_equal(again.pixels, image.pixels)
    return restored.request


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_png_makes_the_same_pixels_whatever_its_prompt(engine, job, tmp_path, prompt):
    (image,) = images(engine, job(prompt=prompt, negative=prompt[::-1], seed=None))
    assert remade(image, tmp_path) == replace(image.request, device="auto")


def test_a_png_brings_back_every_setting_and_names_no_folder(engine, job, tmp_path, saved):
    model = files.copy(models.checkpoint("sd1"), tmp_path / "private" / "mine.safetensors")
    files.write_lora(model.with_name("tagged.safetensors"))
    request = job(
        model=model,
        prompt="a cat <lora:tagged:0.3>",
        parts=[models.vae(), models.tiny_vae()],
        loras=[(files.write_lora(tmp_path / "in,k: 1.safetensors"), 1 / 3)],
        image=saved(cases.START, "start.png"),
        mask=saved(cases.MASK, "mask.png"),
        cfg=10 / 3,
        rng="cuda",
        seed=2**64 - 1,
        sampler="dpmpp-sde",
        schedule="ays",
        clip_skip=2,
        prediction="v",
        fast_decode=True,
    )
    (image,) = images(engine, request)
    assert remade(image, tmp_path) == replace(image.request, device="auto")
    assert "private" not in str(image.metadata)
    assert tmp_path.name not in str(image.metadata)


def test_a_png_of_an_edit_with_a_second_pass(engine, job, tmp_path, saved):
    references = [saved(cases.START, "first.png"), saved(cases.REFERENCE, "second.png")]
    request = job(model=flow_models.model("flux2-klein"), references=references, hires=1.5)
    remade(images(engine, request)[0], tmp_path)


def test_a_png_of_a_diffusers_folder(engine, job, tmp_path):
    remade(images(engine, job(model=models.folder("sdxl")))[0], tmp_path)


def test_other_tools_read_the_settings_and_hashes(engine, job, tmp_path):
    lora = files.write_lora(tmp_path / "ink.safetensors")
    (image,) = images(engine, job(negative="a dog", loras=[(lora, 0.5)], parts=[models.vae()]))
    data = lora.read_bytes()
    model, vae, ink = (
        hashlib.sha256(content).hexdigest()
        for content in (
            models.checkpoint("sd1").read_bytes(),
            models.vae().read_bytes(),
            data[8 + int.from_bytes(data[:8], "little") :],
        )
    )
    assert image.metadata["parameters"].startswith(
        "a cat <lora:ink:0.5>\nNegative prompt: a dog\nSteps: 2, Sampler: DPM++ 2M, "
        f"Schedule type: Karras, CFG scale: 7, Seed: 1, Size: 32x32, Model hash: {model[:10]}, "
        f"Model: tiny-sd1, VAE hash: {vae[:10]}, VAE: tiny-sd1-vae, RNG: CPU, "
        f'Lora hashes: "ink: {ink[:12]}"'
    )


def test_automatic_names_never_overwrite(engine, job, tmp_path):
    (image,) = images(engine, job(prompt="../a cat"))
    names = [image.save(tmp_path).relative_to(tmp_path).as_posix() for _ in range(2)]
    assert names == ["00001-1-a-cat.png", "00002-1-a-cat.png"]


def test_on_another_computer_files_are_found_in_the_library(engine, job, tmp_path, library, saved):
    lora = files.write_lora(tmp_path / "ink.safetensors")
    request = job(loras=[(lora, 0.5)], image=saved(cases.START // 2, "start.png"), strength=0.4)
    path = images(engine, request)[0].save(tmp_path)
    (tmp_path / "start.png").unlink()
    model = files.copy(models.checkpoint("sd1"), library() / "checkpoints/tiny-sd1.safetensors")
    restored = restore(path)
    assert (restored.request.model, restored.request.loras) == (str(model), ())
    assert (restored.request.image, restored.request.strength) == (None, None)
    assert "ink.safetensors" in restored.notices[0]
    assert restored.missing == {"image": ("The start picture was not found, or has changed.",)}


def test_a_changed_start_picture_is_not_passed_off_as_the_same(engine, job, tmp_path, saved):
    start = saved(cases.START // 3, "start.png")  # of which there is no copy to find
    path = images(engine, job(image=start))[0].save(tmp_path)
    os.utime(saved(cases.REFERENCE, "start.png"), (0, 0))
    assert "has changed" in restore(path).notices[0]


def test_settings_from_a1111(tmp_path, library):
    model = files.copy(models.checkpoint("sdxl"), library() / "Stable-diffusion/xl.safetensors")
    lora = files.write_lora(library() / "Lora/ink.safetensors")
    text = (
        "a cat <lora:ink:0.5>\nNegative prompt: a dog\nSteps: 25, Sampler: DPM++ 2M SDE Karras, "
        "CFG scale: 5.5, Seed: 99, Size: 832x1216, Model hash: 0123456789, Model: xl, "
        "Denoising strength: 0.4, Clip skip: 1, Hires upscale: 1.5, Hires steps: 10"
    )
    request = restore(save_as(BLACK, tmp_path / "a.png", {"parameters": text})).request
    sampling = {"steps": 25, "sampler": "dpmpp-2m-sde", "schedule": "karras", "cfg": 5.5}
    hires = {"hires": 1.5, "hires_strength": 0.4, "hires_steps": 10}
    texts = {"prompt": "a cat", "negative": "a dog", "loras": [(lora, 0.5)]}
    noise = {"seed": 99, "like": "a1111", "size": (832, 1216)}
    assert request == Request(model=model, **texts, **sampling, **noise, **hires)
    assert request.clip_skip is None  # so SDXL keeps its next-to-last layer


def test_settings_from_comfyui(tmp_path, library):
    lora = files.write_lora(library() / "loras" / "styles" / "ink.safetensors")
    sampling = {"seed": 3, "steps": 8, "cfg": 2, "denoise": 1, "scheduler": "ddim_uniform"}
    links = {"model": ["2", 0], "positive": ["3", 0], "latent_image": ["4", 0]}
    inputs = {
        "CheckpointLoaderSimple": {"ckpt_name": "../../elsewhere.safetensors"},
        "LoraLoader": {"model": ["1", 0], "lora_name": r"styles\ink.safetensors"}
        | {"strength_model": 0.7},
        "CLIPTextEncode": {"text": "a cat"},
        "EmptyLatentImage": {"width": 64, "height": 96},
        "KSampler": {"sampler_name": "dpmpp_2m_sde_gpu", **sampling, **links},
    }
    graph = {n: {"class_type": k, "inputs": v} for n, (k, v) in enumerate(inputs.items(), 1)}
    restored = restore(save_as(BLACK, tmp_path / "c.png", {"prompt": json.dumps(graph)}))
    same = {"prompt": "a cat", "seed": 3, "steps": 8, "cfg": 2, "size": (64, 96)}
    same |= {"like": "comfyui", "step_rng": "cuda", "sampler": "dpmpp-2m-sde"}
    assert restored.request == Request(**same, loras=[Lora(lora, 0.7, text_strength=0)])
    assert "ddim_uniform" in restored.notices[0]
    assert "elsewhere" in restored.notices[1]


def test_one_impossible_value_costs_only_itself(tmp_path):
    text = "a cat\nSteps: 5000, Sampler: Euler, CFG scale: 4, Seed: -1, Size: 512x512"
    restored = restore(save_as(BLACK, tmp_path / "a.png", {"parameters": text}))
    assert (restored.request.steps, restored.request.seed, restored.request.cfg) == (None, None, 4)
    assert restored.request.schedule == "normal"
    assert len(restored.notices) == 1


def test_a_picture_without_settings_says_so(saved):
    with pytest.raises(InputError, match="no generation settings"):
        restore(saved(BLACK, "photo.png"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(record=st.dictionaries(st.sampled_from([*FIELDS, "files", "lora_strengths"]), JSON))
def test_no_record_names_a_file_or_breaks_the_reader(tmp_path, record):
    model = str(models.checkpoint("sd1"))
    entries = [{"name": model, "key": model}, *record.values()]
    record = {"version": 1, "files": {"model": entries, "image": entries}, **record, "mask": model}
    fields = {"calotype": json.dumps({"version": 1, "request": record})}
    request = restore(save_as(BLACK, tmp_path / "forged.png", fields)).request
    assert (request.model, request.image, request.mask, request.parts) == (None, None, None, ())

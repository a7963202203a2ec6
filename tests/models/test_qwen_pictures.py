"""Whole jobs on Qwen-Image and Qwen-Image 2.1, against diffusers and in every file layout."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Lora, Request
from calotype.cli import main
from calotype.errors import InputError
from calotype.events import PreviewEvent
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.jobs.inputs import open_source
from calotype.jobs.text import Reference
from calotype.models import identify, open_model
from calotype.models.families import qwen_image, qwen_image21, qwen_model
from calotype.models.text.flow_text import text_key
from calotype.models.text.qwen_tokenizer import PICTURE
from tests.models.comparisons import comparisons
from tests.support import models, pictures, qwen_models
from tests.support.flow_cases import CAN_FAIL, PASS_MARK, picture
from tests.support.pictures import psnr
from tests.support.qwen_models import CASES, NEW, OLD, expected, fields, generate, model_of

# These differ from other cases only in what the host feeds the same networks.
HOST_ONLY = ("2.1-turbo", "2509")
editors = pytest.mark.parametrize("name", ["2.1-edit", "2511"])


@pytest.fixture(autouse=True)
def small_references(monkeypatch):
    monkeypatch.setattr(qwen_model, "REFERENCE_SIDE", qwen_models.REFERENCE_SIDE)
    monkeypatch.setattr(qwen_image, "SEEN_SIDE", qwen_models.SEEN_SIDE)


test_matches_diffusers, test_the_comparison_notices_a_wrong_input = comparisons(
    CASES, generate, expected, host_only=HOST_ONLY, cpu_mark=60
)


def reading_of(case):
    if case.family == NEW:
        return qwen_image21.TEXT_CONFIG
    return qwen_image.EDIT_TEXT_CONFIG if case.references else qwen_image.TEXT_CONFIG


@pytest.mark.parametrize("name", CASES)
def test_templates_give_the_references_tokens(name):
    case, ids = CASES[name], expected()[f"{name}/ids"]
    runs = np.split(ids, np.flatnonzero(np.diff(ids == PICTURE)) + 1)[::2]
    assert reading_of(case).runs(case.prompt, len(case.references)) == tuple(map(tuple, runs))


@editors
def test_the_text_encoder_sees_as_transformers_does(name, runtime, record_property):
    """The pictures depend too little on the tower to show every fault in it."""
    case, reading = CASES[name], reading_of(CASES[name])
    kept = reading.keeps_pictures | (expected()[f"{name}/ids"] != PICTURE)
    wanted = expected()[f"{name}/states"][kept][reading.dropped :]
    model = open_model(model_of(case))

    def score(case):
        shown = [Reference(open_source(file), model) for file in fields(case)["references"]]
        (states,) = model.text_with((case.prompt,), shown).encode(runtime.run)[text_key(0)]
        return float(psnr(states * 255 / np.ptp(wanted), wanted * 255 / np.ptp(wanted)))

    record_property("psnr", (scores := (score(case), score(replace(case, other_references=True)))))
    assert scores[0] >= 60 and scores[1] <= CAN_FAIL


def test_a_changed_reference_is_looked_at_again():
    case = CASES["2511"]
    job = fields(case) | {"device": "cpu"}
    with Engine() as engine:
        pictures.picture(engine, **fields(replace(case, other_references=True)), device="cpu")
        assert psnr(pictures.picture(engine, **job), expected()["2511"]) > 60


@pytest.mark.parametrize("name", ["2.1-edit", "2512", "2511"])
def test_a_diffusers_folder_gives_the_same_picture(name):
    assert psnr(generate(replace(CASES[name], from_folder=True)), expected()[name]) > 60


@editors
def test_converted_files_edit_once_an_mmproj_lies_beside_them(name, tmp_path):
    case = CASES[name]
    denoiser, encoder, vae = qwen_models.files(case.family, **case.options).values()
    for number, file in enumerate((denoiser, encoder)):
        target = tmp_path / f"{number}.gguf"
        assert main(["convert", str(file), "--type", "F16", "-o", str(target)]) == 0
    model = tmp_path / "0.gguf"
    assert identify(model).variant == identify(denoiser).variant
    with pytest.raises(InputError, match=r"1\.gguf also needs .* vision tower \(mmproj\)"):
        generate(case, model, parts=(vae,))
    tower = qwen_models.as_mmproj(case.family, qwen_models.encoder(case.family))
    write_gguf(tmp_path / "mmproj-F16.gguf", tower, {"general.architecture": "clip"})
    assert psnr(generate(case, model, parts=(vae,)), expected()[name]) > 60


def test_cfg_norm_is_the_default_of_qwen_image_alone():
    case = CASES["2512"]
    assert psnr(generate(case, cfg_norm=False), expected()["2512"]) < PASS_MARK
    with Engine() as engine:
        for name, wanted in (("2512", True), ("2.1", None)):
            (image,) = pictures.images(engine, Request(**fields(CASES[name]), device="cpu"))
            assert image.request.cfg_norm is wanted


def test_transparency_reaches_the_png(tmp_path):
    case, file = CASES["2.1"], tmp_path / "picture.png"
    flags = ["--size", "96x64", "--steps", "3", "--seed", "7", "--device", "cpu", "-o", str(file)]
    assert main(["generate", case.prompt, "--model", str(model_of(case)), *flags]) == 0
    with Image.open(file) as image:
        assert image.mode == "RGBA" and psnr(np.asarray(image), expected()["2.1"]) > 60


def test_a_nearly_opaque_picture_has_no_alpha(tmp_path):
    tensors = {name: values.copy() for name, values in qwen_models.vae(NEW).items()}
    tensors["decoder.head.2.weight"][3] /= 100
    tensors["decoder.head.2.bias"][3] = 0.97
    pixels = generate(CASES["2.1"], parts=(write_safetensors(tmp_path / "vae.sft", tensors),))
    assert psnr(pixels, expected()["2.1"][..., :3]) > 60


def test_a_start_picture_keeps_its_alpha_for_the_encoder(tmp_path):
    clear, results = qwen_models.references(CASES["2.1-edit"])[0].resize((96, 64)), []
    white = Image.alpha_composite(Image.new("RGBA", clear.size, "white"), clear)
    for number, image in enumerate((clear, white)):
        image.save(file := tmp_path / f"{number}.png")
        results.append(generate(CASES["2.1"], image=file, strength=0.0))
    assert psnr(*results) < CAN_FAIL


@pytest.mark.parametrize("name", ["2.1", "2512"])
def test_a_start_image_a_mask_and_previews(name, tmp_path):
    start, mask = picture(96, 64), np.zeros((64, 96), np.uint8)
    mask[:, 48:] = 255
    files = {"image": tmp_path / "start.png", "mask": tmp_path / "mask.png"}
    for file, pixels in zip(files.values(), (start, mask), strict=True):
        Image.fromarray(pixels).save(file)
    request = Request(**fields(CASES[name]), device="cpu", previews=True, **files)
    with Engine() as engine:
        *events, image = (e for e in engine.generate(request) if hasattr(e, "pixels"))
    assert any(event.pixels.std() > 5 for event in events if isinstance(event, PreviewEvent))
    assert np.array_equal(image.pixels[:, :32], start[:, :32])
    assert psnr(image.pixels[:, 56:], start[:, 56:]) < 20


@pytest.mark.parametrize(
    ("name", "layer", "called"),
    [
        ("2.1-edit", "img_mlp.gate_up", ("img_mlp.gate_up",)),
        ("2.1", "img_mlp.gate_up", ("img_mlp.gate_layer", "img_mlp.proj")),
        ("2511", "img_mod.1", ("img_mod.1",)),
        ("2512", "img_mlp.net.2", ("img_mlp.net.2",)),
    ],
)
def test_a_lora_in_each_dialect_equals_the_merged_model(name, layer, called, tmp_path):
    case = replace(CASES[name], steps=1, cfg=1.0, references=CASES[name].references[:1])
    tensors, key = qwen_models.denoiser(case.family), f"transformer_blocks.0.{layer}.weight"
    rows, columns = tensors[key].shape
    up, down = models.seeded({"up": (rows, 4), "down": (4, columns)}).values()
    plain, *parts = qwen_models.files(case.family, **case.options).values()
    merged = tensors | {key: tensors[key] + 3 * up @ down}
    wanted = generate(case, write_safetensors(tmp_path / plain.name, merged), parts=tuple(parts))
    assert psnr(generate(case), wanted) < PASS_MARK
    for prefix in ("diffusion_model.", "transformer.", "", "lora_unet_"):
        lora = {}
        for each, share in zip(called, np.split(3 * up, len(called)), strict=True):
            each = f"{prefix}transformer_blocks.0.{each}"
            each = each.replace(".", "_") if prefix == "lora_unet_" else each
            lora |= {f"{each}.lora_A.weight": down, f"{each}.lora_B.weight": share}
        path = write_safetensors(tmp_path / f"lora-{prefix}sft.safetensors", lora)
        assert psnr(generate(case, loras=(Lora(path),)), wanted) > 55, prefix


def test_a_model_that_does_not_edit_takes_no_references():
    with pytest.raises(InputError, match="cannot edit"):
        generate(CASES["2511"], qwen_models.files(OLD)["denoiser"])

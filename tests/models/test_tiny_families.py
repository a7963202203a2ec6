"""Whole jobs on Krea 2, Anima and FLUX.3 klein, against diffusers and in every file layout."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Lora, Request
from calotype.benchmark.shapes import prefixed
from calotype.benchmark.subjects import SUBJECTS
from calotype.cli import main
from calotype.events import ImageEvent, MemoryEvent, PreviewEvent
from calotype.formats.writers import write_safetensors
from calotype.models import identify, open_model
from calotype.models.autoencoders import WAN_LATENTS, Autoencoder
from calotype.models.base import ExtraConditioning
from calotype.models.families import anima, flux3_klein, krea2
from calotype.models.text.qwen_tokenizer import tokenize
from calotype.runtime import Runtime, Stage
from tests.conftest import only_matrix
from tests.models.comparisons import comparisons
from tests.support import models, pictures, sd_cases, tiny_families
from tests.support.flow_cases import CAN_FAIL, PASS_MARK, PROMPT, SEED, generate, picture
from tests.support.pictures import psnr
from tests.support.tiny_families import CASES, expected

# These differ from other cases only in what the host feeds the same networks.
HOST_ONLY = ("krea2-raw", "anima-base")
every_family = pytest.mark.parametrize("family", tiny_families.FAMILIES)


def picture_of(case, **options):
    layout = tiny_families.folder if case.from_folder else tiny_families.model
    return generate(case, layout(case.family, **case.options), **options)


test_matches_diffusers, test_the_comparison_notices_a_wrong_input = comparisons(
    CASES, picture_of, expected, host_only=HOST_ONLY, cpu_mark=60
)


@pytest.mark.parametrize("name", CASES)
def test_templates_give_the_references_tokens(name):
    case = CASES[name]
    templates = {
        "krea2": krea2.TEXT_CONFIG.template,
        "flux3-klein": flux3_klein.TEXT_CONFIG.template,
    }
    ids = templates.get(case.family, tokenize)(case.prompt)
    assert list(ids) == expected()[f"{name}/ids"].tolist()


def test_krea_drops_exactly_its_template():
    assert list(krea2.TEXT_CONFIG.template("a cat")[krea2.TEXT_CONFIG.dropped : -5]) == tokenize(
        "a cat"
    )


@pytest.mark.parametrize("name", ["wan", "wan-loud"])
def test_the_wan_vae(name, runtime, record_property):
    file = sd_cases.write_vae(tiny_families.wan_vae(loud="loud" in name))
    autoencoder = Autoencoder(identify(file).parts, WAN_LATENTS)
    latent, pixels = (expected()[f"{name}/{half}"] for half in ("latent", "pixels"))
    encoder, decoder = autoencoder.encoder(48, 32), autoencoder.decoder(latent.shape)

    def scores(sign):
        encoded = encoder.apply(runtime.run, sd_cases.picture()[::sign])
        decoded = decoder.apply(runtime.run, sign * sd_cases.latent(latent.shape))
        scale = 255 / np.ptp(latent)
        return psnr(encoded * scale, latent * scale), psnr(decoded * 255, pixels)

    record_property("psnr", worst := float(min(scores(1))))
    assert worst >= PASS_MARK and max(scores(-1)) <= CAN_FAIL


@only_matrix
@every_family
def test_streamed_weights_give_the_picture_in_the_memory_that_was_forecast(family, path_options):
    fields = {name: getattr(CASES[family], name) for name in ("prompt", "size", "steps")}
    model = tiny_families.model(family)
    request = Request(model=model, seed=SEED, previews=False, **fields, **path_options)
    with Engine() as engine:
        *_, denoiser, _ = engine.forecast(request).stages
        budget = denoiser.working + denoiser.weights * 3 // 4
        events = list(engine.generate(replace(request, memory=budget)))
    *_, memory = (event for event in events if isinstance(event, MemoryEvent))
    assert memory.peak_bytes == memory.forecast.peak_bytes <= budget
    assert memory.forecast.stages[-2].streamed
    (image,) = (event for event in events if isinstance(event, ImageEvent))
    assert psnr(image.pixels, expected()[family]) >= PASS_MARK


@only_matrix
@pytest.mark.parametrize(("family", "references"), [("krea2", 0), ("anima", 0), ("flux3-klein", 1)])
def test_full_size_models_are_planned_within_6_gib(family, references, path_options):
    model = SUBJECTS[family].model("BF16")
    text, latent = model.text(("a cat",)), model.latent_shape(1024, 1024)
    stages = [
        Stage("text", text.graphs),
        Stage("denoise", model.denoiser(text, latent, (latent,) * references).graphs),
        Stage("decode", [model.decoder(latent).graph]),
    ]
    with closing(Runtime("gpu", "matrix", 6 << 30)) as runtime:
        assert runtime.plan(stages).forecast.peak_bytes <= 6 << 30


@every_family
def test_a_checkpoint_with_every_part(family, tmp_path):
    tensors, text, vae = tiny_families.networks(family).values()
    tensors = {name.removeprefix("net."): values for name, values in tensors.items()}
    encoder = "qwen3_06b" if family == "anima" else "qwen3vl_4b"
    tensors = prefixed("model.diffusion_model.", tensors) | prefixed("vae.", vae)
    tensors |= prefixed(f"text_encoders.{encoder}.transformer.", text)
    header = models.metadata({"vae": {"norm_num_groups": models.GROUPS}})
    path = write_safetensors(tmp_path / f"{tiny_families.name(family)}.sft", tensors, header)
    assert open_model(path).notices == ()
    assert psnr(generate(CASES[family], path), expected()[family]) > 60


@every_family
def test_converted_files_keep_their_variant_and_their_picture(family, tmp_path):
    converted = []
    for number, (role, file) in enumerate(tiny_families.files(family).items()):
        converted.append(file if role == "vae" else tmp_path / f"{number}.gguf")
        if role != "vae":
            assert main(["convert", str(file), "--type", "Q8_0", "-o", str(converted[-1])]) == 0
    model, *parts = converted
    assert open_model(model, parts).defaults == open_model(tiny_families.model(family)).defaults
    assert psnr(generate(CASES[family], model, parts=tuple(parts)), expected()[family]) > 35


@every_family
def test_a_start_image_a_mask_and_previews(family, tmp_path):
    start, mask = picture(64, 64), np.zeros((64, 64), np.uint8)
    mask[:, 32:] = 255
    for name, pixels in (("start", start), ("mask", mask)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    files = {"image": tmp_path / "start.png", "mask": tmp_path / "mask.png"}
    model = tiny_families.model(family)
    request = Request(
        prompt="a cat", model=model, steps=2, seed=1, device="cpu", previews=True, **files
    )
    with Engine() as engine:
        events = list(engine.generate(request))
        (image,) = pictures.images(engine, request)
    assert any(event.pixels.std() > 5 for event in events if isinstance(event, PreviewEvent))
    assert np.array_equal(image.pixels[:, :16], start[:, :16])
    assert psnr(image.pixels[:, 40:], start[:, 40:]) < 20


@pytest.mark.parametrize(
    ("family", "layer", "names"),
    [
        (
            "krea2",
            "blocks.1.attn.wk",
            "diffusion_model.{} base_model.model.{} lora_unet_{} "
            "transformer.transformer_blocks.1.attn.to_k",
        ),
        ("krea2", "txtfusion.projector", "diffusion_model.{} transformer.text_fusion.projector"),
        (
            "anima",
            "blocks.1.cross_attn.v_proj",
            "diffusion_model.{} lora_unet_{} transformer.transformer_blocks.1.attn2.to_v",
        ),
        ("anima", "llm_adapter.blocks.0.mlp.2", "lora_unet_{} text_conditioner.blocks.0.mlp.2"),
        (
            "flux3-klein",
            "content_mode_blocks.image.0.v_proj",
            "diffusion_model.{} transformer.mode_blocks.image.0.attn.to_v",
        ),
    ],
)
def test_a_lora_in_each_dialect_equals_the_merged_model(family, layer, names, tmp_path):
    tensors, case = tiny_families.denoiser(family), replace(CASES[family], steps=1)
    key = next(name for name in tensors if name.endswith(f"{layer}.weight"))
    rows, columns = tensors[key].shape
    up, down = models.seeded({"up": (rows, 4), "down": (4, columns)}).values()
    up = up * np.float32(3 * tensors[key].std() * columns**0.5)
    plain = tiny_families.model(family)
    merged = write_safetensors(tmp_path / plain.name, tensors | {key: tensors[key] + up @ down})
    wanted = generate(case, merged, parts=tiny_families.parts_of(family))
    assert psnr(generate(case, plain), wanted) < 40
    loras = [{f"diffusion_model.{layer}.diff": up @ down}]
    for name in names.split():
        name = name.format(layer.replace(".", "_") if "lora_unet" in name else layer)
        loras.append({f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up})
        if ".attn" in name and name.startswith("transformer."):  # only sizes tell such a one
            loras[-1] |= _telling_layer(family)
    for number, lora in enumerate(loras):
        path = write_safetensors(tmp_path / f"lora-{number}.safetensors", lora)
        assert psnr(generate(case, plain, loras=(Lora(path),)), wanted) > 55, list(lora)


def _telling_layer(family):
    """One that changes nothing, and that no other family has."""
    name, rows, columns = {
        "krea2": ("transformer_blocks.0.attn.to_gate", 128, 128),
        "anima": ("transformer_blocks.0.norm1.linear_1", 16, 64),
        "flux3-klein": ("txt_mode_blocks.0.attn.to_q", 64, 64),
    }[family]
    return {f"transformer.{name}.diff": np.zeros((rows, columns), np.float32)}


def anima_guess(prompt):
    model, run, shape = open_model(tiny_families.model("anima")), Runtime("cpu").run, (16, 4, 6)
    text = model.text((prompt,))
    denoise = model.denoiser(text, shape).bind(run, text.encode(run), ExtraConditioning())
    return denoise(sd_cases.latent(shape), 0.5)[0]


def test_anima_reads_a_prompt_past_512_tokens_whole():
    np.testing.assert_allclose(anima_guess(PROMPT * 45), expected()["anima/long"], atol=2e-3)


def test_anima_weights_the_tokens_in_brackets():
    text, ids, weights = anima.weighted_tokens(r"a (red fox:1.5), \(art\)")
    assert (text, ids) == anima.weighted_tokens(r"a red fox, \(art\)")[:2]
    assert text == "a red fox, (art)"
    heavy = [token for token, weight in zip(ids, weights, strict=True) if weight == 1.5]
    assert heavy == list(anima.weighted_tokens("red fox")[1][:-1])
    assert np.abs(anima_guess("a (cat:2)") - anima_guess("a cat")).max() > 0.05

"""Files that look alike, names that mislead, and what a model says about either."""

import json
import shutil

import numpy as np
import pytest

from calotype.adapters.lora import LoraStack, open_embedding, open_lora
from calotype.benchmark.flow_shapes import anima_shapes, z_image_shapes
from calotype.benchmark.part_shapes import qwen3_shapes
from calotype.errors import InputError
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.library.conversion import plan_conversion
from calotype.models import MissingPart, identify, names, open_model
from calotype.models.presets import preset_for
from calotype.models.text import clip_tokenizer, qwen3_parts
from calotype.runtime import Runtime
from tests.models.test_flow_files import header
from tests.models.test_loading import closeness, edited_folder, place
from tests.support import flow_models, models, tiny_families, torch_files
from tests.support.flow_cases import PASS_MARK, expected
from tests.support.pictures import psnr


def z_image_beside(tmp_path, *encoders, name="z_image_turbo"):
    files = flow_models.files("z-image")
    for encoder in encoders:
        place(files["qwen3"], tmp_path / f"{encoder}.safetensors")
    return place(files["denoiser"], tmp_path / f"{name}.safetensors"), [files["vae"]]


@pytest.mark.parametrize(
    ("name", "release", "rope_base"),
    [("a-Qwen3-4B-Instruct-2507", "2507", 5e6), ("a-qwen3-abliterated", "abliterated", 1e6)],
)
def test_another_qwen3_only_stands_in_and_is_named(name, release, rope_base, tmp_path):
    model = open_model(*z_image_beside(tmp_path, name))
    (notice,) = model.patched({}).notices
    assert f"{name}.safetensors seems to be Qwen3 {release}, and stands in" in notice
    assert model.parts["qwen3"].config.rope_base == rope_base

    model = open_model(*z_image_beside(tmp_path, "qwen_3_4b"))
    assert (model.parts["qwen3"].path.stem, model.notices) == ("qwen_3_4b", ())


def test_a_later_qwen3_shows_by_its_rotary_base():
    file = header(qwen3_shapes(), "renamed.gguf", {"qwen3.rope.freq_base": 5e6})
    assert identify(file).variant == "Qwen3-4B 2507"


def test_plain_qwen3_and_qwen3_vl_never_stand_in_for_each_other(tmp_path):
    vl = place(tiny_families.files("krea2")["qwen3_vl"], tmp_path / "qwen3vl_4b.safetensors")
    with pytest.raises(MissingPart, match=rf"{vl.name} does not fit: .*Qwen3-VL text encoder"):
        open_model(*z_image_beside(tmp_path))
    with pytest.raises(InputError, match="Qwen3 text encoder, which Krea 2 models do not use"):
        open_model(tiny_families.model("krea2"), [flow_models.files("z-image")["qwen3"]])


def test_a_vae_of_the_same_width_and_another_kind_is_refused():
    with pytest.raises(InputError, match=r"another kind of network \(VAE, Qwen-Image\)"):
        open_model(flow_models.model("z-image"), [tiny_families.files("krea2")["vae"]])


def test_an_unusable_encoder_beside_the_model_is_named_with_its_fault(tmp_path):
    model, parts = z_image_beside(tmp_path, "qwen_3_4b")
    with (tmp_path / "qwen_3_4b.safetensors").open("r+b") as file:
        file.truncate(100_000)
    with pytest.raises(MissingPart, match=r"qwen_3_4b\.safetensors is (incomplete|cut)"):
        open_model(model, parts)


@pytest.mark.parametrize(("layers", "misfit"), [(27, "only 27 layers"), (35, None), (36, None)])
def test_z_image_reads_layer_35_or_refuses(layers, misfit):
    part = identify(header(qwen3_shapes(layers=layers), "qwen3.safetensors")).parts["qwen3"]
    need, *_ = identify(header(z_image_shapes())).needs()
    assert misfit in need.misfit(part) if misfit else need.accepts(part)
    assert misfit or qwen3_parts.depths_in(part, (35,)) == (35,)


def test_a_guessed_variant_is_mentioned(tmp_path):
    (notice,) = open_model(*z_image_beside(tmp_path, "qwen3", name="my-mix")).notices
    assert "my-mix.safetensors does not say whether it is Turbo or base" in notice


@pytest.mark.parametrize("name", ["anima-base-v1.0", "anima-turbo-v1.1", "Anima-2.9B", "my-mix"])
def test_a_guessed_anima_is_mentioned(name):
    part = identify(header(anima_shapes(), f"{name}.safetensors")).parts["denoiser"]
    assert bool(part.notices) == (name == "my-mix")


def test_the_plain_klein_would_edit_otherwise_than_the_kv_one():
    assert psnr(expected()["klein-kv"], expected()["klein-edit"]) < PASS_MARK


def test_the_kv_klein_stays_one_when_converted_under_another_name(tmp_path):
    source = flow_models.model("flux2-klein", keen=True, suffix="-9b-kv")
    plan_conversion(source, "Q8_0").write(converted := tmp_path / "smaller.gguf")
    assert identify(converted).variant == identify(source).variant == "KV"


@pytest.mark.parametrize("damage", ["cut short", "a layer lost"])
def test_a_broken_tiny_autoencoder_is_only_a_notice(damage, tmp_path):
    tensors = models.tiny_vae_tensors()
    del tensors["decoder.layers.3.conv.2.weight"]
    file = write_safetensors(tmp_path / "taesd.safetensors", tensors)
    if damage == "cut short":
        file.write_bytes(file.read_bytes()[:-1000])
    model = open_model(place(models.checkpoint("sd1"), tmp_path / "model.safetensors"))
    assert "tiny_vae" not in model.parts
    assert model.notices[0].startswith(f"TAESD is left out. {file} is")


@pytest.mark.parametrize("shift", ["three", 0, 1e9, [3]])
def test_a_bad_scheduler_value_is_blamed_on_its_file(shift, tmp_path):
    folder = shutil.copytree(flow_models.folder("z-image"), tmp_path / "model")
    models.write_json(file := folder / "scheduler" / "scheduler_config.json", {"shift": shift})
    with pytest.raises(InputError, match=r"scheduler_config\.json gives shift as") as caught:
        open_model(folder)
    assert caught.value.message.file == file


@pytest.mark.parametrize(("version", "size"), [("0.2.2", 512), ("0.21.0", 256)])
def test_early_folders_understate_their_size(version, size, tmp_path):
    changes = {"sample_size": 32, "_diffusers_version": version}
    assert open_model(edited_folder(tmp_path, "unet/config.json", **changes)).defaults.size == size


def test_every_file_that_was_read_is_listed(tmp_path):
    folder = shutil.copytree(tiny_families.folder("anima"), tmp_path / "anima")
    whole = folder / "text_encoder" / "model.safetensors"
    shards = [whole.with_name(f"model-0000{n}-of-00002.safetensors") for n in (1, 2)]
    whole.rename(shards[0])
    write_safetensors(shards[1], {"lm_head.weight": np.ones((2, 2), np.float32)})
    index = {"weight_map": {str(number): shard.name for number, shard in enumerate(shards)}}
    whole.with_suffix(".safetensors.index.json").write_text(json.dumps(index))
    assert set(folder.rglob("*.*")) <= set(open_model(folder).files)
    checkpoint = models.checkpoint("sd1")
    assert checkpoint.with_suffix(".yaml") in open_model(checkpoint).files


def test_sdxl_in_stable_diffusion_cpps_own_names(tmp_path):
    tensors = {}
    for name, values in models.checkpoint_tensors("sdxl").items():
        if inner := name.partition("conditioner.embedders.1.model.")[2]:
            inner = names.clip_from_open_clip(inner).replace("in_proj_", "in_proj.")
            inner = inner.replace("text_projection", "text_model.text_projection")
            name = f"cond_stage_model.1.transformer.{inner}"
        tensors[name.replace("conditioner.embedders.0", "cond_stage_model")] = values
    path = write_gguf(tmp_path / "all.gguf", tensors, models.metadata(models.configs("sdxl")))
    assert closeness(open_model(path), "sdxl") > 100


def test_clip_reads_cleaned_text():
    fancy, plain = "“it’s” a cat，black &amp; white", '"it\'s" a cat,black & white'  # noqa: RUF001
    assert clip_tokenizer.built_in()(fancy) == clip_tokenizer.built_in()(plain)


def test_the_shorter_prompt_is_repeated_unless_breaks_pad_it():
    model, run, prompts = open_model(models.checkpoint("sd1")), Runtime("cpu").run, ("a " * 80, "b")
    alone, empty = (model.text((prompt,)).encode(run)["context"][0] for prompt in ("b", ""))
    for padding, second_chunk in (("", alone), (" BREAK BREAK", empty)):
        negative = model.text((prompts[0], "b" + padding)).encode(run)["context"][1]
        np.testing.assert_array_equal(negative, np.concatenate([alone, second_chunk]))


@pytest.mark.parametrize(
    ("name", "title", "steps", "cfg"),
    [
        ("sdxl_lightning_8step_lora", "Lightning", 8, 1),
        ("RealVisXL_V5.0_Lightning_fp16", "Lightning", 4, 1),
        ("Hyper-SDXL-8steps-CFG-lora", "Hyper", 8, 5),
        ("Hyper-SD15-2steps-lora", "Hyper", 2, 1),
        ("dmd2_sdxl_4step_lora_fp16", "DMD2", 4, 1),
        ("lcm-lora-sdv1-5", "LCM", 6, 1),
        ("sd_xl_turbo_1.0_fp16", "Turbo", 4, 1),
        ("dreamshaperXL_v21TurboDPMSDE", "Turbo", 8, 2),
        ("hyperrealism_v3", None, None, None),
        ("HyperRealistic-mix", None, None, None),
        ("turbofan-engines", None, None, None),
    ],
)
def test_names_that_promise_few_steps(name, title, steps, cfg):
    preset = preset_for(name, flow=False)
    assert (preset and (preset.title, preset.steps, preset.cfg)) == (title and (title, steps, cfg))


def test_presets_are_offered_for_a_checkpoint_or_a_lora_but_change_no_default(tmp_path):
    model = open_model(place(models.checkpoint("sdxl"), tmp_path / "a_lightning.safetensors"))
    assert (model.defaults.steps, model.preset().steps) == (20, 4)
    assert model.preset("ink", "dmd2_sdxl").sampler == "lcm"
    assert open_model(flow_models.model("z-image")).preset("lightning") is None
    dev = open_model(flow_models.model("flux1", base=True)).preset("Hyper-FLUX.1-dev-16steps-lora")
    assert (dev.steps, dev.cfg, dev.sampler) == (16, 1, None)


def z_image_lora(tmp_path, layers):
    shapes = {f"{layer}.lora_down.weight": (2, 96) for layer in layers}
    shapes |= {f"{layer}.lora_up.weight": (288 if "qkv" in layer else 96, 2) for layer in layers}
    return open_lora(write_safetensors(tmp_path / "lora.safetensors", models.seeded(shapes)))


def test_a_lora_with_a_doubled_underscore(tmp_path):
    lora = z_image_lora(tmp_path, ["lora_unet__layers_0_attention_to_q"])
    assert lora.report(open_model(flow_models.model("z-image"))).layers_matched == 1


@pytest.mark.parametrize(
    ("layer", "width", "model"),
    [("attention.to_q", 4608, "Ideogram 4"), ("proj.ffn_down", 8192, "MOSS-Image")],
)
def test_a_lora_with_layers_like_z_images_is_named(layer, width, model):
    layer = f"diffusion_model.layers.0.{layer}"
    shapes = {f"{layer}.lora_A.weight": (2, width), f"{layer}.lora_B.weight": (width, 2)}
    assert f"a LoRA for {model}, which" in open_lora(header(shapes, "a.sft")).report().refusal


def test_a_fused_adapter_beside_its_parts_is_left_out(tmp_path):
    layers = [f"layers.0.attention.{name}" for name in ("qkv", "to_q", "to_k", "to_v")]
    lora, model = z_image_lora(tmp_path, layers), open_model(flow_models.model("z-image"))
    assert [edit.target.shape for edit in lora.match(model)[0].edits["denoiser"]] == [(96, 96)] * 3
    assert (
        "Left out: 'layers.0.attention.qkv'"
        in LoraStack().apply(model, [(lora, 1, None)]).notices[0]
    )


def test_an_a1111_embedding_in_a_torch_file(tmp_path):
    vectors = models.seeded({"v": (2, models.TEXT_WIDTH)})["v"]
    content = {"string_to_token": {"*": np.array(265)}, "string_to_param": {"*": vectors}}
    (path := tmp_path / "tabby.pt").write_bytes(torch_files.zipped(content | {"name": "x"}))
    embedding = open_embedding(path, open_model(models.checkpoint("sd1")))
    np.testing.assert_array_equal(embedding.vectors["clip_l"], vectors)

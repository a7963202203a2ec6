"""Files as users have them: in parts, in other dialects, mislabelled, incomplete or foreign."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from calotype.benchmark.shapes import unet_shapes
from calotype.errors import InputError
from calotype.formats import TensorFile, open_tensors
from calotype.formats.encodings import ENCODINGS
from calotype.formats.tensors import computed
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.library.walk import files_near
from calotype.models import FAMILIES, MissingPart, Unsupported, identify, names, open_model
from calotype.models.base import ExtraConditioning
from calotype.models.family import Overrides
from calotype.runtime import Runtime
from tests.support import flow_models, models, torch_files
from tests.support import sd_cases as cases
from tests.support.pictures import psnr

UNET = "model.diffusion_model."


def picture(model):
    """One pass through every network."""
    run, text = Runtime("cpu").run, model.text(("a cat",))
    denoise = model.denoiser(text, (4, 3, 4)).bind(run, text.encode(run), ExtraConditioning())
    return model.decoder((4, 3, 4)).apply(run, denoise(cases.latent((4, 3, 4)), 2.0)[0])


def closeness(model, family="sd1"):
    return psnr(255 * picture(model), 255 * picture(open_model(models.checkpoint(family))))


def place(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, target)


def altered(tmp_path, changes, family="sd1"):
    """The tiny checkpoint with some tensors replaced, or removed by None."""
    tensors = {
        k: v for k, v in (models.checkpoint_tensors(family) | changes).items() if v is not None
    }
    header = models.metadata(models.configs(family))
    return write_safetensors(tmp_path / "altered.safetensors", tensors, header)


def edited_folder(tmp_path, file, **changes):
    folder = shutil.copytree(models.folder("sd1"), tmp_path / "folder")
    models.write_json(folder / file, json.loads((folder / file).read_bytes()) | changes)
    return folder


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("family", models.FAMILIES)
def test_parts_make_the_same_model_as_the_checkpoint(family):
    slots = [slot for slot in models.configs(family) if slot != "denoiser"]
    given = [models.part(family, slot) for slot in slots]
    assert closeness(open_model(models.part(family, "denoiser"), given), family) > 100


@pytest.mark.parametrize(("dtype", "decibels"), [("F16", 100), ("BF16", 40)])
def test_half_precision(dtype, decibels):
    path = models.checkpoint("sd1", dtype=ENCODINGS[dtype].dtype)
    assert closeness(open_model(path)) > decibels


def q8(values, shape):
    blocks = gguf.quantize(values.reshape(-1, 32), gguf.GGMLQuantizationType.Q8_0)
    return computed(object(), shape, lambda: blocks, ENCODINGS["Q8_0"])


@pytest.mark.parametrize("dialect", ["ldm", "diffusers"])
def test_city96_gguf_with_reshaped_convolutions(dialect, tmp_path):
    unet = models.networks("sdxl")["denoiser"]
    if dialect == "diffusers":
        unet = {new: unet[old] for old, new in names.unet_to_diffusers(unet).items()}
    header = models.metadata({"denoiser": models.configs("sdxl")["denoiser"]})
    for name, values in unet.items():
        if values.size >= 512 and values.size % 256 == 0:
            unet[name] = q8(values, (values.size // 256, 256))
            header[f"comfy.gguf.orig_shape.{name}"] = list(values.shape)
    path = write_gguf(tmp_path / "unet.gguf", unet, header | {"general.architecture": "sdxl"})
    given = [models.part("sdxl", slot) for slot in ("vae", "text_encoder", "text_encoder_2")]
    assert 35 < closeness(open_model(path, given), "sdxl") < 100


def test_stable_diffusion_cpp_gguf_holds_every_part(tmp_path):
    prefixes = {
        "denoiser": UNET,
        "vae": "vae.",
        "text_encoder": "text_encoders.clip_l.transformer.",
        "text_encoder_2": "text_encoders.clip_g.transformer.",
    }
    tensors = {}
    for slot, network in models.networks("sdxl").items():
        for name, values in network.items():
            whole_blocks = values.ndim == 2 and values.shape[1] % 32 == 0
            tensors[prefixes[slot] + name] = q8(values, values.shape) if whole_blocks else values
    path = write_gguf(tmp_path / "all.gguf", tensors, models.metadata(models.configs("sdxl")))
    assert 35 < closeness(open_model(path), "sdxl") < 100


def test_leftovers_of_training_change_nothing(tmp_path):
    leftovers = {
        "model_ema.diffusion_modelout2weight": zeros(4),
        "model_ema.decay": zeros(),
        "alphas_cumprod": zeros(1000),
        "first_stage_model.loss.logvar": zeros(),
        "cond_stage_model.transformer.text_model.embeddings.position_ids": np.arange(77)[None],
        "lora_unet_mid_block_attentions_0_proj_in.lora_down.weight": zeros(4, 32),
        "control_model.zero_convs.0.0.weight": zeros(4, 4),
    }
    assert closeness(open_model(altered(tmp_path, leftovers))) > 100


def test_a_folder_of_fp16_shards_opens_by_its_index_file_too(tmp_path):
    folder = shutil.copytree(models.folder("sd1"), tmp_path / "model")
    whole = folder / "unet" / "diffusion_pytorch_model.safetensors"
    tensors, index = list(open_tensors(models.folder("sd1") / "unet").tensors.items()), {}
    for number in (1, 2):
        name = f"diffusion_pytorch_model.fp16-0000{number}-of-00002.safetensors"
        write_safetensors(whole.with_name(name), shard := dict(tensors[number - 1 :: 2]))
        index |= dict.fromkeys(shard, name)
    models.write_json(whole.with_name(whole.name + ".index.fp16.json"), {"weight_map": index})
    whole.unlink()
    (folder / "unet" / ".DS_Store").touch()
    assert closeness(open_model(folder / "model_index.json")) > 100


def test_the_unet_file_of_a_folder_brings_the_rest_with_it():
    folder = models.folder("sdxl", v_prediction=True)
    unet = folder / "unet" / "diffusion_pytorch_model.safetensors"
    model = open_model(unet, candidates=files_near(unet, "part"))
    assert np.array_equal(picture(model), picture(open_model(folder)))


def test_a_folders_model_is_found_whatever_the_case_of_its_suffix(tmp_path):
    shutil.copy(models.checkpoint("sd1"), tmp_path / "MODEL.SAFETENSORS")
    assert open_model(tmp_path).family == "sd1"


def test_a_given_vae_replaces_the_checkpoints_own():
    assert closeness(open_model(models.checkpoint("sd1"), [models.vae(seed=1)])) < 20
    assert closeness(open_model(models.checkpoint("sd1"), [models.folder("sd1") / "vae"])) > 100


def test_missing_parts_are_named():
    with pytest.raises(MissingPart, match=r"clip_l\..*clip_g\..*sdxl_vae\..*`parts`") as caught:
        open_model(models.part("sdxl", "denoiser"))
    assert [need.role for need in caught.value.needs] == ["clip_l", "clip_g", "vae"]


@pytest.mark.parametrize(
    ("model", "vae", "clip", "tiny"),
    [
        ("", "", "", ""),
        ("diffusion_models/sd/", "vae/", "text_encoders/sd/", "vae_approx/"),
        ("Stable-diffusion/", "VAE/", "text_encoder/", "VAE-taesd/"),
    ],
)
def test_parts_are_found_beside_the_model(model, vae, clip, tiny, tmp_path):
    path = place(models.part("sd1", "denoiser"), tmp_path / f"{model}unet.safetensors")
    place(models.vae(seed=0), tmp_path / f"{vae}vae-ft-mse.safetensors")
    place(models.vae(seed=1), tmp_path / f"{vae}anime.safetensors")
    place(models.part("sd1", "text_encoder"), tmp_path / f"{clip}clip_l.safetensors")
    place(models.tiny_vae(), tmp_path / f"{tiny}taesd_decoder.safetensors")
    (tmp_path / f"{clip}a_broken_clip_l.safetensors").write_bytes(b"<html>")
    found = open_model(path, candidates=files_near(path, "part"))
    assert closeness(found) > 100
    assert found.parts["tiny_vae"].path.name == "taesd_decoder.safetensors"


def test_the_search_never_takes_another_familys_autoencoder(tmp_path):
    path = place(models.part("sd1", "denoiser"), tmp_path / "unet.safetensors")
    place(models.vae(), tmp_path / "sdxl_vae.safetensors")
    place(models.tiny_vae(), tmp_path / "taesdxl.safetensors")
    with pytest.raises(MissingPart) as caught:
        open_model(path, [models.part("sd1", "text_encoder")])
    assert caught.value.role == "vae"


def test_candidates_supply_what_the_folders_do_not():
    library = [models.vae(seed=0), models.part("sd1", "text_encoder")]
    assert closeness(open_model(models.part("sd1", "denoiser"), candidates=library)) > 100


def test_a_tiny_autoencoder_in_two_files_stands_in_for_the_vae(tmp_path):
    halves = []
    for half in ("encoder", "decoder"):
        own = {k: v for k, v in models.tiny_vae_tensors().items() if k.startswith(half)}
        halves.append(write_safetensors(tmp_path / f"taesd_{half}.safetensors", own))
    given = [*halves, models.part("sd1", "text_encoder")]
    model = open_model(models.part("sd1", "denoiser"), given)
    assert model.decoder((4, 8, 8)) is model.decoder((4, 8, 8), tiny=True)
    assert model.encoder(64, 64).graph.outputs["output"].shape == (1, 8, 8, 4)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: [models.tiny_vae(16)], "has 16 channels, not 4"),
        (lambda: [models.vae(0), models.vae(1)], "are both a VAE"),
        (lambda: [models.checkpoint("sd2")], "is a checkpoint, but a part must be"),
        (lambda: [flow_models.files("flux1")["t5"]], "T5 .* do not use"),
    ],
)
def test_wrong_parts(parts, message):
    with pytest.raises(InputError, match=message):
        open_model(models.checkpoint("sd1"), parts())


def test_a_part_is_not_a_model():
    with pytest.raises(InputError, match="is a VAE, not a model"):
        open_model(models.vae())


@pytest.mark.parametrize(
    "tensors",
    [
        {"emb_params": zeros(2, 768)},
        {"clip_l": zeros(2, 768), "clip_g": zeros(2, 1280)},
        {"cat-toy": zeros(768)},
    ],
)
def test_embeddings_are_told_apart(tensors, tmp_path):
    assert identify(write_safetensors(tmp_path / "e.safetensors", tensors)).kind == "embedding"


@pytest.mark.parametrize(
    ("changes", "called"),
    [
        ({UNET + "input_blocks.0.0.weight": zeros(16, 8, 3, 3)}, "InstructPix2Pix"),
        ({UNET + "input_blocks.0.0.weight": zeros(16, 5, 3, 3)}, "depth"),
        ({UNET + "input_blocks.0.0.weight": zeros(16, 7, 3, 3)}, "x4 upscaler"),
        ({UNET + "time_embed.cond_proj.weight": zeros(16, 256)}, "latent consistency"),
        ({"edm_vpred.sigma_max": zeros()}, "CosXL"),
        ({"edm_mean": zeros(4)}, "Playground 2.5"),
        ({UNET + "transformer_in.norm.weight": zeros(16)}, "ModelScope video"),
        ({UNET + "input_blocks.1.0.time_stack.in_layers.0.weight": zeros(16)}, "Stable Video"),
        ({"first_stage_model.quantize.embedding.weight": zeros(8, 4)}, "vector-quantised"),
    ],
)
def test_variants_are_refused_by_name(changes, called, tmp_path):
    with pytest.raises(Unsupported, match=called):
        open_model(altered(tmp_path, changes, "sdxl"))


@pytest.mark.parametrize("shape", [(), (0, 16), (63, 16)])
@pytest.mark.parametrize(
    "name", [UNET + "time_embed.0.weight", "conditioner.embedders.1.model.positional_embedding"]
)
def test_a_tensor_of_the_wrong_shape_is_blamed_on_its_file(name, shape, tmp_path):
    with pytest.raises(InputError, match=r"altered\.safetensors"):
        picture(open_model(altered(tmp_path, {name: zeros(*shape)}, "sdxl")))


@pytest.mark.parametrize(
    ("tensors", "called"),
    [
        (["pos_embed.proj.weight", "context_embedder.weight"], "Stable Diffusion 3"),
        (["pos_embed.proj.weight", "context_embedder.weight", "register_tokens"], "AuraFlow"),
        (
            ["distilled_guidance_layer.in_proj.weight", "double_blocks.0.img_attn.qkv.weight"],
            "Chroma",
        ),
        (["llm_cond_proj.weight", "embed_image_indicator.weight"], "Ideogram 4"),
        (["shared_block_modulation.weight", "layers.0.proj.ffn_up_gate.weight"], "MOSS-Image"),
        (["encoder.layer.0.output.dense.weight"], "an unknown kind of model"),
    ],
)
def test_other_families_are_refused_by_name(tensors, called, tmp_path):
    path = write_safetensors(tmp_path / "m.safetensors", dict.fromkeys(tensors, zeros(8, 8)))
    with pytest.raises(Unsupported, match=called):
        identify(path)


def test_a_unet_with_a_layer_that_nothing_reads_is_refused(tmp_path):
    extra = {f"{UNET}input_blocks.1.0.gate.{name}": zeros(16) for name in ("weight", "bias")}
    with pytest.raises(Unsupported, match=r"extra layer \(input_blocks.1.0.gate"):
        picture(open_model(altered(tmp_path, extra)))


def test_a_vae_may_bring_its_own_preview(tmp_path):
    rows = [[1, 0, 0], *[[0, 0, 0]] * 3, [0, -1, 1]]
    model = open_model(edited_folder(tmp_path, "vae/config.json", preview_rows=rows))
    assert model.preview(np.full((4, 1, 1), 0.5, np.float32)).tolist() == [[[0.75, 0, 1]]]


def test_a_unet_with_image_labels_is_refused(tmp_path):
    unet = unet_shapes((8, 8), (1, 0), 1, context=1024, vector=2048)
    with pytest.raises(Unsupported, match="unCLIP"):
        identify(write_safetensors(tmp_path / "m.safetensors", models.seeded(unet)))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("unet/config.json", {"act_fn": "mish"}, "act_fn set to mish"),
        ("unet/config.json", {"norm_num_groups": 0}, "norm_num_groups as 0"),
        ("unet/config.json", {"norm_num_groups": 7}, "do not fit together"),
        ("unet/config.json", {"attention_head_dim": ["two"]}, "attention_head_dim as two"),
        ("unet/config.json", {"attention_head_dim": 5}, "do not fit together"),
        ("vae/config.json", {"scaling_factor": "big"}, "scaling_factor as big"),
        ("vae/config.json", {"preview_rows": [[1, 2]]}, "must be 5 rows"),
        ("text_encoder/config.json", {"hidden_act": "relu2"}, "hidden_act set to relu2"),
        ("scheduler/scheduler_config.json", {"prediction_type": "sample"}, "set to sample"),
        ("scheduler/scheduler_config.json", {"beta_end": 2}, r"config\.json gives beta_end as 2"),
    ],
)
def test_a_configuration_is_obeyed_or_refused(file, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        picture(open_model(edited_folder(tmp_path, file, **changes)))


def test_a_configuration_saved_by_notepad(tmp_path):
    config = edited_folder(tmp_path, "unet/config.json") / "unet" / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig")
    assert closeness(open_model(config.parents[1])) > 100


def test_a_folder_of_torch_files_makes_the_same_picture(tmp_path):
    folder = shutil.copytree(models.folder("sd1"), tmp_path / "model")
    for file in list(folder.glob("*/*.safetensors")):
        stem = "pytorch_model" if file.stem == "model" else file.stem
        file.with_name(f"{stem}.bin").write_bytes(torch_files.zipped(load_file(file)))
        file.unlink()
    assert closeness(open_model(folder)) > 100


def test_a_file_that_lacks_any_one_tensor_is_refused():
    """Optional layers make this easy to get wrong: a lost bias must not pass for no bias."""
    whole, accepted = open_tensors(models.checkpoint("sd1")), []
    kinds = {"".join(c for c in name if not c.isdigit()): name for name in whole.tensors}
    for lost in kinds.values():
        tensors = {name: tensor for name, tensor in whole.tensors.items() if name != lost}
        try:
            parts = identify(TensorFile(whole.path, tensors, whole.metadata)).parts
            if len(parts) == 3:  # otherwise the loader names the missing part
                model = FAMILIES["sd1"].build(parts, Overrides())
                model.denoiser(model.text(("",)), (4, 8, 8))
                model.decoder((4, 8, 8)), model.encoder(64, 64)
                accepted.append(lost)
        except InputError as error:
            assert whole.path.name in str(error)
    assert accepted == []

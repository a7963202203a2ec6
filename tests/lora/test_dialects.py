"""One adapter under every name must change the same rows by the same amount."""

import json
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from calotype.adapters.lora import LoraStack, open_lora
from calotype.formats.writers import write_safetensors
from calotype.graph.tensor import Graph
from calotype.graph.weights import Weights
from calotype.models import open_model
from calotype.runtime import Runtime
from tests.lora import cases
from tests.support import flow_models, models

QKV, LINEAR1 = "double_blocks.1.img_attn.qkv", "single_blocks.1.linear1"
UNET = "input_blocks.3.1.transformer_blocks.0.attn1"
DIFFUSERS = "down_blocks.1.attentions.0.transformer_blocks.0.attn1"
CLIP = "text_model.encoder.layers.1.self_attn"
T5 = "encoder.block.1.layer.1.DenseReluDense.wi_0"
QWEN3 = "model.layers.1.mlp.up_proj"
KOHYA, PEFT = ".lora_{side}.weight", ".lora_{letter}.weight"
ALL = slice(None)


def flat(name):
    return name.replace(".", "_")


@cache
def model(family, folder=False):
    if family in models.FAMILIES:
        return open_model(models.checkpoint(family))
    return open_model(flow_models.folder(family) if folder else flow_models.model(family))


def changes(base, role, names, *paths, strength=1):
    """What the files add to each of the named tensors."""
    applied = LoraStack().apply(base, [(open_lora(path), strength, None) for path in paths])
    assert applied.notices == () and list(applied.model.patches) == [role]
    applied.activate()
    tensors = base.parts[role].tensors
    weights = Weights(tensors, applied.model.patches[role])
    patched = Runtime("cpu").run(Graph("weights", {name: weights[name] for name in names}), {})
    return [patched[name] - tensors[name].array().reshape(patched[name].shape) for name in names]


def spelled(template, up, down):
    return {
        template.format(side="up", letter="B"): up,
        template.format(side="down", letter="A"): down,
    }


NAMES = {
    ("flux1", "denoiser", QKV): {
        f"lora_unet_{flat(QKV)}{KOHYA}": ALL,
        f"diffusion_model.{QKV}{PEFT}": ALL,
        f"model.diffusion_model.{QKV}{KOHYA}": ALL,
        f"{QKV}{PEFT}": ALL,
        "double_blocks.1.processor.qkv_lora1.{side}.weight": ALL,
        f"transformer.transformer_blocks.1.attn.to_qkv{PEFT}": ALL,
        f"transformer.transformer_blocks.1.attn.to_q{PEFT}": slice(0, 64),
        f"transformer._orig_mod.transformer_blocks.1.attn.to_q{PEFT}": slice(0, 64),
        f"base_model.model.transformer_blocks.1.attn.to_k{PEFT}": slice(64, 128),
        "transformer_blocks.1.attn.to_k.lora_{letter}.default.weight": slice(64, 128),
        f"lora_transformer_transformer_blocks_1_attn_to_v{KOHYA}": slice(128, 192),
        f"lycoris_transformer_blocks_1_attn_to_v{KOHYA}": slice(128, 192),
    },
    ("flux1", "denoiser", "double_blocks.1.txt_attn.proj"): {
        "double_blocks.1.processor.proj_lora2.{side}.weight": ALL,
    },
    ("flux1", "denoiser", LINEAR1): {
        "single_blocks.1.processor.qkv_lora.{side}.weight": slice(0, 192),
        f"transformer.single_transformer_blocks.1.proj_mlp{PEFT}": slice(192, None),
    },
    ("flux1", "denoiser", "single_blocks.1.linear2"): {
        "single_blocks.1.processor.proj_lora.{side}.weight": ALL,
    },
    ("flux1", "denoiser", "final_layer.adaLN_modulation.1"): {
        f"transformer.norm_out.linear{PEFT}": np.roll(np.arange(128), 64),
    },
    ("flux1", "t5", T5): {
        f"lora_te2_{flat(T5)}{KOHYA}": ALL,
        f"lora_te3_{flat(T5)}{KOHYA}": ALL,
        f"text_encoders.t5xxl.transformer.{T5}{KOHYA}": ALL,
    },
    ("z-image", "qwen3", QWEN3): {
        f"lora_te_{flat(QWEN3)}{KOHYA}": ALL,
        f"text_encoder.layers.1.mlp.up_proj{PEFT}": ALL,
        f"text_encoders.qwen3_4b.transformer.{QWEN3}{KOHYA}": ALL,
    },
    ("sdxl", "denoiser", f"{UNET}.to_out.0"): {
        f"lora_unet_{flat(UNET)}_to_out_0{KOHYA}": ALL,
        f"lora_unet_{flat(DIFFUSERS)}_to_out_0{KOHYA}": ALL,
        f"unet.{DIFFUSERS}.to_out.0{PEFT}": ALL,
        f"unet.{DIFFUSERS}.to_out.0.lora.{{side}}.weight": ALL,
        f"{DIFFUSERS}.processor.to_out_lora.{{side}}.weight": ALL,
    },
    ("sdxl", "clip_l", f"{CLIP}.k_proj"): {
        f"lora_te1_{flat(CLIP)}_k_proj{KOHYA}": ALL,
        f"text_encoder.{CLIP}.to_k_lora.{{side}}.weight": ALL,
        f"text_encoders.clip_l.transformer.{CLIP}.k_proj{KOHYA}": ALL,
        f"base_model.model.{CLIP}.k_proj{PEFT}": ALL,
    },
    ("sdxl", "clip_g", f"{CLIP}.out_proj"): {
        f"lora_te2_{flat(CLIP)}_out_proj{KOHYA}": ALL,
        f"text_encoder_2.{CLIP}.out_proj.lora_linear_layer.{{side}}.weight": ALL,
        f"lora_te2_transformer_resblocks_1_attn_out_proj{KOHYA}": ALL,
    },
    ("sd2", "clip_h", f"{CLIP}.q_proj"): {f"lora_te_{flat(CLIP)}_q_proj{KOHYA}": ALL},
}


@pytest.mark.parametrize(
    ("place", "template"), [(place, template) for place in NAMES for template in NAMES[place]]
)
def test_names(place, template):
    family, role, layer = place
    rows = NAMES[place][template]
    expected = np.zeros(model(family).parts[role].tensors[f"{layer}.weight"].shape)
    up, down = cases.low_rank({"": expected[rows].shape})[""]
    expected[rows] = up @ down
    path = cases.write(spelled(template, up, down))
    (change,) = changes(model(family), role, [f"{layer}.weight"], path)
    np.testing.assert_allclose(change, expected, atol=1e-5)


@pytest.mark.parametrize("dora", [False, True])
def test_a_fused_adapter_on_split_weights(dora):
    names = [f"{CLIP}.{letter}_proj.weight" for letter in "qkv"]
    stored = np.concatenate([model("sd2").parts["clip_h"].tensors[name].array() for name in names])
    up, down = cases.low_rank({"": stored.shape})[""]
    layer, expected = "lora_te_transformer_resblocks_1_attn_in_proj", stored + up @ down
    tensors = spelled(layer + KOHYA, up, down)
    if dora:
        tensors[f"{layer}.dora_scale"] = np.full((1, 16), 2, np.float32)
        expected *= 2 / np.linalg.norm(expected, axis=0)
    found = changes(model("sd2"), "clip_h", names, cases.write(tensors), strength=-0.5)
    np.testing.assert_allclose(np.concatenate(found), -0.5 * (expected - stored), atol=1e-5)


@pytest.mark.parametrize("folder", [False, True])
def test_kinds_mix_on_one_fused_weight_and_stack_in_any_order(folder):
    base, layer = model("flux1", folder), "transformer.single_transformer_blocks.1"
    stored = base.parts["denoiser"].tensors[f"{LINEAR1}.weight"].array()
    shapes = {"w1": (8, 2), "w2": (8, 32), "diff": (256, 64), "bias": (64,)}
    values, (up, down) = models.seeded(shapes), cases.low_rank({"": (64, 64)})[""]
    mixed = {
        f"{layer}.attn.to_q.lokr_w1": values["w1"],
        f"{layer}.attn.to_q.lokr_w2": values["w2"],
        **spelled(f"{layer}.attn.to_v{PEFT}", up, down),
        f"{layer}.attn.to_v.diff_b": values["bias"],
        f"{layer}.proj_mlp.diff": values["diff"],
    }
    dora = spelled(f"{layer}.attn.to_v{PEFT}", -up, down)
    dora[f"{layer}.attn.to_v.magnitude"] = np.full(64, 3, np.float32)
    turned = stored[128:192] - up @ down
    turned *= 3 / np.linalg.norm(turned, axis=1, keepdims=True)
    values_change = up @ down + turned - stored[128:192]
    expected = [
        np.kron(values["w1"], values["w2"]),
        np.zeros((64, 64)),
        values_change,
        values["diff"],
    ]
    paths = [cases.write(mixed), cases.write(dora)]
    for order in (paths, paths[::-1]):
        weight, bias = changes(base, "denoiser", [f"{LINEAR1}.weight", f"{LINEAR1}.bias"], *order)
        np.testing.assert_allclose(weight, np.concatenate(expected), atol=1e-5)
        np.testing.assert_allclose(bias, np.pad(values["bias"], (128, 256)), atol=1e-6)


def test_split_adapters_cost_one_product():
    factors = cases.low_rank({f"transformer_blocks.1.attn.to_{x}": (64, 64) for x in "qkv"})
    lora = open_lora(cases.write(cases.kohya(factors, "lora_transformer_")))
    patched = LoraStack().apply(model("flux1"), [(lora, 1, None)]).model
    weights = Weights(patched.parts["denoiser"].tensors, patched.patches["denoiser"])
    ops = [tensor.op for tensor in Graph("", {"": weights[f"{QKV}.weight"]}).tensors()]
    assert ops.count("linear") == 1 and "concat" not in ops


def test_bf16_factors_beyond_the_range_of_f16_keep_their_precision():
    up, down = cases.low_rank({"": (192, 64)})[""]
    up, down = (up * 1e-8).astype(ml_dtypes.bfloat16), (down * 1e8).astype(ml_dtypes.bfloat16)
    path = cases.write(spelled(QKV + PEFT, up, down))
    (change,) = changes(model("flux1"), "denoiser", [f"{QKV}.weight"], path)
    np.testing.assert_allclose(change, up.astype("f4") @ down.astype("f4"), atol=1e-5)


@pytest.mark.parametrize("inside", ["", "adapter_model.safetensors"])
def test_a_folder_saved_by_peft_has_its_alpha_beside_the_weights(tmp_path, inside):
    up, down = cases.low_rank({"": (192, 64)})[""]
    tensors = spelled(f"base_model.model.{QKV}{PEFT}", up, down)
    write_safetensors(tmp_path / "adapter_model.safetensors", tensors)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 12}))
    assert open_lora(tmp_path / inside).name == tmp_path.name
    (change,) = changes(model("flux1"), "denoiser", [f"{QKV}.weight"], tmp_path / inside)
    np.testing.assert_allclose(change, 3 * up @ down, atol=1e-5)

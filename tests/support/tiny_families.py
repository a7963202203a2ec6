"""Tiny seeded Krea 2, Anima and FLUX.3 klein models, and the jobs that diffusers has run on them.

Options: `base` is the undistilled variant; `loud` drives activations past 1e6. The paths that come
back are shared by the whole test run: copy a file before changing it.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np

from calotype.benchmark.flow_shapes import anima_shapes, flux3_klein_shapes, krea2_shapes
from calotype.benchmark.part_shapes import wan_vae_shapes
from calotype.benchmark.shapes import flux2_vae_shapes, prefixed
from calotype.formats.writers import write_safetensors
from calotype.models import names
from calotype.models.families import anima, flux3_klein, krea2
from tests.support import flow_models, models
from tests.support.flow_cases import LONG_PROMPT, Case
from tests.support.flow_models import HEAD, TEXT_WIDTH

OUTPUTS = Path(__file__).parents[1] / "models" / "data" / "tiny_families.npz"
MODULES = {module.NAME: module for module in (krea2, anima, flux3_klein)}
FAMILIES = tuple(MODULES)
WAN_WIDTHS = (8, 16, 16, 16)
_NAMES = {"krea2": ("turbo", "raw"), "anima": ("turbo", "base"), "flux3-klein": ("a", "b")}

CASES = {
    "krea2": Case("krea2"),
    "krea2-raw": Case("krea2", {"base": True}, LONG_PROMPT, "blurry", cfg=2.0, from_folder=True),
    "krea2-loud": Case("krea2", {"loud": True}),
    "anima": Case("anima"),
    "anima-base": Case("anima", {"base": True}, cfg=2.0, from_folder=True),
    "anima-loud": Case("anima", {"loud": True}),
    "flux3-klein": Case("flux3-klein"),
    "flux3-klein-base": Case(
        "flux3-klein",
        {"base": True},
        LONG_PROMPT,
        cfg=2.0,
        references=((192, 144),),
        from_folder=True,
    ),
    "flux3-klein-edit": Case("flux3-klein", references=((128, 96), (96, 64))),
    "flux3-klein-loud": Case("flux3-klein", {"loud": True}),
}


@cache
def expected():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)


def denoiser(family, *, base=False, loud=False):
    """Under the names of its makers' file."""
    if family == "krea2":
        sizes = {"text": TEXT_WIDTH, "text_hidden": 48, "text_blocks": 1}
        layout = krea2_shapes(width=4 * HEAD, hidden=128, head=HEAD, blocks=2, **sizes)
    elif family == "anima":
        sizes = {"text": TEXT_WIDTH, "text_head": 16, "text_blocks": 1}
        layout = anima_shapes(width=2 * HEAD, head=HEAD, blocks=2, rank=16, **sizes)
    else:
        sizes = {"early": 1, "singles": 2, "text": 8 * TEXT_WIDTH}
        layout = flux3_klein_shapes(distilled=not base, width=2 * HEAD, head=HEAD, **sizes)
    tensors = flow_models.seeded(layout)
    tensors = tensors if loud else flow_models.keener(tensors)
    for name, values in tensors.items():
        if family == "krea2" and name.endswith(".scale"):  # these are added to 1
            tensors[name] = values * (2.5 if "qnorm" in name else 1) - 1
        elif re.search(r"net\.blocks.*cross_attn\.v_proj", name):  # few of 512 keys are no zeros
            tensors[name] = values * 32
    return _louder(tensors) if loud else tensors


def _louder(tensors):
    factors = {
        r"\.(wv|self_attn\.v_proj|(?<=\d\.)v_proj|layer1|mlp\.0)\.weight": 16384,
        r"\.(mlp\.(gate|up)|mlp_in)\.weight": 256,
        r"\.(wo|down|attn_out|mlp_out|o_proj|output_proj|layer2|mlp\.2)\.weight": 64,
        r"cross_attn\.v_proj\.weight": 8192,
    }
    return flow_models.scaled(tensors, factors)


def wan_vae(*, loud=False):
    tensors = flow_models.seeded(wan_vae_shapes(WAN_WIDTHS))
    for name, values in tensors.items():
        if name.endswith(".gamma"):
            tensors[name] = 1 + values / 8
        elif loud and re.search(r"coder\.conv1\.|residual\.6\.|\.proj\.", name):
            tensors[name] = values * np.float32(2**21)
    return tensors


def networks(family, *, base=False, loud=False):
    is_flux = family == "flux3-klein"
    vae = flow_models.seeded(flux2_vae_shapes(models.VAE_WIDTHS, 1)) if is_flux else wan_vae()
    return {
        "denoiser": denoiser(family, base=base, loud=loud),
        "qwen3" if family == "anima" else "qwen3_vl": flow_models.qwen3(loud=loud),
        "vae": vae,
    }


def name(family, base=False):
    return f"tiny-{family}-{_NAMES[family][base]}"


@cache
def files(family, **options):
    """Role -> file, all in one folder, so that the denoiser finds its parts by itself."""
    root, paths = models.fresh_folder(), {}
    stems = {"denoiser": name(family, options.get("base", False)), "qwen3": "qwen3_base"}
    for role, tensors in networks(family, **options).items():
        header = models.metadata({"vae": {"norm_num_groups": models.GROUPS}})
        path = root / f"{stems.get(role, role)}.safetensors"
        paths[role] = write_safetensors(path, tensors, header if role == "vae" else None)
    return paths


def model(family, **options):
    return files(family, **options)["denoiser"]


def parts_of(family):
    return tuple(file for role, file in files(family).items() if role != "denoiser")


def in_diffusers_names(family, tensors):
    tensors = {key.removeprefix("net."): values for key, values in tensors.items()}
    for alias in names.aliases(flux3_klein.BFL, _fused_shapes(tensors)):
        if alias.name != alias.target:
            earlier = [tensors[alias.target]] if alias.start else []
            tensors[alias.target] = np.concatenate([*earlier, tensors.pop(alias.name)])
    renamed = flow_models.renamed(MODULES[family].DIFFUSERS, tensors)
    tables = re.compile(r"transformer_blocks.*scale_shift_table")
    return {key: v.reshape(6, -1) if tables.match(key) else v for key, v in renamed.items()}


def _fused_shapes(tensors):
    """Stand-ins for FLUX.3's `qkv`, which its file has in thirds."""
    thirds = {key: v for key, v in tensors.items() if re.search(r"\.\d\.q_proj", key)}
    return {key.replace("q_proj", "qkv"): np.tile(v, (3, 1)) for key, v in thirds.items()}


def wan_in_diffusers_names(tensors):
    def up_layer(match):
        level, index = divmod(int(match[1]), 4)
        return f"up_blocks.{level}." + ("upsamplers.0" if index == 3 else f"resnets.{index}")

    rules = (
        (r"^conv1", "quant_conv"),
        (r"^conv2", "post_quant_conv"),
        (r"coder\.conv1", "coder.conv_in"),
        (r"upsamples\.(\d+)", up_layer),
        ("downsamples", "down_blocks"),
        (r"middle\.1", "mid_block.attentions.0"),
        (r"middle\.(\d)", lambda match: f"mid_block.resnets.{int(match[1]) // 2}"),
        (
            r"residual\.(\d)",
            lambda m: {"0": "norm1", "2": "conv1", "3": "norm2", "6": "conv2"}[m[1]],
        ),
        ("shortcut", "conv_shortcut"),
        (r"head\.0", "norm_out"),
        (r"head\.2", "conv_out"),
    )
    renamed = {}
    for key, values in tensors.items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        renamed[key] = values
    return renamed


@cache
def folder(family, *, base=False, **options):
    """The same weights as `model(family)`, as diffusers would save them, without tokenizers."""
    root = models.fresh_folder() / name(family, base)
    transformer, text, vae = networks(family, base=base, **options).values()
    transformer = in_diffusers_names(family, transformer)
    if family == "anima":
        adapter = [key for key in transformer if key.startswith("llm_adapter.")]
        adapter = {key.removeprefix("llm_adapter."): transformer.pop(key) for key in adapter}
        models.write_network(root / "text_conditioner", adapter, _ADAPTER_CONFIG)
        models.write_network(root / "text_encoder", text, flow_models.QWEN3_CONFIG, "model")
    else:
        text = prefixed("language_model.", {k.removeprefix("model."): v for k, v in text.items()})
        config = {"model_type": "qwen3_vl", "text_config": QWEN3_VL_CONFIG}
        models.write_network(root / "text_encoder", text, config, "model")
    config = _TRANSFORMER_CONFIGS[family] | ({"flow_map": not base} if "flux" in family else {})
    models.write_network(root / "transformer", transformer, config)
    if family == "flux3-klein":
        vae = models.vae_in_diffusers_names(vae) | {"bn.num_batches_tracked": np.array(0)}
        models.write_network(root / "vae", vae, flow_models.vae_config("flux2-klein"))
    else:
        models.write_network(root / "vae", wan_in_diffusers_names(vae), WAN_CONFIG)
    models.write_json(root / "scheduler" / "scheduler_config.json", _SCHEDULERS[family])
    if family == "krea2":
        models.write_json(root / "model_index.json", {"is_distilled": not base})
    else:
        models.write_json(root / "modular_model_index.json", {"_diffusers_version": "0.43.0"})
    return root


WAN_CONFIG = {"base_dim": WAN_WIDTHS[0], "dim_mult": [w // WAN_WIDTHS[0] for w in WAN_WIDTHS]}
QWEN3_VL_CONFIG = {
    **{k: v for k, v in flow_models.QWEN3_CONFIG.items() if k not in ("rope_theta", "model_type")},
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [4, 2, 2]},
}
_ADAPTER_CONFIG = {
    **dict.fromkeys(("source_dim", "target_dim", "model_dim"), TEXT_WIDTH),
    "num_layers": 1,
    "num_attention_heads": 2,
}
_SCHEDULERS = {
    "krea2": {"use_dynamic_shifting": True, "max_image_seq_len": 6400},
    "anima": {"shift": 3.0},
    "flux3-klein": {"shift": 6.93},
}
_TRANSFORMER_CONFIGS = {
    "krea2": {
        "num_layers": 2,
        "attention_head_dim": HEAD,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "intermediate_size": 128,
        "text_hidden_dim": TEXT_WIDTH,
        "text_num_attention_heads": 1,
        "text_num_key_value_heads": 1,
        "text_intermediate_size": 48,
        "num_layerwise_text_blocks": 1,
        "num_refiner_text_blocks": 1,
        "axes_dims_rope": [8, 12, 12],
    },
    "anima": {
        "num_layers": 2,
        "attention_head_dim": HEAD,
        "num_attention_heads": 2,
        "text_embed_dim": TEXT_WIDTH,
        "adaln_lora_dim": 16,
        "rope_scale": [1, 4, 4],
        "extra_pos_embed_type": None,
    },
    "flux3-klein": {
        "num_layers": 1,
        "num_single_layers": 2,
        "attention_head_dim": HEAD,
        "num_attention_heads": 2,
        "joint_attention_dim": 8 * TEXT_WIDTH,
        "axes_dims_rope": [8, 8, 8, 8],
    },
}

"""Tiny seeded Qwen-Image and Qwen-Image 2.1 models, and the jobs that diffusers has run on them.

Options: `variant` ends the model's name; `loud` drives activations past 1e6. The paths that come
back are shared by the whole test run: copy a file before changing it.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.shapes import qwen3_vision_shapes, qwen25_vision_shapes
from calotype import Engine
from calotype.benchmark.flow_shapes import qwen_image21_shapes, qwen_image_shapes
from calotype.benchmark.part_shapes import qwen3_shapes, qwen25_shapes, qwen_vae_shapes
from calotype.formats.writers import write_safetensors
from calotype.models.families import qwen_image, qwen_image21
from tests.support import flow_models, models, pictures, tiny_families
from tests.support.flow_cases import LONG_PROMPT, SEED, Case, picture
from tests.support.flow_models import HEAD, TEXT_WIDTH

OUTPUTS = Path(__file__).parents[1] / "models" / "data" / "qwen.npz"
NEW, OLD = qwen_image21.NAME, qwen_image.NAME
#: In place of 1024 and 384. The second gives the windowed tower windows of several sizes.
REFERENCE_SIDE, SEEN_SIDE = 96, 160
VAE_WIDTHS = (8, 16, 32, 64, 64)
TOWER_WIDTH = 128  # its heads are 8 wide: like the published 72, no multiple of 16
_TWO = ((150, 100), (70, 110))
_2511 = {"variant": "edit-2511"}

CASES = {
    "2.1": Case(NEW),
    "2.1-turbo": Case(NEW, {"variant": "turbo"}, LONG_PROMPT, steps=8, cfg=2.0, from_folder=True),
    "2.1-edit": Case(NEW, references=_TWO),
    "2.1-loud": Case(NEW, {"loud": True}, references=_TWO[:1]),
    "2512": Case(OLD, negative="blurry", steps=2, cfg=2.0),
    "2509": Case(OLD, {"variant": "edit-2509"}, references=_TWO[:1], from_folder=True),
    "2511": Case(OLD, _2511, steps=2, cfg=2.0, references=_TWO),
    "2511-loud": Case(OLD, _2511 | {"loud": True}, steps=2, references=_TWO[:1]),
}


@cache
def expected():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)


def references(case):
    """For 2.1, the first fades to transparent."""
    found = [picture(*size) for size in case.references]
    if case.other_references:
        found = [pixels * np.uint8([0, 0, 1]) for pixels in found]
    if found and case.family == NEW:
        height, width, _ = found[0].shape
        fading = np.tile(np.linspace(0, 255, width).astype(np.uint8), (height, 1))
        found[0] = np.dstack([found[0], fading])
    return [Image.fromarray(pixels) for pixels in found]


def fields(case, model=None):
    """Of a Request."""
    files = []
    for image in references(case):
        image.save(path := models.fresh_folder() / "reference.png")
        files.append(path)
    found = {name: getattr(case, name) for name in ("prompt", "negative", "size", "steps", "cfg")}
    return found | {"model": model or model_of(case), "seed": SEED, "references": tuple(files)}


def generate(case, model=None, device="cpu", **options):
    with Engine() as engine:
        return pictures.picture(engine, device=device, **fields(case, model), **options)


def model_of(case):
    if case.from_folder:
        return folder(case.family, **case.options)
    return files(case.family, **case.options)["denoiser"]


def denoiser(family, *, loud=False):
    shapes = qwen_image21_shapes if family == NEW else qwen_image_shapes
    tensors = flow_models.seeded(shapes(width=64, head=HEAD, blocks=2, text=TEXT_WIDTH))
    if family == NEW:
        tensors["txt_in.text_norm.weight"] = tensors["txt_in.text_norm.weight"] - 1
    keener = {r"norm_q": 2.5, r"to_out": 6}
    louder = {r"to_v|add_v_proj|net\.0": 16384, r"gate_up": 160, r"_out\.0|add_out|mlp\.out": 96}
    return flow_models.scaled(tensors, louder | {r"net\.2": 64} if loud else keener)


def encoder(family, *, loud=False):
    """With its tower."""
    tower = {"width": TOWER_WIDTH, "hidden": 44, "blocks": 3, "outputs": TEXT_WIDTH}
    if family == NEW:
        layout = qwen3_shapes(**flow_models.QWEN3) | qwen3_vision_shapes(side=5, **tower)
    else:
        layout = qwen25_shapes(width=TEXT_WIDTH, hidden=64, head=16, keys=1, layers=2)
        layout |= qwen25_vision_shapes(**tower)
    tensors = flow_models.seeded(layout)
    return flow_models._louder(tensors) if loud else tensors


def as_mmproj(family, tensors):
    """The tower among the tensors, as llama.cpp's converter writes it."""
    rules = {
        r"deepstack_merger_list\.(\d)\.(linear_)?": r"deepstack.\1.",
        r"visual\.merger\.(linear_fc1|mlp\.0)": "mm.0",
        r"visual\.merger\.(linear_fc2|mlp\.2)": "mm.2",
        r"merger\.(norm|ln_q)": "post_ln",
        r"mlp\.(linear_fc1|up_proj)": "ffn_up",
        r"mlp\.(linear_fc2|down_proj)": "ffn_down",
        r"mlp\.gate_proj": "ffn_gate",
        r"norm(\d)": r"ln\1",
        r"attn\.proj": "attn_out",
        r"attn\.qkv": "attn_qkv",
        r"patch_embed\.proj": "patch_embd",
        "pos_embed": "position_embd",
        "blocks": "blk",
        "visual": "v",
    }
    found = {}
    for name, values in tensors.items():
        if not name.startswith("visual."):
            continue
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        if values.ndim == 5:
            found |= {name: values[:, :, 0], f"{name}.1": values[:, :, 1]}
        elif "qkv" in name and family == OLD:
            names = (name.replace("qkv", letter) for letter in "qkv")
            found |= zip(names, np.split(values, 3), strict=True)
        else:
            found[name] = values
    return found


def vae(family, *, loud=False):
    if family == OLD:
        return tiny_families.wan_vae()
    tensors = flow_models.seeded(qwen_vae_shapes(VAE_WIDTHS, VAE_WIDTHS[::-1], 1))
    tensors = {name: 1 + v / 8 if name.endswith(".gamma") else v for name, v in tensors.items()}
    # The latents' deviation is near 4, and few pixels should clip.
    tensors = flow_models.scaled(
        tensors, {r"^conv1": 4, r"^conv2": 0.25, r"decoder\.head\.2": 0.625}
    )
    return flow_models.scaled(
        tensors, {r"coder\.conv1|residual\.6|\.proj\.": 2**18} if loud else {}
    )


@cache
def files(family, *, variant="", loud=False):
    """Role -> file, all in one folder, so that the denoiser finds its parts by itself."""
    root = models.fresh_folder()
    networks = {"denoiser": denoiser, "encoder": encoder, "vae": vae}
    stems = {"denoiser": f"tiny-{family}-{variant}"}
    return {
        role: write_safetensors(
            root / f"{stems.get(role, role)}.safetensors", make(family, loud=loud)
        )
        for role, make in networks.items()
    }


def vae_in_diffusers_names(tensors):
    """2.1's. Diffusers keeps its kernels without the axis of time."""

    def layer(match):
        way, stage, number, rest = match.groups()
        own = f"resnets.{number}" if rest in ("residual", "shortcut") else f"{way}sampler"
        return f"{way}_blocks.{stage}.{own}.{rest}"

    nested = re.compile(r"(up|down)samples\.(\d)\.\w+\.(\d)\.(\w+)")
    flat = {nested.sub(layer, k): v[:, :, 0] if v.ndim == 5 else v for k, v in tensors.items()}
    return tiny_families.wan_in_diffusers_names(flat)


@cache
def folder(family, *, variant="", loud=False):
    """The same weights as `files`, as diffusers would save them. Its name says nothing."""
    root = models.fresh_folder() / "model"
    tensors = denoiser(family, loud=loud)
    config = {"num_layers": 2, "attention_head_dim": HEAD, "num_attention_heads": 2}
    config["axes_dims_rope"] = [4, 14, 14]
    scheduler = {"use_dynamic_shifting": True, "shift_terminal": 0.02}
    scheduler |= {"max_image_seq_len": 8192, "max_shift": 0.9}
    if family == NEW:
        tensors = flow_models.renamed(qwen_image21.DIFFUSERS, tensors)
        config["context_in_dim"] = TEXT_WIDTH
        pipeline = {"_class_name": "QwenImage21Pipeline"}
        if variant:
            pipeline["sample_sigmas"], scheduler = qwen_image21.TURBO_SIGMAS, {"shift": 1.0}
        coder = vae_in_diffusers_names(vae(family, loud=loud))
        coder_config = {"base_dim": 8, "decoder_base_dim": 8, "num_res_blocks": 1}
    else:
        config |= {"joint_attention_dim": TEXT_WIDTH, "zero_cond_t": "2511" in variant}
        pipeline = {"_class_name": f"QwenImage{'EditPlus' if variant else ''}Pipeline"}
        coder = tiny_families.wan_in_diffusers_names(vae(family))
        coder_config = tiny_families.WAN_CONFIG
    text = {
        "model." + name.replace("model.", "language_model."): values
        for name, values in encoder(family, loud=loud).items()
    }
    models.write_network(root / "transformer", tensors, config)
    models.write_network(root / "text_encoder", text, ENCODER_CONFIGS[family], "model")
    models.write_network(root / "vae", coder, coder_config)
    models.write_json(root / "scheduler" / "scheduler_config.json", scheduler)
    models.write_json(root / "model_index.json", pipeline)
    return root


_TOWER = {"hidden_size": TOWER_WIDTH, "intermediate_size": 44, "depth": 3, "num_heads": 16}
_TOWER["out_hidden_size"] = TEXT_WIDTH
ENCODER_CONFIGS = {
    NEW: {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": tiny_families.QWEN3_VL_CONFIG,
        "vision_config": {
            **_TOWER,
            "num_position_embeddings": 25,
            "deepstack_visual_indexes": [0, 1, 2],
        },
    },
    OLD: {
        "model_type": "qwen2_5_vl",
        "tie_word_embeddings": True,
        "text_config": {
            "hidden_size": TEXT_WIDTH,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [2, 3, 3],
            },
        },
        "vision_config": _TOWER | {"fullatt_block_indexes": [2]},
    },
}

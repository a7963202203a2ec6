"""Tiny seeded SD1, SD2 and SDXL models, written without PyTorch.

The paths that come back are shared by the whole test run: copy a file before changing it.
"""

import atexit
import json
import math
import re
import shutil
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from calotype.benchmark.shapes import (
    clip_shapes,
    open_clip_shapes,
    prefixed,
    unet_shapes,
    vae_shapes,
)
from calotype.formats.writers import write_safetensors
from calotype.models import names
from calotype.models.sections import CONFIG_KEY

FAMILIES = ("sd1", "sd2", "sdxl")
UNET_WIDTHS = (16, 32, 32)
VAE_WIDTHS = (8, 8, 16, 16)
GROUPS = 4
TEXT_WIDTH = 16
TEXT_LAYERS = 3
_SIZE_WIDTH = 8
_DEPTHS = {"sd1": (1, 1, 0), "sd2": (1, 1, 0), "sdxl": (0, 1, 2)}
_HEADS = {"sd1": 2, "sd2": [1, 2, 2], "sdxl": [1, 2, 4]}
_PREFIXES = {
    "sd1": {"text_encoder": "cond_stage_model.transformer."},
    "sd2": {"text_encoder": "cond_stage_model.model."},
    "sdxl": {
        "text_encoder": "conditioner.embedders.0.transformer.",
        "text_encoder_2": "conditioner.embedders.1.model.",
    },
}
# The layers that write to a residual stream. Every other layer follows a norm.
_LOUD = re.compile(
    r"(input_blocks\.0\.0|out_layers\.3|proj_in|to_out\.0|ff\.net\.2|conv_in|conv2|proj_out"
    r"|out_proj|fc2|c_proj)\.(weight|bias)$"
)


@cache
def scratch():
    path = Path(tempfile.mkdtemp(prefix="calotype-models-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def seeded(shapes, seed=0):
    """Float32 weights that keep activations near 1. Each depends on its name and the seed alone,
    and survives a cast to float16."""
    return {name: _seeded(name, shape, seed) for name, shape in shapes.items()}


def _seeded(name, shape, seed):
    # The legacy generator is the one whose stream numpy promises never to change.
    values = np.random.RandomState([seed, zlib.crc32(name.encode())]).standard_normal(shape)
    if name.endswith("running_var"):
        values = np.exp(values / 2)
    elif len(shape) == 1:
        values = values / 10 + name.endswith(("weight", "scale"))
    elif "embedding" not in name:
        values = values / math.sqrt(math.prod(shape[1:]))
    if name == "decoder.conv_out.weight":
        values = values / 2  # so that few pixels clip
    return values.astype(np.float16).astype(np.float32)


def louder(tensors):
    """Weights that drive every residual stream past 1e6, as the real SDXL VAE's do."""
    return {
        name: values * np.float32(2**21) if _LOUD.search(name) and not _rescales(name) else values
        for name, values in tensors.items()
    }


def _rescales(name):
    """A UNet transformer's last layer reads a stream that is loud already."""
    return "proj_out" in name and "attn_1" not in name


def networks(family, *, inpainting=False, loud=False, seed=0):
    """Each network's tensors under its single-file names, without the prefix."""
    xl = family == "sdxl"
    unet = unet_shapes(
        UNET_WIDTHS,
        _DEPTHS[family],
        1,
        context=TEXT_WIDTH * (2 if xl else 1),
        linear=family != "sd1",
        vector=TEXT_WIDTH + 6 * _SIZE_WIDTH if xl else 0,
        inputs=9 if inpainting else 4,
    )
    shapes = {"denoiser": unet, "vae": vae_shapes(VAE_WIDTHS, 1)}
    for slot, prefix in _PREFIXES[family].items():
        layout = open_clip_shapes if prefix.endswith(".model.") else clip_shapes
        shapes[slot] = layout(TEXT_WIDTH, TEXT_LAYERS)
    tensors = {slot: seeded(layout, seed) for slot, layout in shapes.items()}
    # SDXL reads CLIP's stream without a norm, and attention to keys that large is chaotic.
    for slot in ("denoiser", "vae", *([] if xl else ["text_encoder"])) if loud else ():
        tensors[slot] = louder(tensors[slot])
    return tensors


def configs(family):
    """What shapes cannot tell, in diffusers' words."""
    return {
        "denoiser": {"attention_head_dim": _HEADS[family], "norm_num_groups": GROUPS},
        "vae": {"norm_num_groups": GROUPS},
        **{slot: {"num_attention_heads": 2} for slot in _PREFIXES[family]},
    }


def checkpoint_tensors(family, **options):
    prefixes = {"denoiser": "model.diffusion_model.", "vae": "first_stage_model."}
    prefixes |= _PREFIXES[family]
    return {
        prefixes[slot] + name: values
        for slot, tensors in networks(family, **options).items()
        for name, values in tensors.items()
    }


def metadata(slots):
    return {CONFIG_KEY: json.dumps({"version": 1, **slots})}


def write_checkpoint(path, family, *, dtype=np.float32, markers=(), notes=None, **options):
    """`markers` are empty tensors such as "v_pred"; `notes` is more metadata."""
    tensors = {k: v.astype(dtype) for k, v in checkpoint_tensors(family, **options).items()}
    tensors |= {marker: np.zeros(0, np.float32) for marker in markers}
    header = metadata(configs(family)) | {"modelspec.resolution": "64x64"} | (notes or {})
    return write_safetensors(path, tensors, header)


@cache
def checkpoint(family, **options):
    """A single file, alone in its folder. Options: inpainting, loud, seed, dtype, markers."""
    return write_checkpoint(fresh_folder() / f"tiny-{family}.safetensors", family, **options)


@cache
def part(family, slot, seed=0):
    """One network of `checkpoint(family)` as a file: "denoiser", "vae", "text_encoder", ..."""
    prefix = _PREFIXES[family][slot] if slot == "text_encoder_2" else ""
    tensors = prefixed(prefix, networks(family, seed=seed)[slot])
    header = metadata({slot: configs(family)[slot]})
    return write_safetensors(fresh_folder() / f"tiny-{family}-{slot}.safetensors", tensors, header)


def vae(seed=1):
    """A separate VAE. With seed 0 it is the checkpoints' own."""
    return part("sd1", "vae", seed)


def tiny_vae_tensors(channels=4, width=8):
    """TAESD's layers in diffusers' names; with 32 channels, TAEF2's."""

    def block(pooled=False):
        layers = {f"conv.{n}.weight": (width, width, 3, 3) for n in (0, 2, 4)}
        layers |= {f"conv.{n}.bias": (width,) for n in (0, 2, 4)}
        if pooled and channels == 32:
            layers |= {"pool.1.weight": (4 * width,), "pool.1.bias": (4 * width,)}
            layers["pool.0.weight"] = (4 * width, width, 1, 1)
            layers["pool.3.weight"] = (width, 4 * width, 1, 1)
        return layers

    def conv(outputs, inputs):
        return {"weight": (outputs, inputs, 3, 3), "bias": (outputs,)}

    resample = {"weight": (width, width, 3, 3)}
    encoder = [conv(width, 3), block(), *[resample, *[block()] * 3] * 2, resample]
    encoder += [*[block(True)] * 3, conv(channels, width)]
    decoder = [conv(width, channels), {}, *[block(True)] * 3]
    decoder += [*[{}, resample, *[block()] * 3] * 2, {}, resample, block(), conv(3, width)]
    shapes = {}
    for half, layers in (("encoder", encoder), ("decoder", decoder)):
        for number, layer in enumerate(layers):
            shapes |= prefixed(f"{half}.layers.{number}.", layer)
    tensors = seeded(shapes)
    tensors["decoder.layers.18.weight"] /= 4
    tensors["decoder.layers.18.bias"] += 0.5
    return tensors


@cache
def tiny_vae(channels=4):
    return write_safetensors(
        fresh_folder() / "tiny-autoencoder.safetensors", tiny_vae_tensors(channels)
    )


@cache
def folder(family, *, v_prediction=False, zero_terminal_snr=False, **options):
    """The same weights as `checkpoint(family)`, as diffusers would save them."""
    root, tensors = fresh_folder() / f"tiny-{family}", networks(family, **options)
    unet = tensors["denoiser"]
    renamed = {new: unet[old] for old, new in names.unet_to_diffusers(unet).items()}
    write_network(root / "unet", renamed, _unet_config(family, unet))
    scale = 0.13025 if family == "sdxl" else 0.18215
    write_network(root / "vae", vae_in_diffusers_names(tensors["vae"]), vae_config(4, scale))
    for slot, prefix in _PREFIXES[family].items():
        _write_clip(root / slot, tensors[slot], prefix.endswith(".model."), family)
    scheduler = {
        "beta_schedule": "scaled_linear",
        "beta_start": 0.00085,
        "beta_end": 0.012,
        "prediction_type": "v_prediction" if v_prediction else "epsilon",
        "rescale_betas_zero_snr": zero_terminal_snr,
    }
    write_json(root / "scheduler" / "scheduler_config.json", scheduler)
    pipeline = "StableDiffusionXLPipeline" if family == "sdxl" else "StableDiffusionPipeline"
    write_json(root / "model_index.json", {"_class_name": pipeline})
    return root


def vae_config(channels, scale=1.0):
    return {
        "block_out_channels": VAE_WIDTHS,
        "down_block_types": ["DownEncoderBlock2D"] * len(VAE_WIDTHS),
        "up_block_types": ["UpDecoderBlock2D"] * len(VAE_WIDTHS),
        "layers_per_block": 1,
        "latent_channels": channels,
        "norm_num_groups": GROUPS,
        "scaling_factor": scale,
    }


def vae_in_diffusers_names(tensors):
    last = sum(name.endswith("upsample.conv.weight") for name in tensors)
    rules = (
        (r"\.up\.(\d)", lambda level: f".up_blocks.{last - int(level[1])}"),
        (r"\.down\.", ".down_blocks."),
        (r"\.block\.", ".resnets."),
        (r"(up|down)sample\.", r"\1samplers.0."),
        (r"mid\.block_(\d)", lambda block: f"mid_block.resnets.{int(block[1]) - 1}"),
        (r"attn_1\.([qkv])\.", r"attn_1.to_\1."),
        (r"attn_1\.proj_out", "attn_1.to_out.0"),
        (r"attn_1\.norm", "attn_1.group_norm"),
        (r"mid\.attn_1", "mid_block.attentions.0"),
        ("nin_shortcut", "conv_shortcut"),
        ("norm_out", "conv_norm_out"),
    )
    renamed = {}
    for name, values in tensors.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        renamed[name] = values.reshape(values.shape[:2]) if ".attentions." in name else values
    return renamed


def _unet_config(family, tensors):
    kinds = ["CrossAttn" if depth else "" for depth in _DEPTHS[family]]
    config = configs(family)["denoiser"] | {
        "sample_size": 8,
        "in_channels": tensors["input_blocks.0.0.weight"].shape[1],
        "block_out_channels": UNET_WIDTHS,
        "layers_per_block": 1,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "transformer_layers_per_block": [max(depth, 1) for depth in _DEPTHS[family]],
        "cross_attention_dim": TEXT_WIDTH * len(_PREFIXES[family]),
        "use_linear_projection": family != "sd1",
    }
    if family == "sdxl":
        config["addition_embed_type"] = "text_time"
        config["addition_time_embed_dim"] = _SIZE_WIDTH
        config["projection_class_embeddings_input_dim"] = TEXT_WIDTH + 6 * _SIZE_WIDTH
    return config


def _write_clip(folder, tensors, open_clip, family):
    layers = TEXT_LAYERS - (family == "sd2")  # diffusers drops the layer that SD2 never reads
    renamed = {}
    for name, values in tensors.items():
        name = names.clip_from_open_clip(name) if open_clip else name
        if f".layers.{layers}." in name or (name == "text_projection" and family == "sd2"):
            continue
        if "in_proj_" in name:
            for letter, third in zip("qkv", np.split(values, 3), strict=True):
                renamed[name.replace("in_proj_", f"{letter}_proj.")] = third
        elif name == "text_projection":
            renamed["text_projection.weight"] = values.T
        else:
            renamed[name] = values
    config = {
        "model_type": "clip_text_model",
        "hidden_size": TEXT_WIDTH,
        "intermediate_size": 4 * TEXT_WIDTH,
        "projection_dim": TEXT_WIDTH,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "hidden_act": "gelu" if open_clip else "quick_gelu",
    }
    write_network(folder, renamed, config, "model")


def write_network(folder, tensors, config, stem="diffusion_pytorch_model"):
    write_json(folder / "config.json", config)
    write_safetensors(folder / f"{stem}.safetensors", tensors, {"format": "pt"})


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def fresh_folder():
    return Path(tempfile.mkdtemp(dir=scratch()))

"""Tiny seeded SAM 2 and BiRefNet files, and what PyTorch makes of them."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from calotype.formats.writers import write_safetensors
from calotype.request.marks import Marks
from tests.support import models
from tests.tools.cases import picture

STORED = Path(__file__).with_name("data") / "selection.npz"
SIDE, SIZE = 128, (150, 90)
#: The third stage's windows need padding, and the first stage's width is no multiple of eight.
HIERA = {
    "num_attention_heads_per_stage": [1, 1, 2, 4],
    "window_size_per_stage": [8, 4, 6, 3],
    "global_attention_blocks": [4],
}
SAM_CONFIG = {
    "vision_config": {"backbone_config": HIERA},
    "prompt_encoder_config": {"image_size": SIDE},
    "mask_decoder_config": {"num_attention_heads": 2},
}
MARKS = {
    "point": Marks(at=[(40, 60)]),
    "box": Marks(box=(10, 5, 120, 80)),
    "all": Marks([(40, 60), (70, 3)], [(149, 89)], (10, 5, 120, 80)),
    "many": Marks([(12 * n, 7 * n) for n in range(12)]),
}


def photo(number=0):
    return picture(*SIZE, number)


@cache
def stored():
    with np.load(STORED) as arrays:
        return dict(arrays)


def sam_tensors(shapes=None):
    shapes = shapes or json.loads(stored()["sam shapes"].tobytes())
    tensors = models.seeded(shapes)
    for name, values in tensors.items():
        if "token" in name.split(".")[-2:][0] or "pos_embed" in name or "point_embed" in name:
            values *= 8  # tables, which are not scaled by their inputs
    waves = tensors["shared_image_embedding.positional_embedding"]
    return tensors | {"prompt_encoder.shared_embedding.positional_embedding": waves}


def birefnet_shapes(width=8, depths=(2, 2, 2, 2), heads=1, window=3, inner=8, planes=16):
    """With the published sizes, all 586 tensors of BiRefNet lite."""
    shapes = {}

    def layer(name, *shape, bias=True):
        shapes.update({f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {}))

    def batch_norm(name, channels):
        layer(name, channels)
        shapes.update({f"{name}.running_{each}": (channels,) for each in ("mean", "var")})
        shapes[f"{name}.num_batches_tracked"] = ()

    def decoder_block(name, inputs, outputs):
        layer(f"{name}.conv_in", inner, inputs, 3, 3)
        layer(f"{name}.conv_out", outputs, inner, 3, 3)
        layer(f"{name}.dec_att.global_avg_pool.1", planes, inner, 1, 1, bias=False)
        layer(f"{name}.dec_att.conv1", inner, 5 * planes, 1, 1, bias=False)
        norms = {"bn_in": inner, "bn_out": outputs, "dec_att.bn1": inner}
        for norm, channels in (norms | {"dec_att.global_avg_pool.2": planes}).items():
            batch_norm(f"{name}.{norm}", channels)
        for n, side in enumerate((1, 3, 7, 1)):
            branch = f"{name}.dec_att." + ("aspp1" if n == 3 else f"aspp_deforms.{n}")
            kernel = inner, side, side
            layer(f"{branch}.atrous_conv.offset_conv", 2 * side**2, *kernel)
            layer(f"{branch}.atrous_conv.modulator_conv", side**2, *kernel)
            layer(f"{branch}.atrous_conv.regular_conv", planes, *kernel, bias=False)
            batch_norm(f"{branch}.bn", planes)

    layer("bb.patch_embed.proj", width, 3, 4, 4)
    layer("bb.patch_embed.norm", width)
    for level, depth in enumerate(depths):
        own, stage = width << level, f"bb.layers.{level}"
        layer(f"bb.norm{level}", own)
        for block in (f"{stage}.blocks.{n}" for n in range(depth)):
            layer(f"{block}.norm1", own)
            layer(f"{block}.norm2", own)
            layer(f"{block}.attn.qkv", 3 * own, own)
            layer(f"{block}.attn.proj", own, own)
            layer(f"{block}.mlp.fc1", 4 * own, own)
            layer(f"{block}.mlp.fc2", own, 4 * own)
            biases = (2 * window - 1) ** 2, heads << level
            shapes[f"{block}.attn.relative_position_bias_table"] = biases
            shapes[f"{block}.attn.relative_position_index"] = window**2, window**2
        if level < 3:
            layer(f"{stage}.downsample.norm", 4 * own)
            layer(f"{stage}.downsample.reduction", 2 * own, 4 * own, bias=False)

    decoder_block("squeeze_module.0", 30 * width, 16 * width)
    seen = [max(n * width // 4, 8) for n in (1, 2, 4, 8, 8)]
    for number, (tiles, outputs) in enumerate(zip((1, 16, 64, 256, 1024), seen, strict=True), 1):
        layer(f"decoder.ipt_blk{number}.conv1", inner, 3 * tiles, 3, 3)
        layer(f"decoder.ipt_blk{number}.conv_out", outputs, inner, 3, 3)
    for level in range(4):
        own, number = width << level, level + 1
        decoder_block(f"decoder.decoder_block{number}", 2 * own + seen[number], own)
        if level:
            layer(f"decoder.lateral_block{number}.conv", own, own, 1, 1)
            layer(f"decoder.conv_ms_spvn_{number}", 1, own, 1, 1)
            layer(f"decoder.gdt_convs_{number}.0", 16, own, 3, 3)
            batch_norm(f"decoder.gdt_convs_{number}.1", 16)
            layer(f"decoder.gdt_convs_pred_{number}.0", 1, 16, 1, 1)
            layer(f"decoder.gdt_convs_attn_{number}.0", 1, 16, 1, 1)
    layer("decoder.conv_out1.0", 1, width + seen[0], 1, 1)
    return shapes


def birefnet_tensors():
    tensors = models.seeded({name: shape for name, shape in birefnet_shapes().items() if shape})
    for name, values in tensors.items():
        if name.endswith(("offset_conv.weight", "bias_table")):
            values *= 2
        elif name.startswith("decoder.ipt_blk1.conv_out"):
            values /= 4  # or this shortcut would drown out all the rest
    return tensors


def write(path, tensors, config):
    return write_safetensors(path, tensors, models.metadata({"": config}))


@cache
def sam_file():
    return write(models.fresh_folder() / "sam.safetensors", sam_tensors(), SAM_CONFIG)


@cache
def birefnet_file():
    path = models.fresh_folder() / "birefnet.safetensors"
    return write(path, birefnet_tensors(), {"image_size": SIDE})

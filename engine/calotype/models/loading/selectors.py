"""Recognises the networks that select: SAM 2 for objects, and BiRefNet for a picture's subject."""

import re
from collections.abc import Mapping

from calotype.formats.tensors import Parameter, Stacked, StoredTensor
from calotype.models.family import require_whole_layers
from calotype.models.names import respelt
from calotype.models.sections import Section, Signatures, Unsupported, refuse_matching
from calotype.models.tool import Tool

_OTHER_SELECTORS: Signatures = (
    ("a first-generation SAM", ("image_encoder.neck.0.", "mask_decoder.iou_token.")),
    ("a first-generation SAM", ("vision_encoder.neck.conv1.", "mask_decoder.iou_token.")),
)
_OTHER_REMOVERS: Signatures = (("an IS-Net or U²-Net background remover", ("stage1.rebnconvin.",)),)
_SAM_SIZES = {12: "tiny", 16: "small", 24: "base+", 48: "large"}  # by their blocks
_SWIN_SIZES = {96: "BiRefNet lite"}
_FOR_VIDEO = re.compile(
    r"memory_|mask_downsample\.|(no_)?obj(ect)?_p(oin)?t|temporal_|occlusion_|no_memory_pos"
    r"|maskmem_|no_mem_pos|no_obj_|mask_decoder\.pred_obj_score_head\."
)
_FOR_TRAINING = re.compile(
    r"decoder\.(conv_ms_spvn|gdt_convs_pred)_|.*\.(num_batches_tracked|relative_position_index)$"
)
_COMPILED = re.compile(r"^_orig_mod\.")
_MASK_LAYERS = {0: "conv1", 1: "layer_norm1", 3: "conv2", 4: "layer_norm2", 6: "conv3"}
#: From the authors' names to transformers', applied in turn.
_RENAMES = (
    (r"^image_encoder\.trunk", "vision_encoder.backbone"),
    (r"^image_encoder\.neck\.convs\.(\d)\.conv", r"vision_encoder.neck.convs.\1"),
    (r"^sam_", ""),
    (r"^no_mem_embed", "no_memory_embedding"),
    (r"patch_embed\.proj\.", "patch_embed.projection."),
    (r"\.norm(\d|_final_attn)\.", r".layer_norm\1."),
    (r"\.out_proj\.", ".o_proj."),
    (r"(\.mlp|_head|_mlps\.\d)\.layers\.0\.", r"\1.proj_in."),
    (r"(\.mlp)\.layers\.1\.", r"\1.proj_out."),
    (r"(_head|_mlps\.\d)\.layers\.1\.", r"\1.layers.0."),
    (r"(_head|_mlps\.\d)\.layers\.2\.", r"\1.proj_out."),
    (r"output_upscaling\.0", "upscale_conv1"),
    (r"output_upscaling\.1", "upscale_layer_norm"),
    (r"output_upscaling\.3", "upscale_conv2"),
    (r"pe_layer\.positional_encoding_gaussian_matrix", "shared_embedding.positional_embedding"),
    *((rf"mask_downscaling\.{n}", f"mask_embed.{name}") for n, name in _MASK_LAYERS.items()),
)


def recognise(section: Section) -> Tool | None:
    refuse_matching(section, _OTHER_SELECTORS, "Choose SAM 2.1.")
    refuse_matching(section, _OTHER_REMOVERS, "Choose BiRefNet.")
    for prefix in ("", "model."):
        if section.has(f"{prefix}image_encoder.trunk.") and section.has(f"{prefix}sam_mask_"):
            own = {name.removeprefix(prefix): each for name, each in section.tensors.items()}
            return _sam(section, _renamed(own))
    if section.has("vision_encoder.backbone.pos_embed_window") and section.has("mask_decoder."):
        return _sam(section, section.tensors)
    if any(section.has(f"{prefix}squeeze_module.") for prefix in ("", "_orig_mod.")):
        return _birefnet(section)
    return None


def _sam(section: Section, everything: Mapping[str, Parameter]) -> Tool:
    tensors = {name: each for name, each in everything.items() if not _FOR_VIDEO.match(name)}
    require_whole_layers(tensors, r"(?!.*(_tokens?|point_embed|no_mask_embed)\.).*\.(weight|bias)$")
    blocks = sum(name.endswith(".attn.qkv.weight") for name in tensors)
    variant = f"SAM 2 {_SAM_SIZES.get(blocks, '')}".strip()
    return Tool("selector", section.path, tensors, variant, config=section.config)


def _renamed(own: Mapping[str, StoredTensor]) -> dict[str, Parameter]:
    tensors: dict[str, Parameter] = {respelt(name, _RENAMES): t for name, t in own.items()}
    points = [f"prompt_encoder.point_embeddings.{n}.weight" for n in range(4)]
    tensors["prompt_encoder.point_embed.weight"] = Stacked(tuple(own[f"sam_{n}"] for n in points))
    waves = tensors["prompt_encoder.shared_embedding.positional_embedding"]
    tensors["shared_image_embedding.positional_embedding"] = waves
    return {name: tensor for name, tensor in tensors.items() if name not in points}


def _birefnet(section: Section) -> Tool:
    named = ((_COMPILED.sub("", name), each) for name, each in section.tensors.items())
    tensors = {name: each for name, each in named if not _FOR_TRAINING.match(name)}
    if not any(name.endswith("relative_position_bias_table") for name in tensors):
        raise Unsupported(section.path, "a BiRefNet without a Swin backbone", "Choose another.")
    unbiased = r"regular_conv|reduction|dec_att\.conv1|global_avg_pool\.1"
    require_whole_layers(tensors, rf"(?!.*({unbiased})\.weight).*\.(weight|bias)$")
    variant = _SWIN_SIZES.get(tensors["bb.patch_embed.proj.weight"].shape[0], "BiRefNet")
    return Tool("background-remover", section.path, tensors, variant, config=section.config)

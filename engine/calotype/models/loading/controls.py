"""Tells ControlNets and IP-Adapters apart, and gives them the names of the network they steer."""

import re
from collections.abc import Mapping
from dataclasses import replace

from calotype.formats.tensors import StoredTensor
from calotype.models import names
from calotype.models.families import flux1, z_image
from calotype.models.families.unets import FAMILY_BY_CONTEXT
from calotype.models.family import require_whole_layers
from calotype.models.sections import Section, Signatures, Unsupported, refuse_matching
from calotype.models.tool import Tool

_ADVICE = (
    "Choose a ControlNet for SD1, SD2, SDXL, FLUX.1 or Z-Image, or an IP-Adapter for SD1 or SDXL."
)
_OTHERS: Signatures = (
    ("a Control-LoRA", ("lora_controlnet",)),
    ("a ControlNet stored as its difference from a checkpoint", ("difference", "zero_convs.")),
    ("a ControlNet-LLLite", ("lllite_unet_",)),
    ("a ControlNet-XS", ("ctrl_conv_in.",)),
    ("a T2I-Adapter", ("adapter.body.", "adapter.conv_in.")),
    ("a T2I-Adapter", ("body.0.block1.", "conv_in.")),
    ("an XLabs ControlNet for FLUX.1", ("input_hint_block.", "double_blocks.")),
    ("an XLabs ControlNet for FLUX.1", ("input_hint_block.", "transformer_blocks.")),
    ("a ControlNet for Stable Diffusion 3", ("controlnet_blocks.", "pos_embed_input.proj.")),
    ("a ControlNet for Qwen-Image", ("controlnet_blocks.", "txt_norm.")),
    ("a ControlNet for Qwen-Image", ("controlnet_blocks.0.y_rms.",)),
    ("an XLabs IP-Adapter for FLUX.1", ("ip_adapter_proj_model.",)),
    ("a FaceID IP-Adapter", ("ip_adapter.0.to_q_lora.",)),
    ("a FaceID IP-Adapter", ("ip_adapter.", "image_proj.perceiver_resampler.")),
    ("a full-face or FaceID IP-Adapter", ("ip_adapter.", "image_proj.proj.0.")),
    ("an IP-Adapter for a transformer", ("ip_adapter.0.",)),
)
_DIFFUSERS_NAMES = (
    (r"controlnet_cond_embedding\.conv_in", "input_hint_block.0"),
    (
        r"controlnet_cond_embedding\.blocks\.(\d+)",
        lambda n: f"input_hint_block.{2 * int(n[1]) + 2}",
    ),
    (r"controlnet_down_blocks\.(\d+)", r"zero_convs.\1.0"),
    (r"controlnet_mid_block", "middle_block_out.0"),
)
_BIASED_LAYERS = r"(time_embed|label_emb|zero_convs|\w+_blocks?|\w+_out)\.(?!.*\.to_[qkv]\.)"
_PROMAX_TYPES = 8


def recognise(section: Section) -> Tool | None:
    bare = {name.removeprefix("control_model."): t for name, t in section.tensors.items()}
    section = replace(section, tensors=bare)
    refuse_matching(section, _OTHERS, _ADVICE)
    if section.has("ip_adapter."):
        return _ip_adapter(section)
    if section.has("zero_convs.") or section.has("controlnet_down_blocks."):
        return _for_unet(section)
    if section.has("controlnet_x_embedder.") and section.has("time_text_embed.text_embedder."):
        return _for_flux1(section)
    if section.has("control_all_x_embedder.") and not section.has("layers."):
        return _for_z_image(section)
    if any(map(section.has, ("controlnet_", "control_layers.", "input_hint_block."))):
        raise Unsupported(section.path, "a ControlNet for another kind of model", _ADVICE)
    return None


def _for_unet(section: Section) -> Tool:
    tensors = section.tensors if section.has("zero_convs.") else _from_diffusers(section.tensors)
    require_whole_layers(tensors, _BIASED_LAYERS)
    # Only the name tells that a single file's outputs are meant to be averaged over the picture.
    if section.config.get("global_pool_conditions") or "_shuffle" in section.path.name:
        raise Unsupported(section.path, "a shuffle ControlNet", "Use an IP-Adapter for a style.")
    if tensors["input_hint_block.0.weight"].shape[1] != 3:
        raise Unsupported(section.path, "a ControlNet whose map is no RGB picture", _ADVICE)
    if section.config.get("controlnet_conditioning_channel_order") == "bgr":
        raise Unsupported(section.path, "a ControlNet that reads its map as BGR", _ADVICE)
    keys = (t.shape[1] for name, t in tensors.items() if name.endswith(".attn2.to_k.weight"))
    family = FAMILY_BY_CONTEXT.get(next(keys, 0))
    if "label_emb.0.0.weight" in tensors:
        family = "sdxl"
    variant = ""
    if types := tensors.get("task_embedding"):
        variant = "Union ProMax" if types.shape[0] >= _PROMAX_TYPES else "Union"
    return Tool("controlnet", section.path, tensors, variant, family)


def _from_diffusers(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    inner = sum(bool(re.match(r"controlnet_cond_embedding\.blocks\..*weight", n)) for n in tensors)
    last = r"controlnet_cond_embedding\.conv_out", f"input_hint_block.{2 * inner + 2}"
    renamed = names.unet_from_diffusers(tensors).items()
    return {names.respelt(new, (last, *_DIFFUSERS_NAMES)): tensors[old] for old, new in renamed}


def _for_flux1(section: Section) -> Tool:
    tensors = names.canonical(flux1.DIFFUSERS, section.tensors)
    require_whole_layers(tensors, r"(?!.*_norm\.|controlnet_mode_)")
    if tensors["controlnet_x_embedder.weight"].shape != tensors["img_in.weight"].shape:
        raise Unsupported(section.path, "an inpainting ControlNet for FLUX.1", _ADVICE)
    variant = ""
    if "controlnet_mode_embedder.weight" in tensors:
        variant = "Union"
    elif "controlnet_blocks.5.weight" in tensors and not section.has("controlnet_single_blocks."):
        variant = "Union Pro 2.0"  # those for one kind of map have fewer blocks
    return Tool("controlnet", section.path, tensors, variant, "flux1")


def _for_z_image(section: Section) -> Tool:
    if not section.has("control_noise_refiner.0.after_proj."):
        name = "version 1 of Z-Image's Fun ControlNet"
        raise Unsupported(section.path, name, "Choose version 2.1.")
    bare = {name.removeprefix("control_"): tensor for name, tensor in section.tensors.items()}
    tensors = names.canonical(z_image.DIFFUSERS, bare)
    require_whole_layers(tensors, r"x_embedder\.|.*(_proj|_modulation\.0)\.")
    use = "Tile" if "tile" in section.path.stem.lower() else "Union"
    size = "" if "layers.3.after_proj.weight" in tensors else " lite"
    return Tool("controlnet", section.path, tensors, f"{use} 2.1{size}", "z-image")


def _ip_adapter(section: Section) -> Tool:
    tensors = section.tensors
    family = FAMILY_BY_CONTEXT.get(tensors["ip_adapter.1.to_k_ip.weight"].shape[1])
    require_whole_layers(tensors, r"image_proj\.(proj|norm|layers\.\d+\.(0\.norm|1\.0\.))")
    variant = "plus" if "image_proj.latents" in tensors else ""
    return Tool("ip-adapter", section.path, tensors, variant, family)

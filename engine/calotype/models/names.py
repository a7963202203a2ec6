"""The same tensors under the names of different programs.

Parts use ldm's names for UNets and VAEs, and transformers' names for CLIP.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

_UNET_ENDS = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "time_embed.cond_proj": "time_embedding.cond_proj",
    "label_emb.0.0": "add_embedding.linear_1",
    "label_emb.0.2": "add_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}
_UNET_MIDDLE = {
    "middle_block.0": "mid_block.resnets.0",
    "middle_block.1": "mid_block.attentions.0",
    "middle_block.2": "mid_block.resnets.1",
}
_RESIDUAL_LAYERS = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
}

#: (OpenCLIP, transformers). OpenCLIP also fuses q, k and v into `attn.in_proj_*`.
OPEN_CLIP_NAMES = (
    ("transformer.resblocks.", "text_model.encoder.layers."),
    ("token_embedding.", "text_model.embeddings.token_embedding."),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("ln_final.", "text_model.final_layer_norm."),
    (".ln_1.", ".layer_norm1."),
    (".ln_2.", ".layer_norm2."),
    (".attn.", ".self_attn."),
    (".c_fc.", ".fc1."),
    (".c_proj.", ".fc2."),
)

_VAE_NAMES = (  # diffusers -> ldm
    (r"down_blocks\.(\d+)\.resnets", r"down.\1.block"),
    (r"down_blocks\.(\d+)\.downsamplers\.0", r"down.\1.downsample"),
    (r"\.resnets(?=\.\d+\.)(?<!mid_block\.resnets)", ".block"),
    (r"upsamplers\.0", "upsample"),
    (r"mid_block\.resnets\.0", "mid.block_1"),
    (r"mid_block\.resnets\.1", "mid.block_2"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"attn_1\.group_norm", "attn_1.norm"),
    (r"attn_1\.(?:to_([qkv])|(q)uery|(k)ey|(v)alue)\.", r"attn_1.\1\2\3\4."),
    (r"attn_1\.(to_out\.0|proj_attn)", "attn_1.proj_out"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
    (r"^(?:en|de)coder\.((?:post_)?quant_conv)", r"\1"),  # where BFL's FLUX.2 code keeps them
)


def unet_to_diffusers(names: Collection[str]) -> dict[str, str]:
    """For all the ldm names of a UNet, each one's diffusers name."""
    modules = _UNET_ENDS | _UNET_MIDDLE
    for side, target, resampler in (("input", "down", "op"), ("output", "up", "conv")):
        level = index = 0
        for block, slot in _numbers(names, rf"{side}_blocks\.(\d+)\.(\d+)\."):
            module, place = f"{side}_blocks.{block}.{slot}", f"{target}_blocks.{level}"
            if f"{module}.{resampler}.weight" in names:
                modules[f"{module}.{resampler}"] = f"{place}.{target}samplers.0.conv"
                level, index = level + 1, 0
            elif f"{module}.in_layers.0.weight" in names:
                modules[module] = f"{place}.resnets.{index}"
                index += 1
            elif slot:
                modules[module] = f"{place}.attentions.{index - 1}"
    return _renamed(names, modules, _RESIDUAL_LAYERS)


def unet_from_diffusers(names: Collection[str]) -> dict[str, str]:
    """For all the diffusers names of a UNet, each one's ldm name."""
    modules = _inverse(_UNET_ENDS | _UNET_MIDDLE)
    for side, source, block in (("input", "down", 1), ("output", "up", 0)):
        for (level,) in _numbers(names, rf"{source}_blocks\.(\d+)\."):
            place, slots = f"{source}_blocks.{level}", 0
            for (index,) in _numbers(names, rf"{place}\.resnets\.(\d+)\."):
                modules[f"{place}.resnets.{index}"] = f"{side}_blocks.{block}.0"
                modules[f"{place}.attentions.{index}"] = f"{side}_blocks.{block}.1"
                slots = 1 + (f"{place}.attentions.{index}.norm.weight" in names)
                block += 1
            if f"{place}.downsamplers.0.conv.weight" in names:
                modules[f"{place}.downsamplers.0.conv"] = f"input_blocks.{block}.0.op"
                block += 1
            modules[f"{place}.upsamplers.0"] = f"output_blocks.{block - 1}.{slots}"
    return _renamed(names, modules, _inverse(_RESIDUAL_LAYERS))


def vae_from_diffusers(names: Collection[str]) -> dict[str, str]:
    """Each name's ldm name. ldm names stay as they are."""
    # ldm numbers the decoder's levels from the picture's end, diffusers from the latent's.
    last = len(_numbers(names, r"decoder\.up_blocks\.(\d+)\.")) - 1
    return {name: _vae_name(name, last) for name in names}


@lru_cache(4096)  # a scan meets the same names in every checkpoint
def _vae_name(name: str, last_level: int) -> str:
    name = re.sub(r"up_blocks\.(\d+)", lambda level: f"up.{last_level - int(level[1])}", name)
    for pattern, replacement in _VAE_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def clip_from_open_clip(name: str) -> str:
    for open_clip, transformers in OPEN_CLIP_NAMES:
        name = name.replace(open_clip, transformers)
    return name


def clip_to_open_clip(name: str) -> str:
    for open_clip, transformers in OPEN_CLIP_NAMES:
        name = name.replace(transformers, open_clip)
    return name


def _numbers(names: Iterable[str], pattern: str) -> list[tuple[int, ...]]:
    matches = filter(None, map(re.compile(pattern).match, names))
    return sorted({tuple(map(int, match.groups())) for match in matches})


def _inverse(mapping: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in mapping.items()}


def _renamed(
    names: Iterable[str], modules: Mapping[str, str], layers: Mapping[str, str]
) -> dict[str, str]:
    """Replaces each name's module and, directly below that, its layer. Strangers are kept."""
    renamed = {}
    for name in names:
        words = name.split(".")
        renamed[name] = name
        for length in range(1, len(words)):
            if module := modules.get(".".join(words[:length])):
                layer = ".".join(words[length:-1])
                renamed[name] = ".".join(
                    filter(None, (module, layers.get(layer, layer), words[-1]))
                )
                break
    return renamed

"""Which model a LoRA was trained on, judged by its layers' names and sizes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from calotype.adapters.lora.layers import Layer


@dataclass(frozen=True)
class Origin:
    family: str | None  # None for a model that Calotype does not run
    title: str


SD1, SD2, SDXL = Origin("sd1", "SD1"), Origin("sd2", "SD2"), Origin("sdxl", "SDXL")
FLUX1, Z_IMAGE = Origin("flux1", "FLUX.1"), Origin("z-image", "Z-Image")
KLEIN = Origin("flux2-klein", "FLUX.2 klein")
_KLEIN_4B, _KLEIN_9B = (Origin(KLEIN.family, f"{KLEIN.title} {size}") for size in ("4B", "9B"))
TITLES = {origin.family: origin.title for origin in (SD1, SD2, SDXL, FLUX1, KLEIN, Z_IMAGE)}

_UNET = r"(?:input|output|middle|down|up|mid)_blocks?_"
_DOUBLE = r"(?:double|transformer)_blocks_"
_SINGLE = r"single_(?:transformer_)?blocks_"
_FLUX_BLOCK = rf"(?:{_DOUBLE}|{_SINGLE})\d+_"
_QUERY = r"(?:img_attn_qkv|attn_to_[qkv]|attn_to_qkv\w*|linear1)"
_FLUX2_ONLY = (
    r"(?:\w+_stream_modulation\w*|\w+_ff(?:_context)?_linear_\w+|\w+_to_qkv_mlp_proj"
    r"|single_transformer_blocks_\d+_attn_to_out)"
)

#: Tested in order against one line per layer, "name ROWSxCOLUMNS". Each clue is conclusive.
_CLUES = (
    (Origin(None, "Stable Diffusion 3"), rf"joint_blocks_|{_DOUBLE}\w+ \d+x(?:1536|2432)$"),
    (
        Origin(None, "Qwen-Image"),
        r"transformer_blocks_(?:\d+_(?:img|txt)_m(?:lp|od)|[4-5]\d_attn_)",
    ),
    (Origin(None, "HunyuanVideo"), r"double_blocks_\d+_img_(?:mlp_fc1|mod_linear)"),
    (Origin(None, "HiDream"), r"double_stream_blocks_"),
    (Origin(None, "Chroma"), r"distilled_guidance_layer"),
    (Origin(None, "Wan, Cosmos or Anima"), r"(?:net_)?blocks_\d+_(?:(?:self|cross)_attn|attn[12])"),
    (Origin(None, "PixArt, Sana or LTX-Video"), r"transformer_blocks_\d+_attn[12]_"),
    (Origin(None, "Lumina 2"), r"layers_\d+_att\w+ \d+x2304$"),
    (Origin(None, "FLUX.2 dev"), rf"{_FLUX_BLOCK}{_QUERY} \d+x6144$"),
    (Origin(None, "the SDXL refiner"), r"\w+_attn2_to_[kv] (?:768|1536)x1280$"),
    (Z_IMAGE, r"(?:layers|\w+_refiner)_\d+_(?:attention|feed_forward|adaLN_modulation)_"),
    (_KLEIN_9B, rf"{_FLUX_BLOCK}{_QUERY} \d+x4096$"),
    (_KLEIN_4B, rf"{_FLUX2_ONLY} \d+x3072$|{_FLUX_BLOCK}(?:\w+_mlp_0 18432|linear1 27648)x3072$"),
    (KLEIN, rf"{_FLUX2_ONLY} "),
    (FLUX1, rf"{_FLUX_BLOCK}(?:\w+_mod_lin|modulation_lin|norm1?_linear|ff_net_\w+|proj_mlp) "),
    (FLUX1, rf"{_FLUX_BLOCK}(?:\w+_mlp_0 12288x3072|linear1 21504x3072|linear2 3072x15360)$"),
    (FLUX1, rf"(?:{_DOUBLE}(?:[5-9]|1\d)|{_SINGLE}[23]\d)_{_QUERY} \d+x3072$"),
    (FLUX1, r"single_transformer_blocks_\d+_(?:attn_to_[qkv]|proj_out) |encoder_block_\d+_layer_"),
    (SD1, r"\w+_attn2_to_[kv] (?:320|640|1280)x768$"),
    (SD2, r"\w+_attn2_to_[kv] (?:320|640|1280)x1024$|encoder_layers_\w+ 1024x1024$"),
    (SDXL, r"\w+_attn2_to_[kv] (?:640|1280)x2048$|encoder_layers_\w+ 1280x1280$"),
    (SDXL, rf"{_UNET}\w+_transformer_blocks_[1-9]\w+ (?:640|1280)x|label_emb_|add_embedding_"),
)

#: Trainers write stale defaults into metadata, so it only settles what the layers leave open.
_CLAIMS = (
    (KLEIN, _FLUX_BLOCK, r"klein"),
    (FLUX1, _FLUX_BLOCK, r"flux[-._]?1"),
    (SDXL, _UNET, r"sdxl|diffusion-xl"),
    (SD2, _UNET, r"sd_v2|diffusion-v2"),
    (SD1, _UNET, r"sd_v1|diffusion-v1"),
)


def origin_of(layers: Iterable[Layer], metadata: Mapping[str, Any]) -> Origin | None:
    """None where nothing in the file is conclusive."""
    listing = "\n".join(
        f"{layer.flat_name[:120]} {'x'.join(map(str, adapter.delta.shape))}"
        for layer in layers
        for adapter in layer.adapters
    )

    def holds(clue: str) -> bool:
        return re.search(f"^(?:{clue})", listing, re.MULTILINE) is not None

    claim = f"{metadata.get('modelspec.architecture')} {metadata.get('ss_base_model_version')}"
    claimed = (
        origin for origin, clue, said in _CLAIMS if re.search(said, claim, re.I) and holds(clue)
    )
    return next((origin for origin, clue in _CLUES if holds(clue)), None) or next(claimed, None)

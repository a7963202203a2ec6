"""How trainers name a LoRA's tensors.

Some flatten dots to underscores, which cannot be undone. So every name is flattened, the model's
own too, and the two are compared that way.
"""

import re
from typing import Literal

Scope = Literal["denoiser", "text", "second_text"]

_ADAPTER_NAME = r"(?:\.[\w-]+)?"  # PEFT's `.default`
_LEAD_IN = r"(?:\.lora_|[._]lora\.|\.lora_linear_layer\.|\.)"
_SLOTS = {
    "down": rf"{_LEAD_IN}down\.weight|\.lora_A(?:{_ADAPTER_NAME}\.weight)?",
    "up": rf"{_LEAD_IN}up\.weight|\.lora_B(?:{_ADAPTER_NAME}\.weight)?",
    "mid": r"\.lora_mid\.weight",
    "up_bias": rf"\.lora_B{_ADAPTER_NAME}\.bias",
    "alpha": r"\.alpha",
    "dora_scale": r"\.dora_scale",
    "magnitude": rf"\.magnitude|\.lora_magnitude_vector{_ADAPTER_NAME}(?:\.weight)?",
    "diff": r"\.diff|\.w_norm",
    "diff_b": r"\.diff_b|\.b_norm",
    "lycoris": r"\.(?:hada_(?:w[12]_[ab]|t[12])|lokr_(?:w[12](?:_[ab])?|t2))",
}
_ENDINGS = "|".join(f"(?P<{slot}>{ending})" for slot, ending in _SLOTS.items())
_SUFFIX = re.compile(rf"(?=\.\D|_lora)(?:{_ENDINGS})$")
_LONGEST_SUFFIX = 80

_PREFIX = re.compile(
    r"""
    (?:lora_|lycoris_|base_model_model_)*
    (?:
        (?P<second_text> te[23]_ | text_encoder_[23]_ | (?:text_encoders_)?(?:clip_g|t5xxl)_ )
      | (?P<text> te1?_ | text_encoder_ | text_encoders_(?:clip_[lh]|llm|qwen3(?:vl)?_\d+b)_
                | clip_l_ | (?=text_model_|encoder_(?:block|layers)_|model_layers_) )
      | (?:model_)?diffusion_model_ | unet_+
    )?
    (?:transformer_(?!blocks_))?
    (?:base_model_model_)?
    (?:net_(?=blocks_|llm_adapter_|final_layer_))?
    """,
    re.VERBOSE,
)
_RESPELLINGS = (
    (r"processor_(qkv|proj)_lora1$", r"img_attn_\1"),  # XLabs
    (r"processor_(qkv|proj)_lora2$", r"txt_attn_\1"),
    (r"^single_blocks_(\d+)_processor_qkv$", r"single_transformer_blocks_\1_attn_to_qkv"),
    (r"^single_blocks_(\d+)_processor_proj$", r"single_blocks_\1_linear2"),
    (r"_processor_", "_"),  # diffusers before PEFT
    (r"(attn[12]_to_out)$", r"\1_0"),
    (r"self_attn_to_([qkv]|out)$", r"self_attn_\1_proj"),
    (r"^(?:text_|model_language_|language_)?model_", ""),  # a text encoder's wrapper class
)
_RESPELLED = [(re.compile(pattern), replacement) for pattern, replacement in _RESPELLINGS]


def split_slot(name: str) -> tuple[str, str]:
    """A tensor's layer, and its part in that layer: "down", "alpha", "hada_w1_a"; "" if unknown."""
    match = _SUFFIX.search(name, max(len(name) - _LONGEST_SUFFIX, 0))
    if match is None:
        return re.sub(r"\.(weight|bias|scale)$", "", name), ""
    slot = match[0][1:] if match.lastgroup == "lycoris" else str(match.lastgroup)
    return name[: match.start()], slot


def locate(layer: str) -> tuple[Scope, str]:
    """Which network a LoRA's layer is for, and its flat name within that."""
    flat = layer.replace("_orig_mod.", "").replace("__orig_mod", "").replace(".", "_")
    prefix = _PREFIX.match(flat)
    assert prefix  # it may be empty
    scope: Scope = "denoiser" if prefix["text"] is None else "text"
    return "second_text" if prefix["second_text"] else scope, flatten(flat[prefix.end() :])


def flatten(layer: str) -> str:
    flat = layer.replace(".", "_")
    for pattern, replacement in _RESPELLED:
        if pattern.search(flat):  # several times faster than a substitution that finds nothing
            flat = pattern.sub(replacement, flat)
    return flat

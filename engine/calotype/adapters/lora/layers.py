"""How trainers name a LoRA's tensors, and those tensors gathered by the layer that they change.

Some flatten dots to underscores, which cannot be undone. So every name is flattened, the model's
own too, and the two are compared that way.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from calotype.adapters.lora.adapters import Adapter, Configured, Malformed, read_adapters
from calotype.formats.limits import Unusable
from calotype.formats.tensors import StoredTensor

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
MAX_LAYERS = 4096
_DEEPEST = 16  # words in a layer's name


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


@dataclass(frozen=True)
class LoraLayer:
    name: str  # as the file has it
    scope: Scope
    flat_name: str
    adapters: tuple[Adapter, ...]  # none if its tensors are not understood


def read_layers(
    tensors: Mapping[str, StoredTensor], config: Mapping[str, Any], identity: Hashable
) -> list[LoraLayer]:
    """Every tensor ends up in some layer, so that none goes unreported."""
    grouped: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    for name in sorted(tensors):
        layer, slot = split_slot(name)
        if slot and slot in grouped[layer]:  # a second PEFT adapter in the same file
            layer, slot = name, ""
        grouped[layer][slot] = tensors[name]
        if len(grouped) > MAX_LAYERS:
            raise Unusable(
                f"has more than {MAX_LAYERS:,} layers, far above any real LoRA. Choose another."
            )
    layers = []
    for name, slots in grouped.items():
        try:
            adapters = [] if "" in slots else read_adapters(slots, _configured(config, name))
        except Malformed:
            adapters = []
        named = (replace(each, identity=(identity, name, n)) for n, each in enumerate(adapters))
        layers.append(LoraLayer(name, *locate(name), tuple(named)))
    return layers


def _configured(config: Mapping[str, Any], layer: str) -> Configured:
    """diffusers prefixes each key with its network. Patterns are taken as plain endings."""
    if not config:
        return Configured()
    words = layer.split(".")
    endings = [".".join(words[-count:]) for count in range(min(len(words), _DEEPEST), 0, -1)]

    def setting(key: str) -> Any:
        return config.get(f"{words[0]}.{key}", config.get(key))

    def number(value: object, exceptions: object) -> float | None:
        if isinstance(exceptions, dict):
            keys = (key for ending in endings for key in (ending, f"^{ending}"))
            value = next((exceptions[key] for key in keys if key in exceptions), value)
        return float(value) if isinstance(value, int | float) and abs(value) < 1e30 else None

    return Configured(
        number(setting("lora_alpha") or setting("alpha"), setting("alpha_pattern")),
        number(setting("r"), setting("rank_pattern")),
        setting("use_rslora") is True,
    )

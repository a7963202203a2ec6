"""Which model a LoRA was trained on, judged by its layers' names and sizes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from calotype.adapters.lora.layers import LoraLayer
from calotype.models import FAMILIES
from calotype.models.families.flux_blocks import DOUBLE
from calotype.models.family import LoraSignature


@dataclass(frozen=True)
class Origin:
    family: str | None  # None for a model that Calotype does not run
    title: str

    @classmethod
    def of(cls, family: str) -> "Origin":
        return cls(family, FAMILIES[family].lora.title)


#: Models that Calotype does not run. Most have layers that match a family's signatures.
_FOREIGN = {
    "Stable Diffusion 3": rf"joint_blocks_|{DOUBLE}\w+ \d+x(?:1536|2432)$",
    "HunyuanVideo": r"double_blocks_\d+_img_(?:mlp_fc1|mod_linear)",
    "HiDream": r"double_stream_blocks_",
    "Chroma": r"distilled_guidance_layer",
    "Wan or Cosmos": r"(?:net_)?blocks_\d+_(?:(?:self|cross)_attn|attn[12])",
    "PixArt, Sana or LTX-Video": r"transformer_blocks_\d+_attn[12]_",
    "Lumina 2": r"layers_\d+_att\w+ \d+x2304$",
    "Ideogram 4": r"layers_\d+_attention_\w+ \d+x4608$",
    "MOSS-Image": r"layers_\d+_proj_(?:qkv|[qkvo]|ffn_up_gate|ffn_down) ",
    "the SDXL refiner": r"\w+_attn2_to_[kv] (?:768|1536)x1280$",
}


def origin_of(layers: Iterable[LoraLayer], metadata: Mapping[str, Any]) -> Origin | None:
    """None where nothing in the file is conclusive."""
    listing = "".join(
        f"\n{layer.flat_name[:120]} {'x'.join(map(str, adapter.delta.shape))}"
        for layer in layers
        for adapter in layer.adapters
    )
    claim = f"{metadata.get('modelspec.architecture')} {metadata.get('ss_base_model_version')}"
    for origin, signature in _signatures():
        # A search skips to a literal line break, where it would try `^` at every character.
        if re.search(signature.claim, claim, re.I) and re.search(
            f"\n(?:{signature.pattern})", listing, re.M
        ):
            return origin
    return None


def _signatures() -> list[tuple[Origin, LoraSignature]]:
    """Surest first. Trainers write stale defaults into metadata, so their claims come last."""
    own = [
        (Origin(family.name, signature.title or family.lora.title), signature)
        for family in FAMILIES.values()
        for signature in family.lora.signatures
    ]
    unique = [(origin, each) for origin, each in own if each.unique]
    foreign = [(Origin(None, title), LoraSignature(pattern)) for title, pattern in _FOREIGN.items()]
    shared = [(origin, each) for origin, each in own if not each.unique]
    return unique + foreign + sorted(shared, key=lambda pair: bool(pair[1].claim))

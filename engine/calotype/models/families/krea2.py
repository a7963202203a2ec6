"""Krea 2, Turbo and Raw."""

import math
import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from calotype.formats.tensors import pieces
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Conditioning, Defaults, ExtraConditioning, Part, Role
from calotype.models.families import flow
from calotype.models.families.flow import FlowModel, Inputs, Signature
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.sections import Section
from calotype.models.text import qwen3_encoder, qwen3_parts, qwen_tokenizer
from calotype.models.text.flow_text import extended, hiding, text_key
from calotype.networks import krea2
from calotype.networks.positions import grid
from calotype.system.arrays import Shape

NAME = "krea2"
_TURBO = Defaults(1024, steps=8, cfg=1.0, sampler="euler", schedule="simple")
_RAW = Defaults(1024, steps=28, cfg=5.5, sampler="euler", schedule="simple")
_RAW_NAME = re.compile(r"(?<!d)(?<!st)raw(?![a-z])|base(?![a-z])")
_SYSTEM = (
    "Describe the image by detailing the color, shape, size, texture, quantity, text, "
    "spatial relationships of the objects and background:"
)
TEXT_CONFIG = qwen3_encoder.Qwen3EncoderConfig(
    depths=tuple(range(2, 36, 3)),
    template=partial(qwen_tokenizer.chat, system=_SYSTEM),
    dropped=34,
)

_BLOCK = {
    "attn.wq": "attn.to_q",
    "attn.wk": "attn.to_k",
    "attn.wv": "attn.to_v",
    "attn.wo": "attn.to_out.0",
    "attn.gate": "attn.to_gate",
    "attn.qknorm.qnorm.scale": "attn.norm_q.weight",
    "attn.qknorm.knorm.scale": "attn.norm_k.weight",
    "mlp.gate": "ff.gate",
    "mlp.up": "ff.up",
    "mlp.down": "ff.down",
    "prenorm.scale": "norm1.weight",
    "postnorm.scale": "norm2.weight",
}
DIFFUSERS: names.Table = {
    "first": ("img_in",),
    "tmlp.0": ("time_embed.linear_1",),
    "tmlp.2": ("time_embed.linear_2",),
    "tproj.1": ("time_mod_proj",),
    "txtmlp.0.scale": ("txt_in.norm.weight",),
    "txtmlp.1": ("txt_in.linear_1",),
    "txtmlp.3": ("txt_in.linear_2",),
    "txtfusion.projector": ("text_fusion.projector",),
    "last.linear": ("final_layer.linear",),
    "last.norm.scale": ("final_layer.norm.weight",),
    "last.modulation.lin": ("final_layer.scale_shift_table",),
    "blocks.#.mod.lin": ("transformer_blocks.#.scale_shift_table",),
    **names.within("blocks.#.", "transformer_blocks.#.", _BLOCK),
    **names.within("txtfusion.layerwise_blocks.#.", "text_fusion.layerwise_blocks.#.", _BLOCK),
    **names.within("txtfusion.refiner_blocks.#.", "text_fusion.refiner_blocks.#.", _BLOCK),
}
_LORA_SIGNATURES = (
    LoraSignature(
        r"txtfusion_|text_fusion_|blocks_\d+_(?:attn_w[qkvo]|mlp_(?:gate|up|down)) ", unique=True
    ),
    LoraSignature(r"transformer_blocks_\d+_(?:attn_to_gate|ff_(?:gate|up|down)) ", unique=True),
    LoraSignature(r"transformer_blocks_\d+_attn_to_[kv] 1536x6144$", unique=True),
)
_DELICATE = r"(first|tmlp|tproj|txtmlp|last|txtfusion\.projector)\."


def recognise(section: Section) -> Part | None:
    if not (section.has("txtfusion.") or section.has("text_fusion.")):
        return None
    tensors = names.canonical(DIFFUSERS, section.tensors)
    # diffusers keeps a block's modulation as six rows, and GGUF drops the projector's leading 1.
    for name in [name for name in tensors if name.endswith(".mod.lin")]:
        tensors[name] = pieces(tensors[name])[0].reshaped((math.prod(tensors[name].shape),))
    projector = pieces(tensors[krea2.PROJECTOR])[0]
    tensors[krea2.PROJECTOR] = projector.reshaped((1, len(TEXT_CONFIG.depths)))

    name = flow.model_name(section)
    distilled = section.pipeline.get("is_distilled")
    if distilled is None and ("turbo" in name or _RAW_NAME.search(name)):
        distilled = "turbo" in name
    notices = (flow.guessed(section, "Turbo", "Raw"),) if distilled is None else ()
    is_turbo = distilled is None or bool(distilled)
    head = krea2.head_width(Weights(tensors))
    config = flow.flow_config(section, head, (32, 48, 48), 1000.0, distilled=is_turbo)
    variant = "Turbo" if is_turbo else "Raw"
    return Part("denoiser", section.path, tensors, config, NAME, variant, notices=notices)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "first", "txtmlp.1")
    return (
        qwen3_parts.need(text, max(TEXT_CONFIG.depths), kind=qwen3_parts.VL),
        *autoencoders.needs(Krea2.space, patch // 4),
    )


class Krea2(FlowModel):
    family = NAME
    time_layer = "tmlp.0"
    space = autoencoders.WAN_LATENTS

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        encoder, patch = parts[qwen3_parts.VL], self.patches.get(qwen3_parts.VL)
        self.qwen3 = qwen3_encoder.Qwen3Encoder(encoder, patch, TEXT_CONFIG)
        self._token_shape = (len(TEXT_CONFIG.depths), encoder.width)
        self.defaults = _TURBO if self.config.distilled else _RAW

    def usual_shift(self, latent: Shape, steps: int) -> float:
        if self.config.distilled:
            return math.exp(1.15)
        return flow.shift_by_size(flow.patch_count(latent), (256, 0.5), (6400, 1.15))

    def network(self, signature: Signature) -> Tensor:
        length, patches = signature.length, flow.patch_count(signature.latent)
        return krea2.krea2(
            self.weights,
            placeholder("image", (1, patches, 4 * signature.latent[0])),
            placeholder("text", (length, *self._token_shape), fixed=True),
            placeholder("time", (1, self.time_width)),
            self.rotary(signature, patches, krea2.head_width(self.weights)),
            placeholder("key_bias", (length + patches,), fixed=True),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        text, length = conditioning[text_key(index)], signature.length
        image = grid(0, range(signature.latent[1] // 2), range(signature.latent[2] // 2))
        inputs = self.rotary_inputs(np.zeros((length, 3), np.float32), image)
        inputs["text"] = extended(text, length).reshape(length, *self._token_shape)
        inputs["key_bias"] = np.pad(hiding(text.shape[1], length), (0, len(image)))
        return inputs


FAMILY = Family(
    name=NAME,
    title="Krea 2",
    recognise=recognise,
    needs=needs,
    build=Krea2.build,
    lora=LoraRules("Krea 2", partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("krea2", _DELICATE, metadata=flow.distilled_metadata),
)

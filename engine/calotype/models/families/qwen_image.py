"""Qwen-Image (1.x and 2512) and Qwen-Image Edit, which all have the same tensors."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from calotype.errors import Message
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.images.pixels import Size
from calotype.models import autoencoders, names
from calotype.models.base import Conditioning, Defaults, ExtraConditioning, Part, Role
from calotype.models.families import flow, qwen_model
from calotype.models.families.flow import Inputs, Signature
from calotype.models.families.qwen_model import OWN_SCHEDULE, QwenModel
from calotype.models.family import (
    ConversionMetadata,
    Family,
    GgufRules,
    LoraRules,
    LoraSignature,
    PartRequirement,
)
from calotype.models.sections import Section, Unsupported
from calotype.models.text import qwen25_parts
from calotype.models.text.flow_text import extended, hiding, text_key
from calotype.models.text.qwen_vl_encoder import QwenVlEncoder, QwenVlEncoderConfig, counting
from calotype.networks import qwen_image
from calotype.networks.positions import time_features
from calotype.system.arrays import Floats

NAME = "qwen-image"
TITLE = "Qwen-Image"
EDIT_2509, EDIT_2511 = "Edit 2509", "Edit 2511"
MARKER = "__index_timestep_zero__"  # of Edit 2511, whose references are modulated at time 0
SEEN_SIDE = 384  # of a square with the area at which the text encoder sees a reference
_EDIT_NAME = re.compile(r"(?<!cr)edit(?!ion)")
_EDIT_PIPELINE = "QwenImageEditPlusPipeline"
_DEFAULTS = Defaults(1328, 50, 4.0, "euler", OWN_SCHEDULE, cfg_norm=True)
TEXT_CONFIG = QwenVlEncoderConfig(
    system="Describe the image by detailing the color, shape, size, texture, quantity, text, "
    "spatial relationships of the objects and background:",
    dropped=34,
    label=lambda number: f"Picture {number}: ",
    normed=True,
    keeps_pictures=True,
)
EDIT_TEXT_CONFIG = replace(
    TEXT_CONFIG,
    system="Describe the key features of the input image (color, shape, size, texture, objects, "
    "background), then explain how the user's text instruction should alter or modify the image. "
    "Generate a new image that meets the user's requirements while maintaining consistency with "
    "the original input where appropriate.",
    dropped=64,
)

_LORA_SIGNATURES = (
    LoraSignature(r"transformer_blocks_\d+_(?:img_mlp_net|txt_mlp|img_mod|txt_mod)_", unique=True),
    # FLUX.1 has such layers too, but only 19 blocks.
    LoraSignature(r"transformer_blocks_[45]\d_attn_\w+ \d+x3072$", unique=True),
)
_DELICATE = r"(img_in|txt_in|time_text_embed|norm_out|proj_out)\."


def recognise(section: Section) -> Part | None:
    if not (section.has("txt_norm.") and section.has("transformer_blocks.")):
        return None
    if section.has("time_text_embed.addition_t_embedding."):
        raise Unsupported(section.path, "Qwen-Image Layered")
    tensors = names.canonical({}, section.tensors)
    name, pipeline = flow.model_name(section), section.pipeline.get("_class_name")
    is_marked = section.has(MARKER) or MARKER in section.markers
    edits, variant, notices = _EDIT_NAME.search(f"{name} {pipeline}".lower()), "", []
    if is_marked or section.config.get("zero_cond_t") or (edits and "2511" in name):
        variant = EDIT_2511
    elif edits:
        variant = EDIT_2509
        notices += [] if "2509" in name or pipeline == _EDIT_PIPELINE else [_guessed(section)]
    config = qwen_model.flow_config(section, Weights(tensors))
    return Part("denoiser", section.path, tensors, config, NAME, variant, notices=(*notices,))


def _guessed(section: Section) -> Message:
    return Message(
        f"{section.path.name} does not say which Qwen-Image Edit it is, and is run as 2509. If it "
        "is 2511, put that in its name.",
        file=section.path,
    )


def _metadata(part: Part) -> ConversionMetadata:
    if not part.variant or part.notices:  # a guess is not written down as a fact
        return ConversionMetadata()
    markers = (MARKER,) if part.variant == EDIT_2511 else ()
    return ConversionMetadata({"pipeline": {"_class_name": _EDIT_PIPELINE}}, markers=markers)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "img_in", "txt_in")
    encoder = qwen25_parts.need(text)
    tower = qwen_model.tower_needs(encoder, parts) if parts["denoiser"].variant else ()
    return encoder, *tower, *autoencoders.needs(QwenImage.space, patch // 4)


class QwenImage(QwenModel):
    family = NAME
    space = autoencoders.WAN_LATENTS
    empty_negative = " "

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        self.edits = bool(parts["denoiser"].variant)
        self.defaults = replace(_DEFAULTS, size=1024, steps=40) if self.edits else _DEFAULTS
        self._references_at_zero = parts["denoiser"].variant == EDIT_2511
        config = EDIT_TEXT_CONFIG if self.edits else TEXT_CONFIG
        self._encoder = QwenVlEncoder(qwen25_parts.KIND, parts, self.patches, config)

    def seen_size(self, size: Size) -> Size:
        return qwen_model.with_area_of(size, SEEN_SIDE)

    def network(self, signature: Signature) -> Tensor:
        length, latent, references = signature.length, signature.latent, signature.references
        runs = [self.token_count(latent, *references)]
        if references and self._references_at_zero:
            runs = [self.token_count(latent), self.token_count(*references)]
        text_width = self.parts[qwen25_parts.KIND].width
        return qwen_image.qwen_image(
            self.weights,
            placeholder("image", (1, sum(runs), 4 * latent[0])).split(runs, axis=1),
            placeholder("text", (1, length, text_width), fixed=True),
            placeholder("times", (2, self.time_width)).narrow(0, 0, len(runs)),
            self.rotary(signature, sum(runs), sum(self.config.rope_axes)),
            placeholder("key_bias", (length + sum(runs),), fixed=True),
            outputs=self.token_count(latent),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        text, length = conditioning[text_key(index)], signature.length
        latents = signature.latent, *signature.references
        start = max(max(self.token_grid(latent)) for latent in latents) // 2
        pictures = [self.centred(number, latent) for number, latent in enumerate(latents)]
        inputs = self.rotary_inputs(counting(start, length), *pictures)
        inputs["text"] = extended(text, length)
        inputs["key_bias"] = np.pad(hiding(text.shape[1], length), (0, self.token_count(*latents)))
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        times = np.concatenate([time_features(time, self.time_width) for time in (sigma, 0.0)])
        return {"image": self.tokens(latent, *extra.references), "times": times}


FAMILY = Family(
    name=NAME,
    title=TITLE,
    recognise=recognise,
    needs=needs,
    build=QwenImage.build,
    lora=LoraRules(TITLE, partial(names.aliases, {}), _LORA_SIGNATURES),
    gguf=GgufRules("qwen_image", _DELICATE, metadata=_metadata),
)

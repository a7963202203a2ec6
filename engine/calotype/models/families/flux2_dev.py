"""FLUX.2 dev: klein's transformer at 32B, with distilled guidance and Mistral as its encoder."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Conditioning, Defaults, Part, Role, Run, TextStage
from calotype.models.families import flow, flux2_model, flux_blocks
from calotype.models.families.flux2_model import DIFFUSERS, GUIDANCE, OWN_LAYER, Flux2Model
from calotype.models.families.flux_blocks import BLOCK, QUERY
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.sections import Section, Unsupported
from calotype.models.text import mistral
from calotype.models.text.flow_text import padded_length, text_key
from calotype.models.text.qwen3_encoder import Qwen3Encoder, Qwen3EncoderConfig
from calotype.prompts import plain_text
from calotype.request.conventions import Conventions

NAME = "flux2-dev"
TITLE = "FLUX.2 dev"
_SYSTEM = (
    "You are an AI that reasons about image descriptions. You give structured responses focusing "
    "on object relationships, object\nattribution and actions without speculation."
)
TEXT_CONFIG = Qwen3EncoderConfig(
    depths=(10, 20, 30),
    template=partial(mistral.chat, system=_SYSTEM),
    tokenize=mistral.tokenize,
    pad=mistral.PAD,
)
_LEAST_LENGTH, _LENGTH_STEP = 512, 128
_LAYER = rf"(?:{BLOCK}(?:{QUERY}|\w+_attn_proj|\w+_mlp_[02]|linear2)|{OWN_LAYER})"
_LORA_SIGNATURES = (LoraSignature(rf"{_LAYER} (?:\d+x6144|6144x\d+)$"),)


def recognise(section: Section) -> Part | None:
    if not section.has("double_stream_modulation_img."):
        return None
    weights = Weights(names.canonical(DIFFUSERS, section.tensors))
    if not flux2_model.is_dev(weights):
        return None
    if GUIDANCE not in weights:
        raise Unsupported(section.path, f"{TITLE} without distilled guidance", "Choose another.")
    config = flux2_model.flow_config(section, weights)
    return Part("denoiser", section.path, weights.parameters, config, NAME)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "img_in", "txt_in")
    return (
        mistral.need(text // len(TEXT_CONFIG.depths), max(TEXT_CONFIG.depths)),
        *autoencoders.needs(Flux2Dev.space, patch // 4),
    )


class Flux2Dev(Flux2Model):
    family = NAME
    defaults = Defaults(1024, steps=20, cfg=1.0, sampler="euler", schedule="simple", guidance=4.0)

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        self._mistral = Qwen3Encoder(
            parts[mistral.KIND], self.patches.get(mistral.KIND), TEXT_CONFIG
        )

    def text_stage(self, prompts: tuple[str, ...], like: Conventions) -> TextStage:
        """It was trained with padding before the prompt. That comes out of the encoder as zeros,
        so only the prompt goes in."""
        stage = self._mistral.stage(prompts, like)
        counts = [len(TEXT_CONFIG.template(plain_text(prompt, like))) for prompt in prompts]
        step = 1 if like.exact_padding else _LENGTH_STEP
        lengths = tuple(padded_length(count, _LEAST_LENGTH, step) for count in counts)

        def encode(run: Run) -> Conditioning:
            states = stage.encode(run)
            return {
                text_key(index): np.pad(
                    states[text_key(index)], [(0, 0), (length - count, 0), (0, 0)]
                )
                for index, (count, length) in enumerate(zip(counts, lengths, strict=True))
            }

        return replace(stage, lengths=lengths, encode=encode)


FAMILY = Family(
    name=NAME,
    title=TITLE,
    recognise=recognise,
    needs=needs,
    build=Flux2Dev.build,
    lora=LoraRules(TITLE, partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("flux", flux_blocks.DELICATE),
)

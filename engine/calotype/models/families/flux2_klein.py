"""FLUX.2 klein, 4B, 9B and 9B-KV, distilled and base. It edits pictures given as references."""

import re
from collections.abc import Mapping
from functools import partial

from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Defaults, Part, Role
from calotype.models.families import flow, flux_blocks
from calotype.models.families.flux2_model import (
    DIFFUSERS,
    GUIDANCE,
    OWN_LAYER,
    Flux2Model,
    flow_config,
    is_dev,
)
from calotype.models.families.flux_blocks import BLOCK, QUERY
from calotype.models.family import (
    ConversionMetadata,
    Family,
    GgufRules,
    LoraRules,
    LoraSignature,
    PartRequirement,
)
from calotype.models.sections import Section, Unsupported
from calotype.models.text import qwen3_encoder, qwen3_parts, qwen_tokenizer

NAME = "flux2-klein"
TITLE = "FLUX.2 klein"
_DISTILLED = Defaults(1024, steps=4, cfg=1.0, sampler="euler", schedule="simple")
_BASE = Defaults(1024, steps=20, cfg=4.0, sampler="euler", schedule="simple")
_SIZES = {3072: "4B", 4096: "9B"}
_BASE_NAME = re.compile(r"base(?![a-z])")
_DISTILLED_NAME = re.compile(r"klein[-_. ]?[49]b|distil|turbo")
_KV_NAME = re.compile(r"9b[-_. ]?kv(?![a-z])")
_KV_PIPELINE = "Flux2KleinKVPipeline"
_TEXT_DEPTHS = (9, 18, 27)
_PADDING = qwen3_encoder.Padding(least=512, step=128, is_spare=True)
_LORA_SIGNATURES = (
    LoraSignature(rf"{BLOCK}{QUERY} \d+x4096$", f"{TITLE} 9B"),
    LoraSignature(
        rf"{OWN_LAYER} \d+x3072$|{BLOCK}(?:\w+_mlp_0 18432|linear1 27648)x3072$", f"{TITLE} 4B"
    ),
    LoraSignature(rf"{OWN_LAYER} "),
    LoraSignature(BLOCK, claim="klein"),
)


def recognise(section: Section) -> Part | None:
    if not section.has("double_stream_modulation_img."):
        return None
    tensors = names.canonical(DIFFUSERS, section.tensors)
    weights, name = Weights(tensors), flow.model_name(section)
    if is_dev(weights):
        return None
    if GUIDANCE in weights:
        raise Unsupported(section.path, f"{TITLE} with a guidance embedder", "Choose another.")
    notices = []
    is_kv = bool(_KV_NAME.search(name)) or "KV" in str(section.pipeline.get("_class_name"))
    if section.pipeline:
        distilled = bool(section.pipeline.get("is_distilled", is_kv))
    elif (distilled := not _BASE_NAME.search(name)) and not _DISTILLED_NAME.search(name):
        notices.append(flow.guessed(section, "distilled", "base"))
    size = _SIZES.get(weights.shape("img_in.weight")[0], "")
    variant = size + " base" * (not distilled) + " KV" * is_kv
    config = flow_config(section, weights, distilled=distilled)
    return Part(
        "denoiser", section.path, tensors, config, NAME, variant.strip(), notices=(*notices,)
    )


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "img_in", "txt_in")
    return (
        qwen3_parts.need(text // len(_TEXT_DEPTHS), max(_TEXT_DEPTHS)),
        *autoencoders.needs(Flux2Klein.space, patch // 4),
    )


class Flux2Klein(Flux2Model):
    family = NAME

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        config = qwen3_encoder.Qwen3EncoderConfig(_TEXT_DEPTHS, _template, padding=_PADDING)
        self.qwen3 = qwen3_encoder.Qwen3Encoder(parts["qwen3"], self.patches.get("qwen3"), config)
        self.defaults = _DISTILLED if self.config.distilled else _BASE
        self.references_apart = parts["denoiser"].variant.endswith("KV")


def _metadata(part: Part) -> ConversionMetadata:
    if not part.variant.endswith("KV"):
        return flow.distilled_metadata(part)
    distilled = part.config_as(flow.FlowConfig).distilled
    return ConversionMetadata(
        {"pipeline": {"_class_name": _KV_PIPELINE, "is_distilled": distilled}}
    )


def _template(prompt: str) -> tuple[int, ...]:
    return qwen_tokenizer.chat(prompt, empty_thought=True)


FAMILY = Family(
    name=NAME,
    title=TITLE,
    recognise=recognise,
    needs=needs,
    build=Flux2Klein.build,
    lora=LoraRules(TITLE, partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("flux", flux_blocks.DELICATE, metadata=_metadata),
)

"""FLUX.2 klein, 4B, 9B and 9B-KV, distilled and base. It edits pictures given as references."""

import math
import re
from collections.abc import Mapping
from functools import partial

from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Conditioning, Defaults, ExtraConditioning, Part, Role, TextStage
from calotype.models.families import flow, flux_blocks
from calotype.models.families.flow import FlowModel, Inputs, Signature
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
from calotype.models.text import qwen3_encoder, qwen3_parts
from calotype.models.text.flow_text import text_key
from calotype.networks import flux, flux2
from calotype.networks.positions import Rotary, grid, time_features
from calotype.system.arrays import Floats, Shape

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
_PADDING = qwen3_encoder.Padding(least=512, step=128)
#: Each reference picture lies this much further along the first position axis.
_REFERENCE_SPACING = 10

DIFFUSERS: names.Table = {
    **flux_blocks.DIFFUSERS,
    **flux_blocks.embedder("time_in", "time_guidance_embed.timestep_embedder"),
    **flux_blocks.embedder("guidance_in", "time_guidance_embed.guidance_embedder"),
    "double_stream_modulation_img.lin": ("double_stream_modulation_img.linear",),
    "double_stream_modulation_txt.lin": ("double_stream_modulation_txt.linear",),
    "single_stream_modulation.lin": ("single_stream_modulation.linear",),
    **flux_blocks.double(
        {
            "img_mlp.0": "ff.linear_in",
            "img_mlp.2": "ff.linear_out",
            "txt_mlp.0": "ff_context.linear_in",
            "txt_mlp.2": "ff_context.linear_out",
        }
    ),
    **flux_blocks.single({"linear1": "attn.to_qkv_mlp_proj", "linear2": "attn.to_out"}),
}
_OWN_LAYER = (
    r"(?:\w+_stream_modulation\w*|\w+_ff(?:_context)?_linear_\w+|\w+_to_qkv_mlp_proj"
    r"|single_transformer_blocks_\d+_attn_to_out)"
)
_LORA_SIGNATURES = (
    LoraSignature(rf"{BLOCK}{QUERY} \d+x4096$", f"{TITLE} 9B"),
    LoraSignature(
        rf"{_OWN_LAYER} \d+x3072$|{BLOCK}(?:\w+_mlp_0 18432|linear1 27648)x3072$", f"{TITLE} 4B"
    ),
    LoraSignature(rf"{_OWN_LAYER} "),
    LoraSignature(BLOCK, claim="klein"),
)


def recognise(section: Section) -> Part | None:
    if not section.has("double_stream_modulation_img."):
        return None
    tensors = names.canonical(DIFFUSERS, section.tensors)
    if "guidance_in.in_layer.weight" in tensors:
        raise Unsupported(section.path, "FLUX.2 dev", "Choose FLUX.2 klein.")
    weights, name = Weights(tensors), flow.model_name(section)
    notices = []
    is_kv = bool(_KV_NAME.search(name)) or "KV" in str(section.pipeline.get("_class_name"))
    if section.pipeline:
        distilled = bool(section.pipeline.get("is_distilled", is_kv))
    elif (distilled := not _BASE_NAME.search(name)) and not _DISTILLED_NAME.search(name):
        notices.append(flow.guessed(section, "distilled", "base"))
    size = _SIZES.get(weights.shape("img_in.weight")[0], "")
    variant = size + " base" * (not distilled) + " KV" * is_kv
    head = flux.head_width(weights)
    config = flow.flow_config(section, head, (32, 32, 32, 32), 2000.0, distilled=distilled)
    return Part(
        "denoiser", section.path, tensors, config, NAME, variant.strip(), notices=(*notices,)
    )


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    with parts["denoiser"].reporting_file_errors():
        weights = Weights(parts["denoiser"].tensors)
        patch, text = (weights.shape(f"{layer}.weight")[-1] for layer in ("img_in", "txt_in"))
    return (
        qwen3_parts.need(text // len(_TEXT_DEPTHS), max(_TEXT_DEPTHS)),
        *autoencoders.needs(Flux2Klein.space, patch // 4),
    )


class Flux2Klein(FlowModel):
    family = NAME
    space = autoencoders.FLUX2_LATENTS
    edits = True

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        reading = qwen3_encoder.Qwen3EncoderConfig(_TEXT_DEPTHS, _template, padding=_PADDING)
        self._qwen3 = qwen3_encoder.Qwen3Encoder(parts["qwen3"], self.patches.get("qwen3"), reading)
        self._time_width = self.weights.shape("time_in.in_layer.weight")[-1]
        self.defaults = _DISTILLED if self.config.distilled else _BASE
        self._references_apart = parts["denoiser"].variant.endswith("KV")

    def usual_shift(self, latent: Shape, steps: int) -> float:
        """BFL's fits of the log shift at 10 and 200 steps, with a straight line between them."""
        tokens = _token_count(latent)
        at_10 = 8.73809524e-05 * tokens + 1.89833333
        at_200 = 0.00016927 * tokens + 0.45666666
        if tokens > 4300:
            return math.exp(at_200)
        return math.exp(at_10 + (at_200 - at_10) * (steps - 10) / 190)

    def text_stage(self, prompts: tuple[str, ...]) -> TextStage:
        return self._qwen3.stage(prompts)

    def network(self, signature: Signature) -> Tensor:
        length, latent, head = signature.length, signature.latent, flux.head_width(self.weights)
        tokens, seen = _token_count(latent), sum(map(_token_count, signature.references))
        time_shape, apart = (1, self._time_width), None
        if seen and self._references_apart:
            apart = flux2.Apart(
                placeholder("references", (1, seen, latent[0]), fixed=True),
                placeholder("zero_time", time_shape, fixed=True),
                Rotary.inputs(seen, head, prefix="reference_"),
            )
        joint = tokens if apart else tokens + seen
        text_width = len(_TEXT_DEPTHS) * self.parts["qwen3"].width
        return flux2.flux2(
            self.weights,
            placeholder("image", (1, joint, latent[0])),
            placeholder("text", (1, length, text_width), fixed=True),
            placeholder("time", time_shape),
            Rotary.inputs(length + joint, head),
            tokens,
            apart,
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        image, *references = (
            grid(number * _REFERENCE_SPACING, range(height), range(width), 0)
            for number, (_, height, width) in enumerate((signature.latent, *signature.references))
        )
        text = grid(0, 0, 0, range(signature.length))
        inputs = {"text": conditioning[text_key(index)]}
        if not (references and self._references_apart):
            return inputs | self.rotary_inputs(text, image, *references)
        inputs["references"] = flow.to_tokens(*extra.references)
        inputs["zero_time"] = time_features(0, self._time_width)
        inputs |= self.rotary_inputs(*references, prefix="reference_")
        return inputs | self.rotary_inputs(text, image)

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        image = flow.to_tokens(latent, *(() if self._references_apart else extra.references))
        return {"image": image, "time": time_features(sigma, self._time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        return flow.from_tokens(output, latent)


def _metadata(part: Part) -> ConversionMetadata:
    if not part.variant.endswith("KV"):
        return flow.distilled_metadata(part)
    distilled = part.config_as(flow.FlowConfig).distilled
    return ConversionMetadata(
        {"pipeline": {"_class_name": _KV_PIPELINE, "is_distilled": distilled}}
    )


def _template(prompt: str) -> tuple[int, ...]:
    return qwen3_encoder.chat(prompt, empty_thought=True)


def _token_count(latent: Shape) -> int:
    return latent[1] * latent[2]


FAMILY = Family(
    name=NAME,
    title=TITLE,
    recognise=recognise,
    needs=needs,
    build=Flux2Klein.build,
    lora=LoraRules(TITLE, partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("flux", flux_blocks.DELICATE, metadata=_metadata),
)

"""FLUX.1 schnell, dev, Kontext, which edits references, and Fill, which inpaints and outpaints."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import (
    Conditioning,
    Defaults,
    ExtraConditioning,
    Part,
    Role,
    Run,
    TextStage,
    branches,
)
from calotype.models.families import flow, flux_blocks
from calotype.models.families.flow import FlowModel, Inputs, Signature
from calotype.models.families.flux1_controlnet import Flux1ControlNet
from calotype.models.families.flux_blocks import BLOCK, DOUBLE, QUERY, SINGLE
from calotype.models.family import (
    ConversionMetadata,
    Family,
    GgufRules,
    LoraRules,
    LoraSignature,
    PartRequirement,
)
from calotype.models.sections import Section, Unsupported
from calotype.models.text import clip_encoders, t5_encoder
from calotype.models.text.flow_text import text_key
from calotype.networks import flux
from calotype.networks.positions import grid
from calotype.request.conventions import Conventions
from calotype.system.arrays import Floats, Shape

NAME = "flux1"
_DEV = Defaults(1024, steps=20, cfg=1.0, sampler="euler", schedule="simple", guidance=3.5)
_DEFAULTS = {
    "schnell": replace(_DEV, steps=4, guidance=None),
    "dev": _DEV,
    "Kontext": replace(_DEV, guidance=2.5),
    "Fill": replace(_DEV, guidance=30.0),
}
_KONTEXT_SIDES = (
    *(672, 688, 720, 752, 800, 832, 880, 944, 1024),
    *(1104, 1184, 1248, 1328, 1392, 1456, 1504, 1568),
)
_KONTEXT_SIZES = tuple(zip(_KONTEXT_SIDES, reversed(_KONTEXT_SIDES), strict=True))
_KONTEXT_PIPELINE = "FluxKontextPipeline"
_BY_INPUT_WIDTH = {128: "a FLUX.1 Canny or Depth model"}
_CELL = 8  # pixels each way in a latent cell. Fill sees the mask of each
_MASK_WIDTH = 4 * _CELL**2

DIFFUSERS: names.Table = {
    **flux_blocks.DIFFUSERS,
    **flux_blocks.embedder("time_in", "time_text_embed.timestep_embedder"),
    **flux_blocks.embedder("guidance_in", "time_text_embed.guidance_embedder"),
    **flux_blocks.embedder("vector_in", "time_text_embed.text_embedder"),
    **flux_blocks.double(
        {
            "img_mod.lin": "norm1.linear",
            "img_mlp.0": "ff.net.0.proj",
            "img_mlp.2": "ff.net.2",
            "txt_mod.lin": "norm1_context.linear",
            "txt_mlp.0": "ff_context.net.0.proj",
            "txt_mlp.2": "ff_context.net.2",
        }
    ),
    **flux_blocks.single(
        {
            "modulation.lin": "norm.linear",
            "linear1": "attn.to_q attn.to_k attn.to_v proj_mlp",
            "linear2": "proj_out",
        }
    ),
}
_LORA_SIGNATURES = (
    LoraSignature(rf"{BLOCK}(?:\w+_mod_lin|modulation_lin|norm1?_linear|ff_net_\w+|proj_mlp) "),
    LoraSignature(rf"{BLOCK}(?:\w+_mlp_0 12288x3072|linear1 21504x3072|linear2 3072x15360)$"),
    LoraSignature(rf"(?:{DOUBLE}(?:[5-9]|1\d)|{SINGLE}[23]\d)_{QUERY} \d+x3072$"),
    LoraSignature(
        r"single_transformer_blocks_\d+_(?:attn_to_[qkv]|proj_out) |encoder_block_\d+_layer_"
    ),
    LoraSignature(BLOCK, claim=r"flux[-._]?1"),
)


def recognise(section: Section) -> Part | None:
    if section.has("redux_up."):
        raise Unsupported(section.path, "the FLUX.1 Redux adapter")
    if not (section.has("vector_in.") or section.has("time_text_embed.text_embedder.")):
        return None
    tensors = names.canonical(DIFFUSERS, section.tensors)
    if "img_in.weight" not in tensors:
        return None
    weights = Weights(tensors)
    inputs = weights.shape("img_in.weight")[-1]
    outputs = weights.shape("final_layer.linear.weight")[0]
    guided = any(name.startswith("guidance_in.") for name in tensors)
    fills = guided and inputs == 2 * outputs + _MASK_WIDTH
    if inputs != outputs and not fills:
        name = _BY_INPUT_WIDTH.get(inputs, f"a FLUX.1 variant with {inputs} input channels")
        raise Unsupported(section.path, name, "Choose FLUX.1 schnell, dev, Kontext or Fill.")
    variant = "Fill" if fills else "schnell"
    if guided and not fills:  # Kontext has dev's tensors
        said = f"{flow.model_name(section)} {section.pipeline.get('_class_name')}"
        variant = "Kontext" if "kontext" in said.lower() else "dev"
    config = flow.flow_config(section, flux.head_width(weights), (16, 56, 56), 10_000.0)
    return Part("denoiser", section.path, tensors, config, NAME, variant)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    with parts["denoiser"].reporting_file_errors():
        weights = Weights(parts["denoiser"].tensors)
        patch = weights.shape("final_layer.linear.weight")[0]
        text, pooled = (
            weights.shape(f"{layer}.weight")[-1] for layer in ("txt_in", "vector_in.in_layer")
        )
    return (
        clip_encoders.need("clip_l", pooled),
        t5_encoder.need(text),
        *autoencoders.needs(Flux1.space, patch // 4),
    )


class Flux1(FlowModel):
    family = NAME
    space = autoencoders.FLUX1_LATENTS

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        self._variant = parts["denoiser"].variant
        self._t5 = t5_encoder.T5Encoder(parts["t5"], self.patches.get("t5"))
        self.defaults = _DEFAULTS[self._variant]
        self.edits = self._variant == "Kontext"
        self.inpainting = self.sees_hole = self._variant == "Fill"
        self.reference_sizes = _KONTEXT_SIZES if self.edits else ()

    @property
    def kind(self) -> str:
        return f"{NAME}-schnell" if self._variant == "schnell" else NAME

    def usual_shift(self, latent: Shape, steps: int) -> float:
        if self._variant == "schnell":
            return 1.0
        return flow.shift_by_size(flow.patch_count(latent), (256, 0.5), (4096, 1.15))

    def text_stage(self, prompts: tuple[str, ...], like: Conventions) -> TextStage:
        t5 = self._t5.stage(prompts, 256 if self._variant == "schnell" else 512, like)
        part, patch = self.parts["clip_l"], self.patches.get("clip_l")
        clip = clip_encoders.pooled_stage(part, patch, prompts, like)

        def encode(run: Run) -> Conditioning:
            return {**clip.encode(run), **t5.encode(run)}

        return replace(t5, graphs=clip.graphs + t5.graphs, key=(clip.key, t5.key), encode=encode)

    def network(self, signature: Signature) -> Tensor:
        length, latent = signature.length, signature.latent
        tokens = self.token_count(latent, *signature.references)
        time_shape = (1, self.time_width)
        guided = self.defaults.guidance is not None
        around = 1, tokens, 4 * latent[0] + _MASK_WIDTH
        given = flux.Inputs(
            placeholder("image", (1, tokens, 4 * latent[0])),
            placeholder("text", (1, length, self.parts["t5"].width), fixed=True),
            placeholder("pooled", (1, self.parts["clip_l"].width), fixed=True),
            placeholder("time", time_shape),
            placeholder("guidance", time_shape, fixed=True) if guided else None,
            self.rotary(signature, tokens, flux.head_width(self.weights)),
            placeholder("surroundings", around, fixed=True) if self.inpainting else None,
        )
        controls = branches(signature.controls, latent, flux.FluxBranch)
        return flux.flux(self.weights, given, flow.patch_count(latent), controls)

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        _, height, width = signature.latent
        inputs = self.rotary_inputs(
            np.zeros((signature.length, 3), np.float32),
            grid(0, range(height // 2), range(width // 2)),
            *_reference_positions(signature.references),
        )
        inputs["text"] = conditioning[text_key(index)]
        inputs["pooled"] = conditioning["pooled"][index : index + 1]
        inputs |= self.guidance_inputs(extra)
        if self.inpainting:
            inputs["surroundings"] = _surroundings(extra)
        return inputs


def _surroundings(extra: ExtraConditioning) -> Floats:
    """The latent of the picture with its hole, and the hole with each cell's pixels as channels."""
    assert extra.mask is not None and extra.masked_latent is not None
    _, height, width = extra.masked_latent.shape
    cells = extra.mask.reshape(height, _CELL, width, _CELL).transpose(1, 3, 0, 2)
    return flow.to_patches(np.concatenate([extra.masked_latent, cells.reshape(-1, height, width)]))


def _reference_positions(references: tuple[Shape, ...]) -> list[Floats]:
    """Kontext learnt one reference, at 1 on the first axis. Several lie side by side there."""
    positions, left = [], 0
    for _, height, width in references:
        positions.append(grid(1, range(height // 2), range(left, left + width // 2)))
        left += width // 2
    return positions


def _metadata(part: Part) -> ConversionMetadata:
    is_kontext = part.variant == "Kontext"
    return ConversionMetadata(
        {"pipeline": {"_class_name": _KONTEXT_PIPELINE}} if is_kontext else {}
    )


FAMILY = Family(
    name=NAME,
    title="FLUX.1",
    recognise=recognise,
    needs=needs,
    build=Flux1.build,
    lora=LoraRules("FLUX.1", partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("flux", flux_blocks.DELICATE, metadata=_metadata),
    controlnet=Flux1ControlNet,
)

"""FLUX.1 schnell and dev."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models import autoencoders, flow_names
from calotype.models.base import Conditioning, Defaults, Guides, Part, Role, Run, TextStage
from calotype.models.family import Family, Need, Unsupported
from calotype.models.flow import FlowModel, Inputs, denoiser_config
from calotype.models.sections import Section
from calotype.models.text import clip_encoders
from calotype.models.text.flow_text import text_key
from calotype.models.text.t5_encoder import T5Encoder
from calotype.networks import flux
from calotype.networks.positions import Rotary, grid, rotary_tables, time_features
from calotype.prompts import Embedding

NAME = "flux1"
_DEFAULTS = {
    "schnell": Defaults(1024, steps=4, cfg=1.0, sampler="euler", schedule="simple"),
    "dev": Defaults(1024, steps=20, cfg=1.0, sampler="euler", schedule="simple", guidance=3.5),
}
_TEXT_LENGTHS = {"schnell": 256, "dev": 512}
_BY_INPUT_WIDTH = {128: "a FLUX.1 Canny or Depth model", 384: "a FLUX.1 Fill model"}


def recognise(section: Section) -> Part | None:
    if section.has("redux_up."):
        raise Unsupported(section.path, "the FLUX.1 Redux adapter")
    if not (section.has("vector_in.") or section.has("time_text_embed.text_embedder.")):
        return None
    tensors = flow_names.canonical(flow_names.FLUX1, section.tensors)
    if "img_in.weight" not in tensors:
        return None
    weights = Weights(tensors)
    inputs = weights.shape("img_in.weight")[-1]
    if inputs != weights.shape("final_layer.linear.weight")[0]:
        name = _BY_INPUT_WIDTH.get(inputs, f"a FLUX.1 variant with {inputs} input channels")
        raise Unsupported(section.path, name, "Choose FLUX.1 schnell or dev.")
    variant = "dev" if any(name.startswith("guidance_in.") for name in tensors) else "schnell"
    config = denoiser_config(section, flux.head_width(weights), (16, 56, 56), 10_000.0)
    return Part("denoiser", section.path, tensors, config, NAME, variant)


def needs(parts: Mapping[Role, Part]) -> tuple[Need, ...]:
    with parts["denoiser"].blamed():
        weights = Weights(parts["denoiser"].tensors)
        patch, text, pooled = (
            weights.shape(f"{layer}.weight")[-1]
            for layer in ("img_in", "txt_in", "vector_in.in_layer")
        )
    return (
        Need("clip_l", "the CLIP-L text encoder (clip_l.safetensors)", pooled),
        Need("t5", "the T5-XXL text encoder", text),
        *autoencoders.needs(Flux1.space, patch // 4),
    )


class Flux1(FlowModel):
    family = NAME
    space = autoencoders.FLUX1_LATENTS

    def __init__(
        self, parts: Mapping[Role, Part], patches: Mapping[Role, Patch] | None = None
    ) -> None:
        super().__init__(parts, patches)
        self._variant = parts["denoiser"].variant
        self._t5 = T5Encoder(parts["t5"], self.patches.get("t5"))
        self._time_width = self.weights.shape("time_in.in_layer.weight")[-1]
        self.defaults = _DEFAULTS[self._variant]

    def usual_shift(self, latent: Shape, steps: int) -> float:
        """dev lingers at high noise, and the longer the larger the picture."""
        if self._variant == "schnell":
            return 1.0
        return math.exp(0.5 + (1.15 - 0.5) * (_token_count(latent) - 256) / (4096 - 256))

    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
    ) -> TextStage:
        t5 = self._t5.stage(prompts, _TEXT_LENGTHS[self._variant])
        clip = clip_encoders.pooled_stage(self.parts["clip_l"], self.patches.get("clip_l"), prompts)

        def encode(run: Run) -> Conditioning:
            return {**clip.encode(run), **t5.encode(run)}

        return replace(t5, graphs=clip.graphs + t5.graphs, key=(clip.key, t5.key), encode=encode)

    def network(self, length: int, latent: Shape, references: tuple[Shape, ...]) -> Tensor:
        tokens = _token_count(latent)
        time_shape = (1, self._time_width)
        guided = self.defaults.guidance is not None
        return flux.flux(
            self.weights,
            placeholder("image", (1, tokens, 4 * latent[0])),
            placeholder("text", (1, length, self.parts["t5"].width), fixed=True),
            placeholder("pooled", (1, self.parts["clip_l"].width), fixed=True),
            placeholder("time", time_shape),
            placeholder("guidance", time_shape, fixed=True) if guided else None,
            Rotary.inputs(length + tokens, flux.head_width(self.weights)),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, length: int, latent: Shape, guides: Guides
    ) -> Inputs:
        image = grid(0, range(latent[1] // 2), range(latent[2] // 2))
        positions = np.concatenate([np.zeros((length, 3), np.float32), image])
        inputs = rotary_tables(positions, self.config["rope_axes"], self.config["rope_base"])
        inputs["text"] = conditioning[text_key(index)]
        inputs["pooled"] = conditioning["pooled"][index : index + 1]
        if self.defaults.guidance is not None:
            guidance = self.defaults.guidance if guides.guidance is None else guides.guidance
            inputs["guidance"] = time_features(guidance, self._time_width)
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, guides: Guides) -> Inputs:
        channels, height, width = latent.shape
        patches = latent.reshape(channels, height // 2, 2, width // 2, 2).transpose(1, 3, 0, 2, 4)
        image = np.ascontiguousarray(patches).reshape(1, -1, 4 * channels)
        return {"image": image, "time": time_features(sigma, self._time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        channels, height, width = latent
        patches = output.reshape(height // 2, width // 2, channels, 2, 2)
        return patches.transpose(2, 0, 3, 1, 4).reshape(latent)


def _token_count(latent: Shape) -> int:
    return latent[1] * latent[2] // 4


FAMILY = Family(NAME, "FLUX.1", recognise, needs, Flux1.build)

"""Z-Image Turbo and base."""

import re
from collections.abc import Mapping

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models import autoencoders, flow_names
from calotype.models.base import Conditioning, Defaults, Guides, Part, Role, TextStage
from calotype.models.family import Family, Need, Unsupported
from calotype.models.flow import FlowModel, Inputs, denoiser_config, model_name
from calotype.models.sections import Section
from calotype.models.text import qwen3_encoder
from calotype.models.text.flow_text import hiding, text_key
from calotype.networks import z_image
from calotype.networks.positions import Rotary, grid, rotary_tables, time_features
from calotype.prompts import Embedding

NAME = "z-image"
_DEFAULTS = {
    "Turbo": Defaults(1024, steps=8, cfg=1.0, sampler="euler", schedule="simple"),
    "base": Defaults(1024, steps=28, cfg=4.0, sampler="euler", schedule="simple"),
}
#: Only the base model's diffusers folder asks for this flow shift.
_BASE_SHIFT = 6.0
#: The model was trained with its image and its caption each padded to a multiple of this.
_TOKEN_MULTIPLE = 32
#: The base model is published as plain "z_image", followed by its number format.
_BASE_NAME = re.compile(r"base(?![a-z])|z[-_ ]?image[-_. ](bf|fp?|i?q)\d\w*$")


def recognise(section: Section) -> Part | None:
    if not (section.has("cap_embedder.") and section.has("noise_refiner.")):
        return None
    if section.has("siglip_embedder."):
        raise Unsupported(section.path, "Z-Image Omni", "Choose Z-Image Turbo or base.")
    if not {"x_pad_token", "cap_pad_token"} & section.tensors.keys():
        raise Unsupported(section.path, "a Lumina 2 model")
    tensors = flow_names.canonical(flow_names.Z_IMAGE, section.tensors)
    tensors.pop("norm_final.weight", None)
    config = denoiser_config(section, z_image.head_width(Weights(tensors)), (32, 48, 48), 256.0)
    name = model_name(section)
    is_base = config["shift"] == _BASE_SHIFT or ("turbo" not in name and _BASE_NAME.search(name))
    variant = "base" if is_base else "Turbo"
    return Part("denoiser", section.path, tensors, config, NAME, variant)


def needs(parts: Mapping[Role, Part]) -> tuple[Need, ...]:
    with parts["denoiser"].blamed():
        weights = Weights(parts["denoiser"].tensors)
        patch, text = (weights.shape(f"{n}.weight")[-1] for n in ("x_embedder", "cap_embedder.1"))
    return (qwen3_encoder.need(text), *autoencoders.needs(ZImage.space, patch // 4))


class ZImage(FlowModel):
    family = NAME
    space = autoencoders.FLUX1_LATENTS

    def __init__(
        self, parts: Mapping[Role, Part], patches: Mapping[Role, Patch] | None = None
    ) -> None:
        super().__init__(parts, patches)
        depths = (qwen3_encoder.layer_count(parts["qwen3"]) - 1,)
        self._qwen3 = qwen3_encoder.Qwen3Encoder(parts["qwen3"], self.patches.get("qwen3"), depths)
        self._time_width = self.weights.shape("t_embedder.mlp.0.weight")[-1]
        self.defaults = _DEFAULTS[parts["denoiser"].variant]

    def usual_shift(self, latent: Shape, steps: int) -> float:
        """The same for both variants, so that renaming a file never changes its pictures."""
        return 3.0

    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
    ) -> TextStage:
        return self._qwen3.stage(prompts)

    def network(self, length: int, latent: Shape, references: tuple[Shape, ...]) -> Tensor:
        patches = _patch_count(latent)
        tokens = _padded(patches)
        image = z_image.Tokens(
            placeholder("image", (1, tokens, 4 * latent[0])),
            placeholder("image_present", (1, tokens, 1), fixed=True) if tokens > patches else None,
        )
        caption = z_image.Tokens(
            placeholder("text", (1, length, self.parts["qwen3"].width), fixed=True),
            placeholder("text_present", (1, length, 1), fixed=True),
        )
        return z_image.z_image(
            self.weights,
            image,
            caption,
            placeholder("time", (1, self._time_width)),
            Rotary.inputs(tokens + length, z_image.head_width(self.weights)),
            placeholder("key_bias", (tokens + length,), fixed=True),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, length: int, latent: Shape, guides: Guides
    ) -> Inputs:
        """The caption fills the graph's `length`, but what passes its own padding is hidden."""
        text = conditioning[text_key(index)]
        patches, words = _patch_count(latent), text.shape[1]
        tokens, caption = _padded(patches), _padded(words)
        image = grid(caption + 1, range(latent[1] // 2), range(latent[2] // 2))
        positions = np.concatenate([_extended(image, tokens), grid(range(1, length + 1), 0, 0)])
        inputs = rotary_tables(positions, self.config["rope_axes"], self.config["rope_base"])
        inputs["text"] = _extended(text, length)
        inputs["text_present"] = _extended(np.ones((1, words, 1), np.float32), length)
        inputs["key_bias"] = hiding(tokens + caption, tokens + length)
        if tokens > patches:
            inputs["image_present"] = _extended(np.ones((1, patches, 1), np.float32), tokens)
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, guides: Guides) -> Inputs:
        channels, height, width = latent.shape
        patches = latent.reshape(channels, height // 2, 2, width // 2, 2).transpose(1, 3, 2, 4, 0)
        image = _extended(patches.reshape(1, -1, 4 * channels), _padded(_patch_count(latent.shape)))
        return {"image": image, "time": time_features(1 - sigma, self._time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        channels, height, width = latent
        patches = output[0, : _patch_count(latent)].reshape(height // 2, width // 2, 2, 2, channels)
        return -patches.transpose(4, 0, 2, 1, 3).reshape(latent)


def _patch_count(latent: Shape) -> int:
    return latent[1] * latent[2] // 4


def _padded(tokens: int) -> int:
    return tokens + -tokens % _TOKEN_MULTIPLE


def _extended(rows: Floats, length: int) -> Floats:
    """Zeros appended along the next-to-last axis."""
    extended = np.zeros((*rows.shape[:-2], length, rows.shape[-1]), np.float32)
    extended[..., : rows.shape[-2], :] = rows
    return extended


FAMILY = Family(NAME, "Z-Image", recognise, needs, ZImage.build)

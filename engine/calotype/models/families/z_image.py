"""Z-Image Turbo and base."""

import re
from collections.abc import Mapping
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
    branches,
)
from calotype.models.families import flow
from calotype.models.families.flow import FlowModel, Inputs, Signature
from calotype.models.families.z_image_controlnet import ZImageControlNet, image_tokens, padded
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.sections import Section, Unsupported
from calotype.models.text import qwen3_encoder, qwen3_parts, qwen_tokenizer
from calotype.models.text.flow_text import extended, hiding, text_key
from calotype.networks import z_image
from calotype.networks.positions import grid, time_features
from calotype.system.arrays import Floats, Shape

NAME = "z-image"
_DEFAULTS = {
    "Turbo": Defaults(1024, 8, 1.0, "euler", "simple", control_strength=0.75),
    "base": Defaults(1024, 28, 4.0, "euler", "simple", control_strength=0.75),
}
#: The flow shifts of the two published diffusers folders.
_VARIANT_BY_SHIFT = {3.0: "Turbo", 6.0: "base"}
_TEXT_DEPTH = 35
#: The base model is published as plain "z_image", followed at most by its number format.
_BASE_NAME = re.compile(
    r"base(?![a-z])|(?<![a-z])zib(?![a-z])|z[-_ ]?im(age|g)([-_. ](bf|fp?|i?q|int|nvfp)\d.*)?$"
)
_TURBO_NAME = re.compile(r"turbo|(?<![a-z])zit(?![a-z])")

_ATTENTION = {"qkv": "to_q to_k to_v", "out": "to_out.0", "q_norm": "norm_q", "k_norm": "norm_k"}
DIFFUSERS: names.Table = {
    "x_embedder": ("all_x_embedder.2-1",),
    "final_layer.linear": ("all_final_layer.2-1.linear",),
    "final_layer.adaLN_modulation.1": ("all_final_layer.2-1.adaLN_modulation.1",),
    **names.within("layers.#.attention.", "layers.#.attention.", _ATTENTION),
    **names.within("noise_refiner.#.attention.", "noise_refiner.#.attention.", _ATTENTION),
    **names.within("context_refiner.#.attention.", "context_refiner.#.attention.", _ATTENTION),
}
_LORA_SIGNATURE = LoraSignature(
    r"(?:layers|\w+_refiner)_\d+_(?:attention|feed_forward|adaLN_modulation)_"
)
_DELICATE = r"(final_layer|(t|x|cap)_embedder|(context|noise)_refiner)\."


def recognise(section: Section) -> Part | None:
    if not (section.has("cap_embedder.") and section.has("noise_refiner.")):
        return None
    if section.has("siglip_embedder."):
        raise Unsupported(section.path, "Z-Image Omni", "Choose Z-Image Turbo or base.")
    if not {"x_pad_token", "cap_pad_token"} & section.tensors.keys():
        raise Unsupported(section.path, "a Lumina 2 model")
    tensors = names.canonical(DIFFUSERS, section.tensors)
    tensors.pop("norm_final.weight", None)
    config = flow.flow_config(section, z_image.head_width(Weights(tensors)), (32, 48, 48), 256.0)
    name = flow.model_name(section)
    named = "Turbo" if _TURBO_NAME.search(name) else "base" if _BASE_NAME.search(name) else None
    stated = _VARIANT_BY_SHIFT.get(config.shift or 0)
    variant = "base" if "base" in (named, stated) else "Turbo"
    notices = () if named or stated else (flow.guessed(section, "Turbo", "base"),)
    return Part("denoiser", section.path, tensors, config, NAME, variant, notices=notices)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "x_embedder", "cap_embedder.1")
    return (qwen3_parts.need(text, _TEXT_DEPTH), *autoencoders.needs(ZImage.space, patch // 4))


class ZImage(FlowModel):
    family = NAME
    time_layer = "t_embedder.mlp.0"
    text_last = True
    space = autoencoders.FLUX1_LATENTS

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        config = qwen3_encoder.Qwen3EncoderConfig((_TEXT_DEPTH,), qwen_tokenizer.chat)
        self.qwen3 = qwen3_encoder.Qwen3Encoder(parts["qwen3"], self.patches.get("qwen3"), config)
        self.defaults = _DEFAULTS[parts["denoiser"].variant]

    def usual_shift(self, latent: Shape, steps: int) -> float:
        """The same for both variants, so that renaming a file never changes its pictures."""
        return 3.0

    def network(self, signature: Signature) -> Tensor:
        length, latent = signature.length, signature.latent
        patches = flow.patch_count(latent)
        tokens = padded(patches)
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
            placeholder("time", (1, self.time_width)),
            self.rotary(signature, tokens, z_image.head_width(self.weights)),
            placeholder("key_bias", (tokens + length,), fixed=True),
            branches(signature.controls, latent, z_image.ZImageBranch),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        """The caption fills the graph's length, but what passes its own padding is hidden."""
        text, length, latent = conditioning[text_key(index)], signature.length, signature.latent
        patches, words = flow.patch_count(latent), text.shape[1]
        tokens, caption = padded(patches), padded(words)
        image = grid(caption + 1, range(latent[1] // 2), range(latent[2] // 2))
        inputs = self.rotary_inputs(extended(image, tokens), grid(range(1, length + 1), 0, 0))
        inputs["text"] = extended(text, length)
        inputs["text_present"] = extended(np.ones((1, words, 1), np.float32), length)
        inputs["key_bias"] = hiding(tokens + caption, tokens + length)
        if tokens > patches:
            inputs["image_present"] = extended(np.ones((1, patches, 1), np.float32), tokens)
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        return {"image": image_tokens(latent), "time": time_features(1 - sigma, self.time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        patches = output[0, : flow.patch_count(latent)]
        return -flow.from_patches(patches, latent, channels_last=True)


FAMILY = Family(
    name=NAME,
    title="Z-Image",
    recognise=recognise,
    needs=needs,
    build=ZImage.build,
    lora=LoraRules("Z-Image", partial(names.aliases, DIFFUSERS), (_LORA_SIGNATURE,)),
    gguf=GgufRules("lumina2", _DELICATE),
    controlnet=ZImageControlNet,
)

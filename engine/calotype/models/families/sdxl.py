"""SDXL and its descendants: Pony, Illustrious, NoobAI."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from calotype.graph.tensor import require
from calotype.models import autoencoders
from calotype.models.base import Conditioning, Defaults, Part, Role
from calotype.models.families import unets
from calotype.models.families.stable_diffusion import StableDiffusion
from calotype.models.families.unet_controlnet import UNetControlNet
from calotype.models.family import Family, LoraRules, LoraSignature, PartRequirement
from calotype.models.text import clip_encoders
from calotype.models.text.clip_encoders import ClipEncoderConfig
from calotype.networks import unet
from calotype.request.conventions import Conventions
from calotype.system.arrays import Floats, Shape

_CLIP_L_WIDTH, _CLIP_G_WIDTH = 768, 1280


class SDXL(StableDiffusion):
    family = "sdxl"
    space = autoencoders.SDXL_LATENTS

    def _usual_defaults(self) -> Defaults:
        return Defaults(1024, 20, 7.0, "dpmpp-2m", "karras", clip_skip=2)

    def _text_configs(self, clip_skip: int, like: Conventions) -> Mapping[Role, ClipEncoderConfig]:
        # A1111 writes "Clip skip: 1" while reading the next-to-last layer.
        skip = clip_skip if like.exact_clip_skip else max(clip_skip, 2)
        return {
            "clip_l": ClipEncoderConfig(skip, normed=False),
            "clip_g": ClipEncoderConfig(skip, normed=False, pooled=True, projected=True),
        }

    def _silences_empty_negative(self) -> bool:
        """SDXL learnt zeros as "no prompt"."""
        return self._stated.zeros_for_empty_prompt

    def _vector(self, conditioning: Conditioning, latent: Shape) -> Floats:
        """The pooled text, then the original size, the crop's corner and the target size."""
        height, width = (float(side * self.size_multiple) for side in latent[1:])
        sizes, pooled = [height, width, 0, 0, height, width], conditioning["pooled"]
        room = self._unet.tensors["label_emb.0.0.weight"].shape[1] - pooled.shape[1]
        with self._unet.reporting_file_errors():
            require(room > 0 and room % len(sizes) == 0, "CLIP-G's projection has another width")
        embedded = unet.sinusoids(sizes, room // len(sizes), self._config).reshape(1, -1)
        return np.hstack([pooled, embedded.repeat(len(pooled), axis=0)])


def _needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    tensors = parts["denoiser"].tensors
    context = unets.context_width(tensors)
    if context == _CLIP_L_WIDTH + _CLIP_G_WIDTH:
        first = _CLIP_L_WIDTH
    else:  # the UNet shows only the sum of the two widths
        first = parts["clip_l"].width if "clip_l" in parts else context // 2
    return (
        clip_encoders.need("clip_l", first),
        clip_encoders.need("clip_g", context - first),
        *autoencoders.needs(SDXL.space, unets.latent_channels(tensors)),
    )


_LORA_SIGNATURES = (
    LoraSignature(r"\w+_attn2_to_[kv] (?:640|1280)x2048$|encoder_layers_\w+ 1280x1280$"),
    LoraSignature(rf"{unets.LORA_BLOCK}\w+_transformer_blocks_[1-9]\w+ (?:640|1280)x"),
    LoraSignature(r"label_emb_|add_embedding_"),
    LoraSignature(unets.LORA_BLOCK, claim=r"sdxl|diffusion-xl"),
)

FAMILY = Family(
    name="sdxl",
    title="SDXL",
    recognise=partial(unets.recognise, family="sdxl"),
    needs=_needs,
    build=SDXL,
    lora=LoraRules("SDXL", unets.aliases, _LORA_SIGNATURES),
    gguf=unets.gguf_rules("sdxl"),
    controlnet=UNetControlNet,
)

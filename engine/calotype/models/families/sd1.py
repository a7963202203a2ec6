"""Stable Diffusion 1.x."""

from collections.abc import Mapping
from functools import partial

from calotype.models import autoencoders
from calotype.models.base import Defaults, Part, Role
from calotype.models.families import unets
from calotype.models.families.stable_diffusion import StableDiffusion
from calotype.models.families.unet_controlnet import UNetControlNet
from calotype.models.family import Family, LoraRules, LoraSignature, PartRequirement
from calotype.models.text import clip_encoders
from calotype.models.text.clip_encoders import ClipEncoderConfig
from calotype.request.conventions import Conventions


class SD1(StableDiffusion):
    family = "sd1"
    space = autoencoders.SD_LATENTS

    def _usual_defaults(self) -> Defaults:
        return Defaults(512, 20, 7.0, "dpmpp-2m", "karras", clip_skip=1)

    def _readings(self, clip_skip: int, like: Conventions) -> Mapping[Role, ClipEncoderConfig]:
        return {"clip_l": ClipEncoderConfig(skip=clip_skip)}


def _needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    unet = parts["denoiser"].tensors
    return (
        clip_encoders.need("clip_l", unets.context_width(unet)),
        *autoencoders.needs(SD1.space, unets.latent_channels(unet)),
    )


_LORA_SIGNATURES = (
    LoraSignature(r"\w+_attn2_to_[kv] (?:320|640|1280)x768$"),
    LoraSignature(unets.LORA_BLOCK, claim=r"sd_v1|diffusion-v1"),
)

FAMILY = Family(
    name="sd1",
    title="Stable Diffusion 1",
    recognise=partial(unets.recognise, family="sd1"),
    needs=_needs,
    build=SD1,
    lora=LoraRules("SD1", unets.aliases, _LORA_SIGNATURES),
    gguf=unets.gguf_rules("sd1"),
    controlnet=UNetControlNet,
)

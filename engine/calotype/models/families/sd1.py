"""Stable Diffusion 1.x."""

from collections.abc import Mapping
from functools import partial

from calotype.models import autoencoders
from calotype.models.base import Defaults, Role
from calotype.models.families import unets
from calotype.models.families.stable_diffusion import StableDiffusion
from calotype.models.families.unet_controlnet import UNetControlNet
from calotype.models.family import Family, LoraRules, LoraSignature
from calotype.models.text.clip_encoders import ClipEncoderConfig
from calotype.request.conventions import Conventions


class SD1(StableDiffusion):
    family = "sd1"
    space = autoencoders.SD_LATENTS

    def _usual_defaults(self) -> Defaults:
        return Defaults(512, 20, 7.0, "dpmpp-2m", "karras", clip_skip=1)

    def _text_configs(self, clip_skip: int, like: Conventions) -> Mapping[Role, ClipEncoderConfig]:
        return {"clip_l": ClipEncoderConfig(skip=clip_skip)}


_LORA_SIGNATURES = (
    LoraSignature(r"\w+_attn2_to_[kv] (?:320|640|1280)x768$"),
    LoraSignature(unets.LORA_BLOCK, claim=r"sd_v1|diffusion-v1"),
)

FAMILY = Family(
    name="sd1",
    title="Stable Diffusion 1",
    recognise=partial(unets.recognise, family="sd1"),
    needs=partial(unets.needs, "clip_l", SD1.space),
    build=SD1,
    lora=LoraRules("SD1", unets.aliases, _LORA_SIGNATURES),
    gguf=unets.gguf_rules("sd1"),
    controlnet=UNetControlNet,
)

"""Stable Diffusion 1.x."""

from collections.abc import Mapping
from functools import partial

from calotype.models import autoencoders
from calotype.models.base import Defaults, Part, Role
from calotype.models.families import unets
from calotype.models.families.stable_diffusion import StableDiffusion
from calotype.models.family import Clue, Family, LoraRules, Need
from calotype.models.text import clip_encoders
from calotype.models.text.clip_encoders import Reading


class SD1(StableDiffusion):
    family = "sd1"
    space = autoencoders.SD_LATENTS

    def _usual_defaults(self) -> Defaults:
        return Defaults(512, 20, 7.0, "dpmpp-2m", "karras", clip_skip=1)

    def _readings(self, clip_skip: int) -> Mapping[Role, Reading]:
        return {"clip_l": Reading(skip=clip_skip)}


def _needs(parts: Mapping[Role, Part]) -> tuple[Need, ...]:
    unet = parts["denoiser"].tensors
    return (
        clip_encoders.need("clip_l", unets.context_width(unet)),
        *autoencoders.needs(SD1.space, unets.latent_channels(unet)),
    )


_LORA_CLUES = (
    Clue(r"\w+_attn2_to_[kv] (?:320|640|1280)x768$"),
    Clue(unets.LORA_BLOCK, claim=r"sd_v1|diffusion-v1"),
)

FAMILY = Family(
    name="sd1",
    title="Stable Diffusion 1",
    recognise=partial(unets.recognise, family="sd1"),
    needs=_needs,
    build=SD1,
    lora=LoraRules("SD1", unets.aliases, _LORA_CLUES),
    gguf=unets.gguf_rules("sd1"),
)

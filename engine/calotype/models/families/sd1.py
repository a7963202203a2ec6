"""Stable Diffusion 1.x."""

from collections.abc import Mapping
from functools import partial

from calotype.models import autoencoders, unets
from calotype.models.base import Defaults, Part, Role
from calotype.models.family import Family, Need
from calotype.models.stable_diffusion import StableDiffusion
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


FAMILY = Family("sd1", "Stable Diffusion 1", partial(unets.recognise, family="sd1"), _needs, SD1)

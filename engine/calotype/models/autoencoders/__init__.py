"""Between pixels and the latents that a denoiser works on. One module for each kind."""

from calotype.models.autoencoders.autoencoder import Autoencoder, Codec, LatentModel, check_decoder
from calotype.models.autoencoders.spaces import (
    FLUX1_LATENTS,
    FLUX2_LATENTS,
    SD_LATENTS,
    SDXL_LATENTS,
    WAN_LATENTS,
    LatentSpace,
    needs,
)

__all__ = [
    "FLUX1_LATENTS",
    "FLUX2_LATENTS",
    "SDXL_LATENTS",
    "SD_LATENTS",
    "WAN_LATENTS",
    "Autoencoder",
    "Codec",
    "LatentModel",
    "LatentSpace",
    "check_decoder",
    "needs",
]

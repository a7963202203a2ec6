"""Every family and shared part that Calotype recognises. A new one is a row here."""

from calotype.models import autoencoders
from calotype.models.families import flux1, flux2_klein, sd1, sd2, sdxl, z_image
from calotype.models.family import Recogniser
from calotype.models.text import clip_encoders, qwen3_encoder, t5_encoder

FAMILIES = {
    family.name: family
    for family in (
        sd1.FAMILY,
        sd2.FAMILY,
        sdxl.FAMILY,
        flux2_klein.FAMILY,
        flux1.FAMILY,
        z_image.FAMILY,
    )
}

PART_RECOGNISERS: tuple[Recogniser, ...] = (
    autoencoders.recognise_vae,
    autoencoders.recognise_tiny_vae,
    clip_encoders.recognise,
    t5_encoder.recognise,
    qwen3_encoder.recognise,
)

"""Every family and shared part that Calotype recognises. A new one is a row here."""

from calotype.families import (
    autoencoders,
    clip_encoders,
    flux1,
    flux2_klein,
    qwen3_encoder,
    sd1,
    sd2,
    sdxl,
    t5_encoder,
    z_image,
)
from calotype.families.family import Recogniser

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

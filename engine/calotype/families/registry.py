"""Every family and shared part that Calotype recognises. A new one is a row here."""

from calotype.families import autoencoders, clip_encoders, sd1, sd2, sdxl
from calotype.families.family import Recogniser

FAMILIES = {
    family.name: family
    for family in (
        sd1.FAMILY,
        sd2.FAMILY,
        sdxl.FAMILY,
    )
}

PART_RECOGNISERS: tuple[Recogniser, ...] = (
    autoencoders.recognise_vae,
    autoencoders.recognise_tiny_vae,
    clip_encoders.recognise,
)

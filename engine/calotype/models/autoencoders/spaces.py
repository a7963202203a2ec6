"""The latent spaces that denoisers work in, and the autoencoders that each needs."""

import re
from dataclasses import dataclass, replace

from calotype.models.family import PartRequirement


@dataclass(frozen=True)
class LatentSpace:
    """The denoiser's latent is (the VAE's latent - shift) × scale, unless the VAE knows better."""

    name: str
    vae: str
    tiny_vae: str = ""  # none if it is empty
    vae_kind: str = "kl"
    tiny_kind: str = "taesd"
    scale: float = 1.0
    shift: float = 0.0
    packed: bool = False  # 2×2 pixels become channels, standardised by the VAE's own statistics
    # Different spaces have autoencoders of one shape, so only file names tell those apart.
    own_names: str = "$^"
    foreign_names: str = "$^"
    #: Latent to RGB: a row for each channel, then the bias. By default, the shipped one of `name`.
    preview_rows: tuple[tuple[float, float, float], ...] = ()

    def rank(self, file_name: str) -> int:
        if re.search(self.foreign_names, file_name):
            return -1
        return int(bool(re.search(self.own_names, file_name)))


SD_LATENTS = LatentSpace(
    "sd",
    "the Stable Diffusion VAE (vae-ft-mse-840000-ema-pruned.safetensors)",
    "TAESD",
    scale=0.18215,
    own_names=r"ft-(mse|ema)|taesd",
    foreign_names=r"xl|pony|illustrious|x4",
)
SDXL_LATENTS = LatentSpace(
    "sdxl",
    "the SDXL VAE (sdxl_vae.safetensors)",
    "TAESDXL",
    scale=0.13025,
    own_names=r"xl",
    foreign_names=r"ft-(mse|ema)|sd[-_]?(1|2|v1|vae)|kl-f8|orangemix|taesd(?!xl)|x4",
)
FLUX1_LATENTS = LatentSpace(
    "flux1",
    "the FLUX.1 VAE (ae.safetensors)",
    "TAEF1",
    scale=0.3611,
    shift=0.1159,
    own_names=r"^ae\b|flux|taef1",
    foreign_names=r"sd[-_]?3",
)
FLUX2_LATENTS = LatentSpace(
    "flux2", "the FLUX.2 VAE (flux2-vae.safetensors)", "TAEF2", packed=True, foreign_names="sana"
)

WAN_LATENTS = LatentSpace(
    "wan", "the Qwen-Image VAE (qwen_image_vae.safetensors)", vae_kind="wan", own_names="qwen"
)


def needs(space: LatentSpace, channels: int) -> tuple[PartRequirement, ...]:
    """`channels` are the VAE's own, before any packing."""
    vae = PartRequirement(
        role="vae",
        kind=space.vae_kind,
        width=channels,
        description=space.vae,
        usual_names=r"vae|^ae\b",
        rank=space.rank,
    )
    tiny = replace(
        vae,
        role="tiny_vae",
        kind=space.tiny_kind,
        description=space.tiny_vae,
        usual_names=rf"^{space.tiny_vae.lower()}(?![a-z\d])",
        optional=True,
    )
    return (vae, tiny) if space.tiny_vae else (vae,)

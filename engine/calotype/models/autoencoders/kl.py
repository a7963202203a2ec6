"""The VAE of Stable Diffusion, FLUX.1 and FLUX.2."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calotype.graph.tensor import Tensor, require
from calotype.graph.weights import Weights
from calotype.models import configs
from calotype.models.autoencoders.autoencoder import Codec
from calotype.models.autoencoders.spaces import LatentSpace
from calotype.models.base import Part
from calotype.models.family import PartKind, require_whole_layers
from calotype.models.names import vae_from_diffusers
from calotype.models.sections import Section, Unsupported
from calotype.networks import vae
from calotype.system.arrays import Floats

KIND = "kl"
FAMILY_BY_CHANNELS = {16: "flux1", 32: "flux2-klein"}


@dataclass(frozen=True, eq=False)
class KL(Codec):
    groups: int
    scale: float | None  # None leaves it to the latent space
    shift: float | None
    batch_norm_eps: float

    def decode(self, weights: Weights, latent: Tensor) -> Tensor:
        return vae.decode(weights, latent, self.groups)

    def encode(self, weights: Weights, pixels: Tensor) -> Tensor:
        return vae.encode(weights, pixels, self.groups)

    def magnification(self, weights: Weights) -> int:
        return 1 << sum(name.endswith(".upsample.conv.weight") for name in weights.parameters)

    def statistics(self, part: Part, space: LatentSpace) -> tuple[ArrayLike, ArrayLike]:
        if not space.packed:
            return self.scale or space.scale, space.shift if self.shift is None else self.shift
        w = Weights(part.tensors)
        scale = 1 / np.sqrt(w.stored("bn.running_var").array() + np.float32(self.batch_norm_eps))
        shift = w.stored("bn.running_mean").array()
        require(len(scale) == len(shift) == 4 * part.width, "its statistics do not fit")
        return scale, shift


def recognise(section: Section) -> Part | None:
    if "decoder.conv_in.weight" not in section.tensors:
        return None
    tensors = {
        new: section.tensors[old] for old, new in vae_from_diffusers(section.tensors).items()
    }
    first = tensors["decoder.conv_in.weight"].shape
    if len(first) != 4 or "decoder.mid.block_1.norm1.weight" not in tensors:
        return None
    require_whole_layers(tensors, r"(en|de)coder\.|(post_)?quant_conv\.")
    path, config, channels = section.path, section.config, first[1]
    if config.get("latents_mean"):
        raise Unsupported(path, "the VAE of Playground 2.5")
    configs.require_values(path, config, "a VAE", {"act_fn": ("silu", "swish")})
    scale = configs.positive(path, config, "scaling_factor", 1.0)
    shift = configs.number(path, config, "shift_factor", 0.0)
    codec = KL(
        configs.positive(path, config, "norm_num_groups", 32),
        None if config.get("scaling_factor") is None else scale,
        None if config.get("shift_factor") is None else shift,
        configs.positive(path, config, "batch_norm_eps", 1e-4),
        preview_rows=stated_preview(section, channels),
    )
    family = FAMILY_BY_CHANNELS.get(channels)
    return Part("vae", path, tensors, codec, family, width=channels, kind=KIND, title="VAE")


def stated_preview(section: Section, channels: int) -> Floats | None:
    if "preview_rows" not in section.config:
        return None
    try:
        return np.array(section.config["preview_rows"], np.float32).reshape(channels + 1, 3)
    except (ValueError, TypeError, OverflowError) as error:
        expected = f"{channels + 1} rows of three numbers"
        raise configs.wrong(section.path, section.config, "preview_rows", expected) from error


PART_KINDS = (PartKind(name=KIND, recognise=recognise),)

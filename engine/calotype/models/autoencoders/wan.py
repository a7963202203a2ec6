"""The VAE of Wan 2.1, whose layout and latents Qwen-Image, Anima and Krea 2 use."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calotype.formats.encodings import F32
from calotype.formats.tensors import StoredTensor, computed
from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights
from calotype.models import configs
from calotype.models.autoencoders.autoencoder import Codec
from calotype.models.autoencoders.spaces import LatentSpace
from calotype.models.base import Part
from calotype.models.family import PartKind, require_whole_layers
from calotype.models.names import respelt
from calotype.models.sections import Section
from calotype.networks import wan_vae

KIND = "wan"
_CHANNELS = 16
# No single file holds these.
MEAN = (
    -0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,
    0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921,
)  # fmt: skip
DEVIATION = (
    2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
    3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160,
)  # fmt: skip

#: From diffusers' names to Wan's, in this order.
DIFFUSERS_RENAMES = (
    (r"\.norm1\.", ".residual.0."),
    (r"\.conv1\.", ".residual.2."),
    (r"\.norm2\.", ".residual.3."),
    (r"\.conv2\.", ".residual.6."),
    (r"\.conv_shortcut\.", ".shortcut."),
    (r"\.conv_in\.", ".conv1."),
    (r"\.norm_out\.", ".head.0."),
    (r"\.conv_out\.", ".head.2."),
    (r"\.mid_block\.resnets\.0\.", ".middle.0."),
    (r"\.mid_block\.attentions\.0\.", ".middle.1."),
    (r"\.mid_block\.resnets\.1\.", ".middle.2."),
    (r"\.down_blocks\.", ".downsamples."),
    (r"^quant_conv\.", "conv1."),
    (r"^post_quant_conv\.", "conv2."),
)
_UP_LAYER = re.compile(r"(?<=^decoder\.)up_blocks\.(\d+)\.(resnets|upsamplers)\.(\d+)")


@dataclass(frozen=True, eq=False)
class Wan(Codec):
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def configured(
        cls, section: Section, mean: tuple[float, ...], deviation: tuple[float, ...]
    ) -> Self:
        """A diffusers folder's statistics replace the published ones that are given."""
        path, config = section.path, section.config
        deviation = configs.numbers(path, config, "latents_std", deviation)
        if min(deviation) <= 0:
            raise configs.wrong(path, config, "latents_std", "above zero")
        return cls(configs.numbers(path, config, "latents_mean", mean), deviation)

    def decode(self, weights: Weights, latent: Tensor) -> Tensor:
        return wan_vae.decode(weights, latent)

    def encode(self, weights: Weights, pixels: Tensor) -> Tensor:
        return wan_vae.encode(weights, pixels)

    def magnification(self, weights: Weights) -> int:
        names = (name for name in weights.parameters if name.startswith("decoder."))
        return 1 << sum(name.endswith(".resample.1.weight") for name in names)

    def statistics(self, part: Part, space: LatentSpace) -> tuple[ArrayLike, ArrayLike]:
        return 1 / np.array(self.deviation), self.mean


def recognise(section: Section) -> Part | None:
    stored = section.tensors
    if "decoder.norm_out.gamma" in stored:
        stored = {new: stored[old] for old, new in from_diffusers(stored).items()}
    if "decoder.upsamples.0.residual.0.gamma" not in stored:  # later VAEs nest their stages
        return None
    if stored["decoder.conv1.weight"].shape[1] != _CHANNELS:
        return None
    tensors, codec = for_one_frame(stored), Wan.configured(section, MEAN, DEVIATION)
    return Part("vae", section.path, tensors, codec, None, "Qwen-Image", _CHANNELS, KIND, "VAE")


def from_diffusers(names: Collection[str]) -> dict[str, str]:
    """Each name's Wan name. Wan numbers the decoder's layers straight through."""
    places = {match.groups() for name in names if (match := _UP_LAYER.search(name))}
    order = sorted(places, key=lambda place: (int(place[0]), place[1], int(place[2])))
    renamed = {}
    for name in names:
        new = _UP_LAYER.sub(lambda place: f"upsamples.{order.index(place.groups())}", name)
        renamed[name] = respelt(new, DIFFUSERS_RENAMES)
    return renamed


def for_one_frame(stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Without the layers that act only between frames."""
    tensors = {
        name: tensor.reshaped((tensor.size,)) if name.endswith(".gamma") else _last_slice(tensor)
        for name, tensor in stored.items()
        if ".time_conv." not in name
    }
    require_whole_layers(tensors, r"(?!.*\.gamma$)((en|de)coder|conv[12])\.")
    return tensors


def _last_slice(kernel: StoredTensor) -> StoredTensor:
    if len(kernel.shape) < 5:
        return kernel
    outputs, inputs, frames, *window = kernel.shape
    shape = (outputs, inputs, *window)
    if frames == 1:
        return kernel.reshaped(shape)
    encoding = kernel.encoding if kernel.encoding.name in ("F16", "BF16") else F32
    identity = "last frame", kernel.source.identity, kernel.offset
    return computed(
        identity, shape, lambda: kernel.array()[:, :, -1].astype(encoding.dtype), encoding
    )


PART_KINDS = (PartKind(name=KIND, recognise=recognise),)

"""The tiny autoencoders TAESD, TAESDXL, TAEF1 and TAEF2, for previews and quick decoding."""

import re
from dataclasses import dataclass

from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights
from calotype.models.autoencoders.autoencoder import Codec
from calotype.models.autoencoders.kl import FAMILY_BY_CHANNELS, stated_preview
from calotype.models.base import Part
from calotype.models.family import PartKind
from calotype.models.sections import Section
from calotype.networks import taesd

KIND = "taesd"
_TINY_PREFIX = re.compile(r"^(?:taesd_)?((?:en|de)coder)\.(?:layers\.)?(?=\d)")


@dataclass(frozen=True, eq=False)
class Tiny(Codec):
    signed = False

    def decode(self, weights: Weights, latent: Tensor) -> Tensor:
        return taesd.decode(weights, latent)

    def encode(self, weights: Weights, pixels: Tensor) -> Tensor:
        return taesd.encode(weights, pixels)

    def magnification(self, weights: Weights) -> int:
        layers = weights.numbered("decoder")
        return 1 << sum("weight" in layer and "bias" not in layer for layer in layers)


def recognise(section: Section) -> Part | None:
    """Whole, in diffusers' or ComfyUI's names, or the bare half that its maker publishes."""
    if {"1.weight", "3.conv.0.weight"} <= section.tensors.keys():
        tensors = {f"decoder.{name}": tensor for name, tensor in section.tensors.items()}
    elif {"0.weight", "1.conv.0.weight"} <= section.tensors.keys():
        tensors = {f"encoder.{name}": tensor for name, tensor in section.tensors.items()}
    else:
        tensors = {_TINY_PREFIX.sub(r"\1.", name): t for name, t in section.tensors.items()}
    halves = {name.split(".")[0] for name in tensors if name.endswith(".3.conv.0.weight")}
    if not halves or not halves <= {"encoder", "decoder"}:
        return None
    w = Weights(tensors)
    if "decoder" in halves:
        channels = w.numbered("decoder")[0].shape("weight")[1]
    else:
        channels = w.numbered("encoder")[-1].shape("weight")[0]
    return Part(
        "tiny_vae",
        section.path,
        tensors,
        Tiny(preview_rows=stated_preview(section, channels)),
        FAMILY_BY_CHANNELS.get(channels),
        variant=halves.pop() if len(halves) == 1 else "tiny",
        width=channels,
        kind=KIND,
        title="tiny autoencoder",
    )


PART_KINDS = (PartKind(name=KIND, recognise=recognise),)

"""Runs any kind of autoencoder for a model: its stages, its scale and its previews."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from calotype.errors import InputError
from calotype.graph.tensor import Graph, Tensor, placeholder, require
from calotype.graph.weights import Weights
from calotype.models.autoencoders.spaces import LatentSpace
from calotype.models.base import CodecStage, Model, Part, Role, Run
from calotype.system.arrays import Floats, Shape
from calotype.system.files import asset

_KEPT_SIZES = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Codec(ABC):
    """The `Part.config` of an autoencoder: how its kind is run. Its halves' tensors begin with
    `encoder.` and `decoder.`."""

    signed: ClassVar[bool] = True  # its pixels run from -1 to 1, not from 0
    colours: ClassVar[int] = 3  # with 4, a picture without alpha is opaque
    preview_rows: Floats | None = None  # a VAE trained from scratch has a latent space of its own

    @abstractmethod
    def decode(self, weights: Weights, latent: Tensor) -> Tensor: ...

    @abstractmethod
    def encode(self, weights: Weights, pixels: Tensor) -> Tensor:
        """The latent is the first channels of the result."""

    @abstractmethod
    def magnification(self, weights: Weights) -> int: ...

    def statistics(self, part: Part, space: LatentSpace) -> tuple[ArrayLike, ArrayLike]:
        """The scale and shift into the denoiser's latent: numbers, or one for each channel."""
        return 1.0, 0.0


class Autoencoder:
    """A model's VAE and tiny autoencoder. The tiny one stands in where there is no VAE."""

    def __init__(self, parts: Mapping[Role, Part], space: LatentSpace) -> None:
        self._parts, self._space = parts, space
        self._main = parts.get("vae") or parts["tiny_vae"]
        self._patch = 2 if space.packed else 1
        magnification = _codec(self._main).magnification(Weights(self._main.tensors))
        self.size_multiple: int = magnification * self._patch
        self._preview_rows = _preview_rows(self._main, space)
        self._decoder = lru_cache(_KEPT_SIZES)(self._trace_decoder)
        self._encoder = lru_cache(_KEPT_SIZES)(self._trace_encoder)

    def latent_shape(self, width: int, height: int) -> Shape:
        channels = self._main.width * self._patch**2
        return (channels, height // self.size_multiple, width // self.size_multiple)

    def decoder(self, latent: Shape, *, tiny: bool = False) -> CodecStage:
        return self._decoder(self._parts["tiny_vae"] if tiny else self._main, tuple(latent))

    def encoder(self, width: int, height: int, *, tiny: bool = False) -> CodecStage:
        return self._encoder(self._parts["tiny_vae"] if tiny else self._main, width, height)

    def preview(self, latent: Floats) -> Floats:
        image, rows = self._unpacked(latent), self._preview_rows
        channels = min(image.shape[-1], len(rows) - 1)
        signed = image[..., :channels] @ rows[:channels] + rows[-1]
        return np.asarray(np.clip(signed / 2 + 0.5, 0, 1), np.float32)

    def _trace_decoder(self, part: Part, latent: Shape) -> CodecStage:
        shape = (1, latent[1] * self._patch, latent[2] * self._patch, part.width)
        graph = _traced(part, "decoder", shape)
        signed = _codec(part).signed

        def feed(latent: Floats) -> dict[str, Floats]:
            scale, shift = self._statistics(part)
            return _inputs(self._unpacked(latent / scale + shift))

        def decode(run: Run, latent: Floats) -> Floats:
            pixels: Floats = run(graph, feed(latent))["output"][0]
            if signed:
                pixels += 1
                pixels *= 0.5
            # Clipping would hide an infinity from the caller's check.
            return np.clip(pixels, 0, 1, out=pixels) if np.isfinite(pixels).all() else pixels

        return CodecStage(graph, decode, feed, signed)

    def _trace_encoder(self, part: Part, width: int, height: int) -> CodecStage:
        codec = _codec(part)
        graph = _traced(part, "encoder", (1, height, width, codec.colours))

        def encode(run: Run, pixels: Floats) -> Floats:
            scale, shift = self._statistics(part)
            if pixels.shape[-1] < codec.colours:
                pixels = np.dstack([pixels, np.ones_like(pixels[..., 0])])
            moments = run(graph, _inputs(pixels * 2 - 1 if codec.signed else pixels))["output"][0]
            return (self._packed(moments[..., : part.width]) - shift) * scale

        return CodecStage(graph, encode)

    def _statistics(self, part: Part) -> tuple[Floats, Floats]:
        """Scale and shift, shaped to apply to a latent."""
        with part.reporting_file_errors():
            scale, shift = _codec(part).statistics(part, self._space)
        return np.asarray(scale, "f4").reshape(-1, 1, 1), np.asarray(shift, "f4").reshape(-1, 1, 1)

    def _unpacked(self, latent: Floats) -> Floats:
        """[channels·patch², height, width] to [height·patch, width·patch, channels]."""
        patch, (_, height, width) = self._patch, latent.shape
        spread = latent.reshape(-1, patch, patch, height, width).transpose(3, 1, 4, 2, 0)
        return spread.reshape(height * patch, width * patch, -1)

    def _packed(self, image: Floats) -> Floats:
        patch = self._patch
        height, width = image.shape[0] // patch, image.shape[1] // patch
        spread = image.reshape(height, patch, width, patch, -1).transpose(4, 1, 3, 0, 2)
        return spread.reshape(-1, height, width)


class LatentModel(Model):
    """A model that leaves everything between latents and pixels to an Autoencoder."""

    space: ClassVar[LatentSpace]

    def __init__(self, parts: Mapping[Role, Part]) -> None:
        self.parts = parts
        self._autoencoder = Autoencoder(parts, self.space)

    def latent_shape(self, width: int, height: int) -> Shape:
        return self._autoencoder.latent_shape(width, height)

    def decoder(self, latent: Shape, *, tiny: bool = False) -> CodecStage:
        return self._autoencoder.decoder(latent, tiny=tiny)

    def encoder(self, width: int, height: int, *, tiny: bool = False) -> CodecStage:
        return self._autoencoder.encoder(width, height, tiny=tiny)

    def preview(self, latent: Floats) -> Floats:
        return self._autoencoder.preview(latent)


def check_decoder(part: Part) -> None:
    """Raises InputError unless its tensors make a decoder."""
    _traced(part, "decoder", (1, 8, 8, part.width))


def _codec(part: Part) -> Codec:
    assert isinstance(part.config, Codec)
    return part.config


def _traced(part: Part, half: str, shape: Shape) -> Graph:
    if not any(name.startswith(f"{half}.") for name in part.tensors):
        raise InputError(f"{part.path} has no {half}, which this job needs. Use a whole VAE.")
    codec = _codec(part)
    with part.reporting_file_errors():
        network = codec.decode if half == "decoder" else codec.encode
        output = network(Weights(part.tensors), placeholder("input", shape))
        require(half == "encoder" or output.channels == codec.colours, "it makes no picture")
    return Graph(f"{'VAE' if part.role == 'vae' else 'tiny'} {half}", {"output": output})


def _inputs(image: Floats) -> dict[str, Floats]:
    return {"input": np.ascontiguousarray(image[None], "f4")}


def _preview_rows(part: Part, space: LatentSpace) -> Floats:
    if (own := _codec(part).preview_rows) is not None:
        return own
    return np.array(space.preview_rows or _linear_previews()[space.name], np.float32)


@cache
def _linear_previews() -> dict[str, list[list[float]]]:
    return dict(json.loads(asset("previews", "linear.json").read_bytes()))

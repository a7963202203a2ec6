"""What SD1, SD2 and SDXL share: CLIP chunks in, a UNet over discrete noise levels, a VAE out."""

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np

from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models.autoencoders import LatentModel
from calotype.models.base import (
    Conditioning,
    Defaults,
    DenoiseStage,
    ExtraConditioning,
    Part,
    Prediction,
    Role,
    Run,
    TextStage,
    TracedControl,
    branches,
)
from calotype.models.families import unets
from calotype.models.families.unets import timestep
from calotype.models.family import Overrides
from calotype.models.text.clip_encoders import ClipEncoderConfig, clip_encoder
from calotype.networks import unet
from calotype.networks.regions import level_inputs
from calotype.prompts import CHUNK_LENGTH, Chunk, Embedding
from calotype.request.conventions import OWN, Conventions
from calotype.sampling.denoisers import Denoise
from calotype.system.arrays import Floats, Shape

_KEPT_GRAPHS = 8
_MIN_SIZE, _MAX_SIZE = 64, 2048  # of a default that a file suggests


class StableDiffusion(LatentModel):
    training_sigmas: Floats
    clip_syntax = batches = True

    def __init__(self, parts: Mapping[Role, Part], overrides: Overrides) -> None:
        super().__init__(parts)
        self.patches = {}
        self._unet = parts["denoiser"]
        self._stated = self._unet.config_as(unets.UNetConfig)
        self._config = self._stated.network
        self._graph = lru_cache(_KEPT_GRAPHS)(self._trace)
        usual = self._usual_target()
        self.prediction, self.zero_terminal_snr = unets.target(self._unet, overrides, usual)
        self.training_sigmas = unets.training_sigmas(self._unet, self.zero_terminal_snr)
        self.size_multiple = self._autoencoder.size_multiple
        self.inpainting = unets.is_inpainting(self._unet)
        self.defaults = self._adjusted(self._usual_defaults())

    @abstractmethod
    def _usual_defaults(self) -> Defaults: ...

    @abstractmethod
    def _text_configs(self, clip_skip: int, like: Conventions) -> Mapping[Role, ClipEncoderConfig]:
        """The encoders whose hidden states, side by side, make the context."""

    def _usual_target(self) -> Prediction:
        return "epsilon"

    def _silences_empty_negative(self) -> bool:
        return False

    def _vector(self, conditioning: Conditioning, latent: Shape) -> Floats | None:
        """What the UNet adds to its time embedding, [prompts, width]."""
        return None

    def patched(self, patches: Mapping[Role, Patch]) -> Self:
        model = copy.copy(self)
        model.patches = dict(patches)
        model._graph = lru_cache(_KEPT_GRAPHS)(model._trace)
        return model

    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
        like: Conventions = OWN,
    ) -> TextStage:
        encoders = [
            clip_encoder(self.parts[role], self.patches.get(role), config)
            for role, config in self._text_configs(clip_skip or 1, like).items()
        ]
        chunked = [encoders[0].chunks(text, embeddings, like) for text in prompts]
        counts = tuple(sum(chunk.count for chunk in chunks) for chunks in chunked)
        longest = max(map(len, chunked))
        padded = tuple(_evened(chunks, longest) for chunks in chunked)
        silenced = self._silences_empty_negative() and like.zeroes_empty_negative
        silenced &= counts[1:] == (0,)

        def encode(run: Run) -> Conditioning:
            spoken = padded[:1] if silenced else padded
            results = [
                [encoder.encode(run, chunks, like) for chunks in spoken] for encoder in encoders
            ]
            hidden = [
                np.stack([_filled(each.hidden, longest) for each in result]) for result in results
            ]
            conditioning = {"context": np.concatenate(hidden, axis=-1)}
            if results[-1][0].pooled is not None:
                conditioning["pooled"] = np.array([encoded.pooled for encoded in results[-1]])
            if silenced:
                return {k: np.concatenate([v, np.zeros_like(v)]) for k, v in conditioning.items()}
            return conditioning

        key = (tuple(encoder.key for encoder in encoders), padded, silenced)
        lengths = tuple(len(chunks) * CHUNK_LENGTH for chunks in padded)
        return TextStage(tuple(e.graph for e in encoders), counts, lengths, key, encode)

    def denoiser(
        self,
        text: TextStage,
        latent: Shape,
        references: tuple[Shape, ...] = (),
        controls: tuple[TracedControl, ...] = (),
        regions: tuple[TextStage, ...] = (),
    ) -> DenoiseStage:
        batch = len(text.lengths)
        runs = tuple(region.lengths[0] for region in regions)
        graph, grids = self._graph(text.lengths, tuple(latent), controls, runs)
        time_width = self._unet.tensors["time_embed.0.weight"].shape[1]

        def bind(run: Run, conditioning: Conditioning, extra: ExtraConditioning) -> Denoise:
            fixed = {"context": conditioning["context"]}
            if (vector := self._vector(conditioning, latent[-3:])) is not None:
                fixed["vector"] = vector
            fixed |= {f"region{n}": region["context"] for n, region in enumerate(extra.regions)}
            if (shares := extra.shares) is not None:
                for grid in grids:
                    fixed |= level_inputs(shares, grid)
            extra_channels = [
                np.broadcast_to(each, (*latent[:-3], *each.shape))
                for each in self._inpainting_channels(extra)
            ]

            def denoise(noisy: Floats, sigma: float) -> Floats:
                signal = 1 / math.sqrt(1 + sigma**2)
                image = np.concatenate([noisy * signal, *extra_channels], -3, dtype=np.float32)
                images = np.moveaxis(image, -3, -1).copy(order="C")
                time = timestep(self.training_sigmas, sigma, whole=extra.whole_timesteps)
                inputs = {
                    "latent": images.reshape(-1, *images.shape[-3:]),
                    "time": unet.sinusoids([time], time_width, self._config),
                }
                output = run(graph, inputs | fixed)["prediction"]
                output = np.moveaxis(output.reshape(batch, *images.shape[:-1], -1), -1, -3)
                if self.prediction == "v":
                    return np.float32(signal**2) * noisy - np.float32(sigma * signal) * output
                return noisy - np.float32(sigma) * output

            return denoise

        return DenoiseStage((graph,), bind)

    def _trace(
        self,
        lengths: tuple[int, ...],
        latent: Shape,
        controls: tuple[TracedControl, ...],
        runs: tuple[int, ...],
    ) -> tuple[Graph, list[tuple[int, int]]]:
        """Also the grids at which it takes the shares of regions, whose lengths are `runs`."""
        batch, pictures, latent = len(lengths), math.prod(latent[:-3]), latent[-3:]
        w = Weights(self._unet.tensors, self.patches.get("denoiser"))
        with self._unet.reporting_file_errors():
            channels = w.shape("input_blocks.0.0.weight")[1]
            x = placeholder("latent", (pictures, *latent[1:], channels))
            time = placeholder("time", (1, w.shape("time_embed.0.weight")[1]))
            width = unets.context_width(self._unet.tensors)
            text = placeholder("context", (batch, max(lengths), width), fixed=True)
            regions = (
                placeholder(f"region{n}", (1, run, width), fixed=True) for n, run in enumerate(runs)
            )
            context = unet.Context(text, lengths, tuple(regions))
            vector = None
            if self.family == "sdxl":
                width = w.shape("label_emb.0.0.weight")[1]
                vector = placeholder("vector", (batch, width), fixed=True)
            conditions = unet.Conditions(time, context, vector, self._config)
            prediction = unet.unet(w, x, conditions, branches(controls, latent, unet.UNetBranch))
        unets.refuse_unread_layers(self._unet, w.used)
        return Graph("UNet", {"prediction": prediction}), list(context.levels)

    def _inpainting_channels(self, extra: ExtraConditioning) -> list[Floats]:
        if not self.inpainting:
            return []
        assert extra.mask is not None and extra.masked_latent is not None
        return [extra.mask, extra.masked_latent]

    def _adjusted(self, defaults: Defaults) -> Defaults:
        if size := self._stated.resolution or (self._stated.sample_size or 0) * self.size_multiple:
            size = min(max(size, _MIN_SIZE), _MAX_SIZE)
            defaults = replace(defaults, size=size - size % self.size_multiple)
        if self.zero_terminal_snr:  # Karras would spend half the steps on all but pure noise
            defaults = replace(defaults, sampler="euler", schedule="normal", cfg=5.0)
        return defaults


def _evened(chunks: list[Chunk], longest: int) -> tuple[Chunk, ...]:
    """Both prompts go through the UNet as one batch, which is quickest if they are equally long.

    Repeating all of a prompt's chunks changes nothing. Empty chunks dilute it.
    """
    return tuple(chunks * (1 if longest % len(chunks) else longest // len(chunks)))


def _filled(hidden: Floats, chunks: int) -> Floats:
    """With rows that the UNet does not attend to."""
    return np.pad(hidden, ((0, chunks * CHUNK_LENGTH - len(hidden)), (0, 0)))

"""Between pixels and latents."""

from functools import cached_property

import numpy as np

from calotype.graph.tensor import Graph
from calotype.images.pixels import Size, has_alpha
from calotype.jobs.running import Events, Running
from calotype.models.base import CodecStage, Model
from calotype.models.seamless import seamless
from calotype.request import Request
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats

# A decoder with alpha gives an opaque picture a few values just under 255.
_NEARLY_OPAQUE, _STRAY_SHARE = 224, 0.001


class Encode:
    def __init__(self, name: str, request: Request, model: Model, size: Size) -> None:
        self._name, self._request, self._model, self._size = name, request, model, size

    @cached_property
    def _encoder(self) -> CodecStage:
        encoder = self._model.encoder(*self._size)
        return seamless(encoder) if self._request.seamless else encoder

    @property
    def stage(self) -> Stage:
        return _stage(self._name, self._encoder.graph, self._request)

    def run(self, job: Running, pixels: Floats) -> Events[Floats]:
        yield from job.begin(self._name)
        with job.timed():
            latent = self._encoder.apply(job.run, pixels)
        yield job.memory()
        return latent


class Decode:
    def __init__(self, name: str, request: Request, model: Model, size: Size) -> None:
        self._name, self._request, self._model, self._size = name, request, model, size

    @cached_property
    def _decoder(self) -> CodecStage:
        latent = self._model.latent_shape(*self._size)
        decoder = self._model.decoder(latent, tiny=self._request.fast_decode)
        return seamless(decoder) if self._request.seamless else decoder

    @property
    def stage(self) -> Stage:
        return _stage(self._name, self._decoder.graph, self._request)

    def run(self, job: Running, latent: Floats) -> Events[Bytes]:
        yield from job.load(self.stage)
        with job.timed():
            pixels = _without_stray_alpha(job.decode(self._decoder, latent))
        yield job.memory()
        return pixels


def _without_stray_alpha(pixels: Bytes) -> Bytes:
    if has_alpha(pixels) and np.mean(pixels[..., 3] < _NEARLY_OPAQUE) <= _STRAY_SHARE:
        return np.ascontiguousarray(pixels[..., :3])
    return pixels


def _stage(name: str, graph: Graph, request: Request) -> Stage:
    return Stage(name, (graph,), on_cpu=request.vae_on_cpu, tiling=request.vae_tiling)

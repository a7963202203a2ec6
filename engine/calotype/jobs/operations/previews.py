"""Shows a picture while it forms."""

import time
from collections.abc import Iterator
from functools import cached_property

from calotype.errors import Message
from calotype.events import Event, NoticeEvent, PreviewEvent
from calotype.graph.tensor import Graph
from calotype.images.pixels import to_bytes
from calotype.jobs.running import NotFinite, Running
from calotype.models.base import CodecStage, Model
from calotype.request import Request
from calotype.system.arrays import Floats, Shape

_PAUSE = 4  # times as long as the last tiny decode took, so that previews cost a fifth


class Previews:
    """By the tiny autoencoder where there is a sound one, and otherwise by a linear map."""

    def __init__(self, request: Request, model: Model, latent: Shape) -> None:
        self._wanted, self._model, self._latent = request.previews, model, latent
        self._due = 0.0

    @cached_property
    def _decoder(self) -> CodecStage | None:
        has_tiny = self._wanted and "tiny_vae" in self._model.parts
        return self._model.decoder(self._latent, tiny=True) if has_tiny else None

    @property
    def graphs(self) -> list[Graph]:
        return [self._decoder.graph] if self._decoder else []

    def show(self, job: Running, clean: Floats) -> Iterator[Event]:
        started = time.perf_counter()
        if not self._wanted or started < self._due:
            return
        try:
            with job.timed("preview"):
                decoder = self._decoder
                pixels = decoder.apply(job.run, clean) if decoder else self._model.preview(clean)
        except NotFinite:
            self._decoder, path = None, self._model.parts["tiny_vae"].path
            yield NoticeEvent(Message(f"{path} is damaged, so previews are rougher.", file=path))
            pixels = self._model.preview(clean)
        if self._decoder:
            self._due = started + (time.perf_counter() - started) * (1 + _PAUSE)
        yield PreviewEvent(to_bytes(pixels), job.size)

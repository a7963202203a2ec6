"""Encodes the maps of ControlNets, for each pass, and the pictures of IP-Adapters, once."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from calotype.adapters.control import ControlStage, IpAdapter, Prepared, open_control, strength_at
from calotype.errors import InputError
from calotype.events import Event
from calotype.images.blending import Box
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Preparation
from calotype.jobs.operations.maps import MakeMap
from calotype.jobs.running import Events, Running
from calotype.jobs.tools import Tools
from calotype.models.base import Model
from calotype.request import Control
from calotype.runtime import Stage
from calotype.system.arrays import Floats


class OpenControl(Preparation):
    """One control of a job. An IP-Adapter's picture serves every pass, so it is encoded here."""

    encoded: Prepared | None = None

    def __init__(self, control: Control, made: MakeMap, model: Model, tools: Tools) -> None:
        self.control, self.map, self._model = control, made, model
        self.file = open_control(tools.control(control.file, model.family))
        if misfit := self.file.misfit(model.parts["denoiser"]):
            raise InputError(misfit)
        self._encoder = tools.image_encoder(self.file) if isinstance(self.file, IpAdapter) else None
        self.is_spatial = self._encoder is None
        self.files = {"parts": [self._encoder]} if self._encoder else {}
        self.notices = self._at_native_size.notices

    def at(self, size: Size) -> ControlStage:
        how = self.control
        return self.file.stage(self._model, size, type=how.type, map=how.map, encoder=self._encoder)

    @cached_property
    def _at_native_size(self) -> ControlStage:
        return self.at((self._model.defaults.size,) * 2)

    def stages(self) -> list[Stage]:
        is_used = self.control.strength and not self.is_spatial
        return [Stage("style", self._at_native_size.graphs)] if is_used else []

    def prepare(self, job: Running) -> Iterator[Event]:
        for stage in self.stages():
            yield from job.load(stage)
            with job.timed():
                self.encoded = self._at_native_size.prepare(job.run, self.map.whole(), None)
            yield job.memory()


class EncodeControls:
    """For one pass. A control of no strength is left out, so it gives exactly the plain picture."""

    def __init__(self, name: str, controls: Sequence[OpenControl], size: Size) -> None:
        self._name, self._size = name, size
        self._controls = [each for each in controls if each.control.strength]

    @cached_property
    def traced(self) -> list[ControlStage]:
        return [each.at(self._size) for each in self._controls]

    def stages(self) -> list[Stage]:
        pairs = zip(self._controls, self.traced, strict=True)
        graphs = [graph for each, stage in pairs if each.is_spatial for graph in stage.graphs]
        return [Stage(self._name, tuple(dict.fromkeys(graphs)))] if graphs else []

    def strengths(self, step: int, steps: int) -> list[float]:
        """`step` counts from 0."""
        controls = (each.control for each in self._controls)
        return [strength_at(c.strength, c.start, c.end, step, steps) for c in controls]

    def run(
        self, job: Running, box: Box, frame: Size, mask: Floats | None
    ) -> Events[list[Prepared]]:
        for stage in self.stages():
            yield from job.load(stage)
        hole = None if mask is None else np.asarray(Image.fromarray(mask).resize(self._size)) >= 0.5
        prepared = []
        for each, traced in zip(self._controls, self.traced, strict=True):
            if each.encoded is not None:
                prepared.append(each.encoded)
                continue
            with job.timed():
                pixels = each.map.part(box, frame, self._size)
                prepared.append(traced.prepare(job.run, pixels, hole))
        return prepared

"""Encodes the pictures that a model edits by instruction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from calotype.arrays import Bytes, Floats
from calotype.events import Event
from calotype.images import load_image
from calotype.images.pixels import Size, resized, to_floats
from calotype.jobs.operations.codec import Encode
from calotype.jobs.operations.maps import MakeMap
from calotype.jobs.running import Running
from calotype.jobs.sources import Source, open_source
from calotype.jobs.workflow import Preparation
from calotype.models.base import Model
from calotype.request import Control, Request
from calotype.runtime import Stage

_AREA = 1024 * 1024
_NOUNS = {"none": "composition", "canny": "edge map", "depth": "depth map"}


@dataclass(frozen=True)
class Reference:
    """A picture to edit, as FLUX.2 was shown them: at most a megapixel, its edges trimmed."""

    source: Source
    multiple: int
    map: MakeMap | None = None  # where the model is shown the picture's map

    @property
    def size(self) -> Size:
        width, height = (side - side % self.multiple for side in self._scaled)
        return width, height

    @property
    def _scaled(self) -> Size:
        scale = min(1, math.sqrt(_AREA / math.prod(self.source.size)))
        width, height = (max(int(side * scale), self.multiple) for side in self.source.size)
        return width, height

    def pixels(self) -> Bytes:
        width, height = self.size
        left, top = (side % self.multiple // 2 for side in self._scaled)
        if self.map:
            scaled = self.map.whole(self._scaled)
        else:
            scaled = resized(load_image(self.source.file, needed=self._scaled).pixels, self._scaled)
        return scaled[top : top + height, left : left + width]


class EncodeReferences(Preparation):
    """`shown` are the controls whose maps are further references."""

    def __init__(
        self, request: Request, model: Model, shown: Sequence[tuple[Control, MakeMap]]
    ) -> None:
        sources = list(map(open_source, request.references))
        self.pictures = [Reference(source, model.size_multiple) for source in sources]
        self.pictures += [Reference(made.source, model.size_multiple, made) for _, made in shown]
        numbered = enumerate((control for control, _ in shown), len(sources) + 1)
        self.asking = "".join(_asking_for(control, number) for number, control in numbered)
        self.shapes = tuple(model.latent_shape(*each.size) for each in self.pictures)
        self.notices = [notice for source in sources for notice in source.notices(source.size)]
        if self.asking:
            self.notices.append(f"The prompt is preceded by: {self.asking.strip()}")
        if any((control.strength, control.start, control.end) != (1, 0, 1) for control, _ in shown):
            self.notices.append(
                "A map that is passed as a reference has no strength, start or end."
            )
        self.latents: list[Floats] = []
        self._encoders = [Encode("encode", request, model, each.size) for each in self.pictures]

    def stages(self) -> list[Stage]:
        return [encoder.stage for encoder in self._encoders]

    def prepare(self, job: Running) -> Iterator[Event]:
        for picture, encoder in zip(self.pictures, self._encoders, strict=True):
            self.latents.append((yield from encoder.run(job, to_floats(picture.pixels()))))


def _asking_for(control: Control, number: int) -> str:
    kind = control.type or control.map
    return f"Match the {_NOUNS.get(kind, kind)} in image {number}. "

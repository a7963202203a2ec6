"""Encodes the pictures that a model edits by instruction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from calotype.events import Event
from calotype.images import load_image
from calotype.images.pixels import Size, on_white, resized, to_floats
from calotype.jobs.operations.base import Preparation
from calotype.jobs.operations.codec import Encode
from calotype.jobs.operations.maps import MakeMap
from calotype.jobs.running import Running
from calotype.jobs.sizes import at_own_area, is_small, same_shape
from calotype.jobs.sources import Source, open_source
from calotype.models.base import Model
from calotype.models.seeing import Seeing
from calotype.request import Control, Request
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats

_AREA = 1024 * 1024
_MOST_STRETCH = 0.08  # half the widest step between a model's shapes
_NOUNS = {"none": "composition", "canny": "edge map", "depth": "depth map"}


@dataclass(frozen=True)
class Reference:
    """A picture to edit. Unless its model says otherwise, it is taken as FLUX.2 was shown them: at
    most a megapixel, its edges trimmed."""

    source: Source
    model: Model
    map: MakeMap | None = None  # where the model is shown the picture's map
    sizes: Sequence[Size] = ()  # those that the model was trained on, if only some

    @property
    def own_size(self) -> Size:
        return self.source.size

    @property
    def size(self) -> Size:
        width, height = (side - side % self.model.size_multiple for side in self._scaled)
        return width, height

    @property
    def _scaled(self) -> Size:
        if isinstance(self.model, Seeing):
            return self.model.reference_size(self.own_size)
        if self.sizes:
            shape = self.own_size[0] / self.own_size[1]
            nearest = min(self.sizes, key=lambda size: abs(size[0] / size[1] - shape))
            if same_shape(nearest, self.own_size, _MOST_STRETCH):
                return nearest
            return at_own_area(self.model, self.own_size)
        scale, least = min(1, math.sqrt(_AREA / math.prod(self.own_size))), self.model.size_multiple
        width, height = (max(int(side * scale), least) for side in self.own_size)
        return width, height

    @cached_property
    def pixels(self) -> Bytes:
        width, height = self.size
        left, top = (side % self.model.size_multiple // 2 for side in self._scaled)
        return self._whole(self._scaled)[top : top + height, left : left + width]

    def on_white(self, size: Size) -> Bytes:
        return on_white(self.pixels if size == self.size else self._whole(size))

    def _whole(self, size: Size) -> Bytes:
        if self.map:
            return self.map.whole(size)
        picture = load_image(self.source.file, keep_alpha=self.model.transparent, needed=size)
        return resized(picture.pixels, size)


class EncodeReferences(Preparation):
    """`shown` are the controls whose maps are further references."""

    def __init__(
        self, request: Request, model: Model, shown: Sequence[tuple[Control, MakeMap]]
    ) -> None:
        sources = list(map(open_source, request.references))
        is_small_job = request.size is not None and is_small(model, request.size)
        sizes = () if is_small_job else model.reference_sizes
        self.pictures = [Reference(source, model, None, sizes) for source in sources]
        self.pictures += [Reference(made.source, model, made, sizes) for _, made in shown]
        numbered = enumerate((control for control, _ in shown), len(sources) + 1)
        self.asking = "".join(_asking_for(control, number) for number, control in numbered)
        self.shapes = tuple(model.latent_shape(*each.size) for each in self.pictures)
        self.notices = [
            notice
            for source in sources
            for notice in source.notices(source.size, keep_alpha=model.transparent)
        ]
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
            self.latents.append((yield from encoder.run(job, to_floats(picture.pixels))))


def _asking_for(control: Control, number: int) -> str:
    kind = control.type or control.map
    return f"Match the {_NOUNS.get(kind, kind)} in image {number}. "

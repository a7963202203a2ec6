"""Opens a job's ControlNets and IP-Adapters, and makes the maps that they follow."""

import math
import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from PIL import Image

from calotype.adapters.controls import IpAdapter, open_control
from calotype.errors import InputError
from calotype.events import Event
from calotype.images import Photo, load_image
from calotype.images.blend import Box, covering, lying_over
from calotype.images.pixels import Size, has_alpha, on_white, resized, same_shape
from calotype.jobs.context import JobContext, Preparation
from calotype.jobs.inputs import open_source
from calotype.library.tools import Tools
from calotype.models.base import Model
from calotype.models.control import ControlStage, Prepared
from calotype.models.tools.maps import DepthStage, edge_map, open_depth
from calotype.request import Control
from calotype.runtime import Stage
from calotype.system.arrays import Bytes

_LARGEST_DEPTH = 2048  # a side; the network itself sees 518
#: By a control's type, or else by its name.
_TAKES_PHOTOS = re.compile(r"style|tile|paint|blur|upscal|colou?r|shuffle|ip2p|normal|qr|bright")
_TAKES_LINES = re.compile(r"canny|edge|line|scribble|sketch|mlsd|pose")


class MakeMap(Preparation):
    notices: list[str]
    _pixels: Bytes
    _paper = 0  # the level that becomes black, if a drawing is inverted
    _place: Box | None = None  # in the result, where it does not cover all of that

    def __init__(self, control: Control, tools: Tools) -> None:
        self.source, self._kind = open_source(control.picture), control.map
        self._type, self._thresholds = control.type, (control.low, control.high)
        self._on_black = self.source.content.ink == "pale" and control.type != "style"
        self.notices = self.source.notices(self.source.size, keep_alpha=self._on_black)
        self._depth_file = tools.depth_model() if control.map == "depth" else None
        self._depth = open_depth(self._depth_file) if self._depth_file else None
        self.files = {"parts": [self._depth_file]} if self._depth_file else {}

    def steer(self, controlnet: str) -> None:
        """Says which ControlNet follows it. Only its type or name tells what it was trained on."""
        wanted, name = (self._type or controlnet).lower(), self.source.file.name
        content = self.source.content
        if self._kind == "none" and not _TAKES_PHOTOS.search(wanted):
            self._on_black = self.source.transparent
            self.notices = self.source.notices(self.source.size, keep_alpha=True)
            is_depth = content.is_grey and not _TAKES_LINES.search(wanted)
            if content.paper and _TAKES_LINES.search(wanted):
                self._paper, self._on_black = content.paper, False
                self.notices.append(
                    f"{name} is inverted, since {controlnet} follows white lines on black."
                )
            elif not (content.is_drawing or content.is_flat or is_depth):
                make = "depth" if "depth" in wanted else "canny"
                self.notices.append(
                    f"{name} looks like a photograph and not like a map, which {controlnet} "
                    f"needs. Give the control map={make} to make one from it."
                )

    def stay_over(self, start: Box, whole: Size) -> None:
        """One of the start picture's shape lies over that, and not over its new margins."""
        if same_shape(self.source.size, start.size) and self.source.size != whole:
            self._place = start

    def crop_notices(self, whole: Size) -> list[str]:
        return self.source.notices(self._place.size if self._place else whole, keep_alpha=True)

    @cached_property
    def _depth_size(self) -> Size:
        scale = min(_LARGEST_DEPTH / max(self.source.size), 1)
        width, height = (math.ceil(side * scale) for side in self.source.size)
        return width, height

    @cached_property
    def _depth_stage(self) -> DepthStage | None:
        return self._depth.stage(*self._depth_size) if self._depth else None

    def stages(self) -> list[Stage]:
        return [Stage("map", self._depth_stage.graphs)] if self._depth_stage else []

    def prepare(self, job: JobContext) -> Iterator[Event]:
        pixels = load_image(self.source.file, keep_alpha=True, needed=job.size).pixels
        self._pixels = self._flattened(pixels)
        if self._depth_stage:
            yield from job.load(*self.stages())
            with job.timed():
                seen = resized(self._pixels, self._depth_size)
                self._pixels = self._depth_stage.apply(job.run, seen)
            yield job.memory()
        if self._place:
            self._pixels = lying_over(Photo(self._pixels), self._place, Box(0, 0, *job.size)).values

    def whole(self, size: Size | None = None) -> Bytes:
        return self._mapped(resized(self._pixels, size) if size else self._pixels)

    def part(self, box: Box, frame: Size, size: Size) -> Bytes:
        """What lies in the box, at that size, when the map is cropped to cover the frame."""
        picture = Image.fromarray(self._pixels)
        part = picture.resize(size, Image.Resampling.LANCZOS, covering(picture.size, box, frame))
        return self._mapped(np.array(part))

    def _flattened(self, pixels: Bytes) -> Bytes:
        """Lines on paper or on transparency become white lines on black, as maps have them."""
        if self._paper:
            levels = np.interp(np.arange(256), (0, self._paper), (255, 0)).round().astype(np.uint8)
            return np.dstack([levels[on_white(pixels).min(axis=2)]] * 3)
        if not has_alpha(pixels) or not self._on_black:
            return on_white(pixels)
        inverse = pixels.copy()
        if self.source.content.ink != "dark":
            inverse[..., :3] = 255 - pixels[..., :3]
        return 255 - on_white(inverse)

    def _mapped(self, pixels: Bytes) -> Bytes:
        """Edges are found last, so that they are a pixel wide at any size, as in training."""
        return edge_map(pixels, self._thresholds) if self._kind == "canny" else pixels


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

    def prepare(self, job: JobContext) -> Iterator[Event]:
        for stage in self.stages():
            yield from job.load(stage)
            with job.timed():
                self.encoded = self._at_native_size.prepare(job.run, self.map.whole(), None)
            yield job.memory()

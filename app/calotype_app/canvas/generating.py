"""The job that a canvas implies, as an ordinary request, and its picture as a layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from calotype import ImageEvent, InputError, Request, images
from calotype.errors import Message
from calotype.images import Photo, Traits
from calotype.images.blend import Box, opaque, softened
from calotype.images.pixels import Size, scaled, to_bytes, to_floats
from calotype.request import rules
from calotype.request.picture_data import PictureData, located
from calotype.request.request import MAX_SIDE, MIN_SIDE
from calotype.system.arrays import Bytes
from calotype_app.canvas import edits, guides, regions
from calotype_app.canvas.document import Layer, PaintedRegion, Space, State, new_id
from calotype_app.canvas.raster import Raster, grown
from calotype_app.editor.model_status import ModelStatus

MOST_GIVEN = 2048**2  # pixels; no model paints more unless it is told to
SOFT_EDGE, WIDEST_EDGE = 8, 256
#: The engine has faded the new part in already, so a layer fades only where little is left of it.
_ALPHA_GAIN = 4
_NAME_CHARACTERS = 40


class Task(Enum):
    GENERATE = "Generate"
    REFINE = "Refine"
    REPAINT = "Repaint the selection"
    FILL = "Fill the empty part"


_STRENGTHS = {Task.REFINE: 0.5, Task.FILL: 0.9}  # a fill keeps a trace of the colours around it
_INSTRUCTED = {Task.REFINE: "Edit by instruction", Task.REPAINT: "Edit the selection"}


@dataclass(frozen=True)
class Scope:
    """What a job would do, and where."""

    task: Task
    mask: Raster  # empty for the whole picture
    frame: Box
    is_blank: bool = False
    regions: tuple[PaintedRegion, ...] = ()

    @classmethod
    def of(cls, state: State) -> Scope:
        frame, areas = state.frame, state.regions
        selected, holes = edits.clipped(state.selection, frame), state.holes()
        is_blank = not edits.inverted(holes, frame)
        if selected:
            return cls(Task.REPAINT, selected, frame, is_blank, areas)
        if is_blank:
            return cls(Task.GENERATE, Raster(), frame, is_blank, areas)
        return cls(Task.FILL if holes else Task.REFINE, holes, frame, False, areas)

    @property
    def gist(self) -> tuple[object, ...]:
        """All that a forecast depends on."""
        return self.task, self.mask.bounds, self.frame, self.is_blank, self.regions


@dataclass(frozen=True)
class Job:
    scope: Scope
    facts: ModelStatus
    strength: float | None = None  # None is what suits the task
    soft_edge: int = SOFT_EDGE
    instructs: bool = True  # a model that can edit; or else it only starts from the picture

    @property
    def is_instructed(self) -> bool:
        can_edit = self.instructs and self.facts.heeds("references")
        return can_edit and self.scope.task in _INSTRUCTED and not self.scope.is_blank

    @property
    def starts_from_noise(self) -> bool:
        """Where there is nothing to keep, or the model is shown the picture in another way."""
        model = self.facts.description
        inpaints = bool(self.scope.mask and model and model.inpainting)
        return inpaints or self.is_instructed or self.scope.is_blank

    @property
    def verb(self) -> str:
        return _INSTRUCTED[self.scope.task] if self.is_instructed else self.scope.task.value

    @property
    def box(self) -> Box:
        """What the model sees: the mask and its surroundings, as square as the frame allows."""
        marked, frame = self.scope.mask.bounds, self.scope.frame
        if marked is None:
            return frame
        marked = grown(marked, self.soft_edge).moved(-frame.left, -frame.top)
        return marked.with_context((1, 1), frame.size).moved(frame.left, frame.top)

    def stand_in(self, draft: Request) -> Request:
        """With blank pictures of the right size, which is all that a forecast needs."""
        blank = _white(self.given_size(draft))
        return self.request(draft, blank, blank, lambda notice: None)

    def requests(
        self, state: State, drafts: list[Request], tell: Callable[[Message], object]
    ) -> list[Request]:
        if fault := regions.fault(state):
            raise InputError(fault)
        box, size, mask = self.box, self.given_size(drafts[0]), None
        photo = Photo(state.flattened(box).values, Traits(state.space.traits.profile)).resized(size)
        if self.scope.mask:
            mask = resized_mask(self.scope.mask.read(box)[..., 0], size)
        elif self.scope.task is Task.REFINE:
            photo = opaque(photo)
        picture = images.as_data(photo, "the canvas")
        marked = None if mask is None else images.as_data(Photo(mask[..., None]), "the selection")
        drafts = [guides.cut_to(box, state, each, self.facts) for each in drafts]
        return [self.request(each, picture, marked, tell) for each in drafts]

    def request(
        self,
        draft: Request,
        picture: PictureData,
        mask: PictureData | None,
        tell: Callable[[Message], object],
    ) -> Request:
        task, size = self.scope.task, self._working_size(draft)
        plain = rules.edited(draft, rules.defaults(["image"]))  # and all that needs one
        changes: dict[str, Any] = {"size": size}
        if painted := regions.within(self.scope.regions, self.box, self.given_size(draft)):
            changes["regions"] = (*draft.regions, *painted)
        if task is not Task.GENERATE:
            usual = 1.0 if self.starts_from_noise else _STRENGTHS.get(task)
            strength = usual if self.strength is None else self.strength
            changes |= {"image": picture, "strength": strength}
        if self.scope.mask:
            edge = self._edge(self.given_size(draft))
            changes |= {"mask": mask, "only_masked": True, "mask_blur": edge}
        if self.is_instructed:
            changes["references"] = (picture, *draft.references)
        return rules.edited(plain, changes, tell=tell)

    def _working_size(self, draft: Request) -> Size | None:
        """The chosen size's area, or else the model's own, in the shape of the box."""
        if (model := self.facts.description) is None:
            return draft.size
        own, multiple = model.defaults.size**2, model.size_multiple
        area, shape = math.prod(draft.size) if draft.size else own, self.box.size
        if not (draft.size or self.scope.mask) and 0.75 * own <= math.prod(shape) <= 2.25 * own:
            area = math.prod(shape)
        scale, least = math.sqrt(area / math.prod(shape)), max(MIN_SIDE, multiple)
        width, height = (round(side * scale / multiple) * multiple for side in shape)
        return min(max(width, least), MAX_SIDE), min(max(height, least), MAX_SIDE)

    def given_size(self, draft: Request) -> Size:
        if not self.scope.mask and (size := self._working_size(draft)):
            return size  # or the engine would crop it to that shape
        most = max(MOST_GIVEN, math.prod(draft.size or (1,)))
        return scaled(self.box.size, min(math.sqrt(most / math.prod(self.box.size)), 1))

    def _edge(self, given: Size) -> int:
        return math.ceil(self.soft_edge * given[0] / self.box.size[0])


def candidate(picture: ImageEvent, box: Box, space: Space) -> Layer:
    """Transparent wherever the job's mask and its soft edge did not reach."""
    request, photo = picture.request, picture.photo
    values = np.array(space.values_of(photo.resized(box.size)))
    if request.mask is not None:
        alpha = resized_mask(_alpha(request.mask, request.mask_blur), box.size)
        values[..., -1] = np.minimum(values[..., -1], space.stored(to_floats(alpha)))
        values *= values[..., -1:] > 0
    name = " ".join(request.prompt.split())[:_NAME_CHARACTERS] or f"Seed {picture.seed}"
    return Layer(name, Raster.of(values, box.left, box.top), fields=dict(picture.metadata))


def preview(request: Request, pixels: Bytes) -> Bytes:
    """Transparent where its candidate will be."""
    if request.mask is None:
        return pixels[..., :3]
    alpha = resized_mask(_alpha(request.mask, request.mask_blur), pixels.shape[1::-1])
    return np.dstack([pixels[..., :3], alpha])


@lru_cache(1)
def _alpha(mask: str | PictureData, soft_edge: int | None) -> Bytes:
    values = images.load_photo(located(mask)).values[..., 0]
    return to_bytes(softened(to_floats(values), soft_edge or 0) * _ALPHA_GAIN)


def kept(candidate: Layer) -> Layer:
    """With an id of its own, since the candidate stays one."""
    return replace(candidate, id=new_id())


def resized_mask(mask: Bytes, size: tuple[int, ...]) -> Bytes:
    import cv2

    how = cv2.INTER_AREA if size[0] < mask.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(mask, size, interpolation=how), np.uint8)


@lru_cache(4)
def _white(size: Size) -> PictureData:
    return images.as_data(Photo(np.full((size[1], size[0], 1), 255, np.uint8)), "the canvas")

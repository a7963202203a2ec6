"""Pictures among the settings that steer by place, and where on a document's plane they lie."""

import hashlib
from dataclasses import replace
from functools import lru_cache

import numpy as np

from calotype import Region, Request, images
from calotype.images import Photo, Traits
from calotype.images.blend import Box, lying_over
from calotype.images.pixels import same_shape
from calotype.request.options import Given
from calotype.request.picture_data import PictureData, PictureFile, located
from calotype.system.files import Stamp, stamp_of
from calotype_app.canvas.document import State
from calotype_app.editor.model_status import ModelStatus, keep_of

_KEPT_CUTS = 16  # live painting asks for the same ones at every frame


def pinned(state: State, frame: Box, draft: Request) -> State:
    """They stay over that frame when the canvas is cropped or extended, unless it is blank."""
    pictures = (*(x.picture for x in draft.controls), *(x.mask for x in draft.regions))
    if not any(each.raster for each in state.layers):
        return replace(state, pins={})
    return replace(state, pins={**dict.fromkeys(map(_key, pictures), frame), **state.pins})


def cut_to(box: Box, state: State, draft: Request, facts: ModelStatus) -> Request:
    """With only what the model sees of each. A region of which it sees nothing is left out."""

    def part(picture: Given, *, is_mask: bool) -> Given | None:
        file, pin = located(picture), state.pins.get(_key(picture), state.frame)
        version = None if isinstance(file, PictureData) else stamp_of(file)
        ground = state.layers[0].raster.bounds if state.layers else None
        found = _cut(file, version, pin, ground, box, is_mask)
        return picture if found is file else found

    controls = (
        each
        if keep_of(each, facts.control(each).kind) == "style"
        else replace(each, picture=part(each.picture, is_mask=False) or each.picture)
        for each in draft.controls
    )
    regions = (Region(at, x.prompt) for x in draft.regions if (at := part(x.mask, is_mask=True)))
    return replace(draft, controls=tuple(controls), regions=tuple(regions))


def _key(picture: Given) -> str:
    """A document names no folder of the user's."""
    file = located(picture)
    name = file.data if isinstance(file, PictureData) else bytes(file)
    return hashlib.sha256(name).hexdigest()[:16]


@lru_cache(_KEPT_CUTS)
def _cut(
    file: PictureFile, _version: Stamp | None, pin: Box, ground: Box | None, box: Box, is_mask: bool
) -> PictureFile | None:
    """One that has the shape of the lowest layer, and not the canvas's, was made for that."""
    photo = images.load_photo(file)
    is_of_ground = ground and same_shape(photo.size, ground.size)
    place = ground if ground and is_of_ground and not same_shape(photo.size, pin.size) else pin
    if place == box:
        return file
    cut = lying_over(Photo(photo.values, Traits(photo.traits.profile)), place, box)
    if is_mask and not np.any(cut.values[..., -1] if cut.has_alpha else cut.values):
        return None
    return images.as_data(cut, "the region" if is_mask else "the control's picture")

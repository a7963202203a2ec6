"""A document's regions, as a request takes them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from textwrap import shorten

from calotype import Region, Request
from calotype.explore import has_wildcards, with_wildcards
from calotype.images import Photo, as_data
from calotype.images.blend import Box
from calotype.images.pixels import Size, scaled
from calotype.request import rules
from calotype.request.picture_data import PictureData
from calotype.request.request import MAX_REGIONS
from calotype_app.canvas import edits
from calotype_app.canvas.document import PaintedRegion, State
from calotype_app.canvas.raster import Raster

_SHORTER_SIDE = 256  # of a mask; a model sees one value for 8 pixels or more


def fault(state: State) -> str:
    """Why a region cannot be used, if one cannot."""
    for number, region in enumerate(state.regions, 1):
        if not region.prompt.strip():
            return f"Region {number} has no prompt. Write one, or remove the region."
        if not _shows(region.raster, state.frame):
            words = shorten(region.prompt, 40, placeholder="…")
            return f"Region {number}, “{words}”, is empty. Paint its area, or remove the region."
    return ""


def within(regions: Iterable[PaintedRegion], box: Box, size: Size) -> list[Region]:
    """Those that have a prompt and reach into the box, which the model is given at that size."""
    small = scaled(size, min(_SHORTER_SIDE / min(size), 1))
    masks = ((_mask(x.raster, box, small), x.prompt) for x in regions if x.prompt.strip())
    return [Region(mask, prompt) for mask, prompt in masks if mask]


def expanded(requests: list[Request]) -> list[Request]:
    """With the wildcards in their regions. Those of the other prompts are expanded already."""

    def pictures(request: Request) -> Iterator[Request]:
        bare = replace(request, prompt="", negative="", styles=())
        if not has_wildcards(bare):
            yield request
            return
        for each in with_wildcards([bare]):
            yield replace(each, **rules.values_of(request, ("prompt", "negative", "styles")))

    return [each for request in requests for each in pictures(request)]


@lru_cache(MAX_REGIONS)
def _shows(raster: Raster, frame: Box) -> bool:
    return bool(edits.clipped(raster, frame))


@lru_cache(2 * MAX_REGIONS)
def _mask(raster: Raster, box: Box, size: Size) -> PictureData | None:
    photo = Photo(raster.read(box)).resized(size)
    return as_data(photo, "the region") if photo.values.max() > 127 else None

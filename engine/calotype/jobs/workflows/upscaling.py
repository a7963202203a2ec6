"""Enlarges a picture, and perhaps redraws it tile by tile to add detail."""

from dataclasses import replace

from calotype.jobs.operations.enlarge import Enlarge
from calotype.jobs.operations.setup import set_up
from calotype.jobs.operations.tiles import RedrawTiles
from calotype.jobs.sizes import refuse_growth_past_limit
from calotype.jobs.sources import open_source
from calotype.jobs.workflow import Operation, Workflow
from calotype.library.opened import ModelCache
from calotype.request import Request


def upscaling(request: Request, models: ModelCache) -> Workflow:
    assert request.image is not None
    start = open_source(request.image)
    scale = request.scale or 2
    size = max(round(start.size[0] * scale), 1), max(round(start.size[1] * scale), 1)
    refuse_growth_past_limit("scale", start.size, size)
    operations: list[Operation] = [Enlarge(size)]

    setup = set_up(request, models) if request.redraw else None
    if setup and request.redraw:
        operations.append(RedrawTiles(setup, size, request.redraw))

    return Workflow(
        request=replace(setup.request if setup else request, scale=scale),
        model=setup.prepared if setup else None,
        preparations=setup.preparations if setup else (),
        start=lambda: start.pixels(start.size, keep_alpha=True),
        operations=operations,
        size=size,
        notices=setup.notices if setup else (),
    )

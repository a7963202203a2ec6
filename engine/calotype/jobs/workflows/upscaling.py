"""Enlarges a picture, and perhaps redraws it tile by tile to add detail."""

from dataclasses import replace
from functools import partial

from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.enlarge import Enlarge
from calotype.jobs.operations.setup import set_up
from calotype.jobs.operations.tiles import RedrawTiles
from calotype.jobs.sizes import refuse_growth_past_limit
from calotype.jobs.sources import open_source
from calotype.jobs.tools import Tools
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished
from calotype.library.opened import ModelCache
from calotype.request import LANCZOS, Request

_LANCZOS_SCALE = 2


def upscaling(request: Request, models: ModelCache) -> Workflow:
    assert request.image is not None
    start, tools, notices = open_source(request.image), Tools(request), []
    upscaler = tools.upscaler()
    if request.upscaler is None:
        upscaler, choice = tools.usual_upscaler()
        notices.append(choice)
    scale = request.scale or (upscaler.scale if upscaler else _LANCZOS_SCALE)
    size = max(round(start.size[0] * scale), 1), max(round(start.size[1] * scale), 1)
    refuse_growth_past_limit("scale", start.size, size)
    request = replace(request, scale=scale, upscaler=upscaler.path if upscaler else LANCZOS)
    pixels = partial(start.pixels, start.size, keep_alpha=True)

    operations: list[Operation] = [Enlarge(upscaler, start.size, size)]
    if not request.redraw and not request.fix_faces:
        return Workflow(
            request=request, start=pixels, operations=operations, size=size, notices=notices
        )
    setup = set_up(request, models)
    if request.redraw:
        operations.append(RedrawTiles(setup, size, request.redraw))
    return finished(setup, setup.request, pixels, operations, size, notices)

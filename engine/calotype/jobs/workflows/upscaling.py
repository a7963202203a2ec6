"""Enlarges a picture, and perhaps redraws it tile by tile to add detail."""

import math
from dataclasses import replace
from functools import partial

from calotype.images import load_photo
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
from calotype.request.request import MAX_RESULT_SIDE

_LANCZOS_SCALE = 2


def upscaling(request: Request, models: ModelCache) -> Workflow:
    assert request.image is not None
    start, tools, notices = open_source(request.image), Tools(request), []
    upscaler = tools.upscaler()
    if request.upscaler is None:
        upscaler, choice = tools.usual_upscaler()
        notices.append(choice)
    scale = request.scale or (upscaler.scale if upscaler else _LANCZOS_SCALE)
    if request.scale is None and max(start.size) * scale > MAX_RESULT_SIDE:
        usual, scale = scale, math.floor(100 * MAX_RESULT_SIDE / max(start.size)) / 100
        notices.append(
            f"The scale is {scale:g} and not {usual:g}, to stay within {MAX_RESULT_SIDE} pixels."
        )
    size = max(round(start.size[0] * scale), 1), max(round(start.size[1] * scale), 1)
    refuse_growth_past_limit("scale", start.size, size, MAX_RESULT_SIDE)
    request = replace(request, scale=scale, upscaler=upscaler.path if upscaler else LANCZOS)
    notices += start.notices(start.size, keep_alpha=True)
    repeats = start.repeats

    operations: list[Operation] = [Enlarge(upscaler, start.size, size, repeats=repeats)]
    if not request.redraw and not request.fix_faces:
        return Workflow(
            request=request,
            start=partial(load_photo, start.file),
            source=start,
            keeps_values=True,
            operations=operations,
            size=size,
            notices=notices,
        )
    setup = set_up(request, models)
    if request.redraw:
        operations.append(RedrawTiles(setup, size, request.redraw, repeats=repeats))
    return finished(setup, setup.request, start.photo, operations, size, notices, source=start)

"""A picture from a prompt, a start picture or references, and perhaps a larger second pass."""

import math
from dataclasses import replace

from calotype.images import Photo
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.enlarge import Enlarge, Resize
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sizes import at_own_area, refuse_growth_past_limit, rounded, spell, working_size
from calotype.jobs.sources import blank, open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished
from calotype.request.request import MAX_SIDE

DEFAULT_STRENGTH = 0.75


def generating(setup: Setup) -> Workflow:
    request, model = setup.request, setup.model
    start = None if request.image is None else open_source(request.image)
    shape = start.size if start else setup.guiding_size
    first, reason = working_size(model, request.size, shape)
    notices = []
    is_enlarged = start is not None and setup.is_enlarged(start.size)
    if start and is_enlarged:
        first = start.size
    elif (asked := request.size or shape or first) != first:
        notices.append(f"{spell(asked)} becomes {spell(first)}: {reason}.")
    strength = request.strength
    if start:
        notices += start.notices(first, keep_alpha=model.transparent)
        strength = DEFAULT_STRENGTH if strength is None else strength

    size, working = first, at_own_area(model, first) if is_enlarged else first
    paint = Paint(setup, working, strength)
    operations: list[Operation] = [paint]
    if is_enlarged:
        operations.insert(0, Resize(working, repeats=request.seamless))
    if request.hires is not None:
        exact = first[0] * request.hires, first[1] * request.hires
        refuse_growth_past_limit("hires", first, exact, MAX_SIDE)
        size = rounded(first, request.hires, model.size_multiple)
        if size != exact:
            multiple = model.size_multiple
            notices.append(f"The second pass makes {spell(size)}, in multiples of {multiple}.")
        second = max(size, working, key=math.prod) if is_enlarged else size
        if upscaler := setup.tools.upscaler():
            operations.append(Enlarge(upscaler, working, second))
        steps, share = request.hires_steps, request.hires_strength
        operations.append(
            Paint(setup, second, share, "hires-", steps=steps, steps_before=paint.steps)
        )
    if is_enlarged:
        operations.append(Resize(size, repeats=request.seamless))

    def photo() -> Photo:
        return Photo(start.pixels(first, keep_alpha=model.transparent)) if start else blank(first)

    # A size would have the picture painted at it.
    filled = replace(request, size=None if is_enlarged else first, strength=strength)
    return finished(
        setup, filled, photo, operations, size, notices, source=start, keeps_values=False
    )

"""A picture from a prompt, a start picture or references, and perhaps a larger second pass."""

from dataclasses import replace

from calotype.arrays import Bytes
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.enlarge import Enlarge
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sizes import refuse_growth_past_limit, rounded, spell, working_size
from calotype.jobs.sources import blank, open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished

DEFAULT_STRENGTH = 0.75


def generating(setup: Setup) -> Workflow:
    request, model = setup.request, setup.model
    start = None if request.image is None else open_source(request.image)
    shape = start.size if start else setup.guiding_size
    first, reason = working_size(model, request.size, shape)
    notices = []
    if (asked := request.size or shape or first) != first:
        notices.append(f"{spell(asked)} becomes {spell(first)}: {reason}.")
    strength = request.strength
    if start:
        notices += start.notices(first, keep_alpha=model.transparent)
        strength = DEFAULT_STRENGTH if strength is None else strength

    size, paint = first, Paint(setup, first, strength)
    operations: list[Operation] = [paint]
    if request.hires is not None:
        exact = first[0] * request.hires, first[1] * request.hires
        refuse_growth_past_limit("hires", first, exact)
        size = rounded(first, request.hires, model.size_multiple)
        if size != exact:
            multiple = model.size_multiple
            notices.append(f"The second pass makes {spell(size)}, in multiples of {multiple}.")
        if upscaler := setup.tools.upscaler():
            operations.append(Enlarge(upscaler, first, size))
        steps, share = request.hires_steps, request.hires_strength
        operations.append(
            Paint(setup, size, share, "hires-", steps=steps, steps_before=paint.steps)
        )

    def pixels() -> Bytes:
        return start.pixels(first, keep_alpha=model.transparent) if start else blank(first)

    filled = replace(request, size=first, strength=strength)
    return finished(setup, filled, pixels, operations, size, notices)

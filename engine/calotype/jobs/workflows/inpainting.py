"""Repaints what a mask marks, looking at the whole picture or only at the masked part."""

import math
from dataclasses import replace
from functools import partial

from calotype.errors import InputError
from calotype.images.blending import Box, softened
from calotype.images.pixels import Size
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import RepaintMask
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sizes import at_own_area, is_large, spell, with_area, working_size
from calotype.jobs.sources import open_mask, open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished
from calotype.jobs.workflows.generating import DEFAULT_STRENGTH
from calotype.system.arrays import Floats

SOFT_EDGE = 8
_LEAST_CONTEXT = 32  # pixels around the masked part that the model sees too
_CONTEXT_SHARE = 0.25  # of the part's longer side


def inpainting(setup: Setup) -> Workflow:
    request, model = setup.request, setup.model
    assert request.image is not None and request.mask is not None
    start = open_source(request.image)
    mask = open_mask(request.mask, start)
    notices = []
    # A model made for inpainting sees the rest of the picture, so it can start from pure noise.
    usual_strength = 1.0 if model.inpainting else DEFAULT_STRENGTH
    strength = usual_strength if request.strength is None else request.strength
    only_masked = request.only_masked
    if only_masked is None:
        is_free = request.size is None and not request.seamless and mask.marked is not None
        only_masked = is_free and is_large(model, start.size)
    usual_edge = SOFT_EDGE if only_masked else 0
    edge = usual_edge if request.mask_blur is None else request.mask_blur

    if only_masked:
        size = start.size
        if (marked := mask.marked_at(size)) is None:
            raise InputError(f"The mask {mask.file} is all black. Paint the part to redraw white.")
        box, working = part_around(setup, marked.padded(edge, size), size)
        notices += part_notices(setup, working)
    else:
        size = request.size or start.size
        box, (working, reason) = Box(0, 0, *size), working_size(model, request.size, start.size)
        if setup.is_enlarged(size):
            working = at_own_area(model, size)
        elif working != size:
            notices.append(f"{spell(size)} is repainted at {spell(working)}: {reason}.")
        if mask.marked is None:
            notices.append(f"{mask.file.name} is all black, so nothing is repainted.")
    notices += start.notices(size, keep_alpha=True)

    def weights() -> Floats:
        return softened(mask.weights(size, box), edge)

    repaint = RepaintMask(Paint(setup, working, strength), box, weights, match_colours=only_masked)
    filled = replace(
        request, strength=strength, only_masked=only_masked, mask_blur=edge or request.mask_blur
    )
    photo = partial(start.photo, size)
    return finished(setup, filled, photo, [repaint], size, notices, source=start)


def part_around(setup: Setup, marked: Box, picture: Size) -> tuple[Box, Size]:
    """What to crop, and the size to paint it at: the request's, or the model's own."""
    native = setup.model.defaults.size
    wanted = setup.request.size or (native, native)
    context = max(_LEAST_CONTEXT, round(_CONTEXT_SHARE * max(marked.size)))
    box = marked.padded(context, picture).grown_to_shape(wanted, picture)
    return box, with_area(box.size, math.prod(wanted), setup.model.size_multiple)


def part_notices(setup: Setup, working: Size) -> list[str]:
    asked = setup.request.size
    if asked is None or asked == working:
        return []
    return [f"The part is repainted at {spell(working)}, which fits it better than {spell(asked)}."]

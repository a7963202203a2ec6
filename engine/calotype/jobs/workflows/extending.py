"""Adds margins to a picture and paints them, with whatever a mask marks."""

from dataclasses import replace

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.images import Photo
from calotype.images.blending import Box, fill, softened
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import RepaintMask
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sizes import is_large, refuse_growth_past_limit
from calotype.jobs.sources import open_mask, open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished
from calotype.jobs.workflows.inpainting import SOFT_EDGE, part_around, part_notices
from calotype.request.request import MAX_RESULT_SIDE
from calotype.system.arrays import Floats

_STRENGTH = 0.9  # leaves a trace of the colours that are spread into the margins


def extending(setup: Setup) -> Workflow:
    request = setup.request
    assert request.image is not None and request.extend is not None
    if not any(request.extend):
        raise InputError(OptionName("extend"), " adds nothing. Make a margin wider than 0.")
    start = open_source(request.image)
    mask = None if request.mask is None else open_mask(request.mask, start)
    left, top, right, bottom = request.extend
    old = Box(left, top, left + start.size[0], top + start.size[1])
    size = old.right + right, old.bottom + bottom
    refuse_growth_past_limit("extend", start.size, size, MAX_RESULT_SIDE)
    usual_strength = 1.0 if setup.model.inpainting else _STRENGTH
    strength = usual_strength if request.strength is None else request.strength
    edge = SOFT_EDGE if request.mask_blur is None else request.mask_blur

    only_masked = request.only_masked
    if only_masked is None:
        only_masked = is_large(setup.model, size)

    marked = Box(0, 0, *size)
    if only_masked and mask is None:
        marked = _around_margins(old, marked).padded(edge, size)
    box, working = part_around(setup, marked, size)

    def widened() -> Photo:
        photo = start.photo()
        known = np.zeros(size[::-1], bool)
        known[old.slices] = photo.values[..., -1] > 0 if photo.has_alpha else True
        photo = photo.with_values(np.pad(photo.values, ((top, bottom), (left, right), (0, 0))))
        fill(photo, known, keep=old)
        return photo

    def weights() -> Floats:
        whole = np.ones(box.size[::-1], np.float32)
        part = old.within(box)
        for strip in part.strips() if part else ():
            inner = mask.weights(start.size, strip.moved(-left, -top)) if mask else 0
            whole[strip.moved(-box.left, -box.top).slices] = inner
        return softened(whole, edge)

    repaint = RepaintMask(Paint(setup, working, strength), box, weights, match_colours=True)
    filled = replace(request, strength=strength, only_masked=only_masked, mask_blur=edge)
    notices = part_notices(setup, working)
    notices += start.notices(start.size, keep_alpha=True)
    return finished(setup, filled, widened, [repaint], size, notices, source=start)


def _around_margins(old: Box, whole: Box) -> Box:
    """The one new strip, or the whole where there are several."""
    strips = [
        whole._replace(right=old.left),
        whole._replace(bottom=old.top),
        whole._replace(left=old.right),
        whole._replace(top=old.bottom),
    ]
    added = [strip for strip in strips if all(strip.size)]
    return added[0] if len(added) == 1 else whole

"""Adds margins to a picture and paints them, with whatever a mask marks."""

from dataclasses import replace

import numpy as np

from calotype.arrays import Bytes, Floats
from calotype.errors import InputError, OptionName
from calotype.images.blending import Box, filled_pixels, softened
from calotype.images.pixels import has_alpha
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import RepaintMask
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sizes import refuse_growth_past_limit
from calotype.jobs.sources import open_mask, open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished
from calotype.jobs.workflows.inpainting import SOFT_EDGE, part_around, part_notices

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
    refuse_growth_past_limit("extend", start.size, size)
    margins = (top, bottom), (left, right)
    usual_strength = 1.0 if setup.model.inpainting else _STRENGTH
    strength = usual_strength if request.strength is None else request.strength
    edge = SOFT_EDGE if request.mask_blur is None else request.mask_blur

    marked = Box(0, 0, *size)
    if request.only_masked and mask is None:
        marked = _around_margins(old, marked).padded(edge, size)
    box, working = part_around(setup, marked, size)

    def widened() -> Bytes:
        pixels = start.pixels(start.size, keep_alpha=True)
        known = pixels[..., 3] > 0 if has_alpha(pixels) else np.ones(pixels.shape[:2], bool)
        canvas = np.pad(pixels, (*margins, (0, 0)))
        spread = filled_pixels(canvas[..., :3], np.pad(known, margins).astype(np.float32))
        canvas[..., :3] = spread
        canvas[old.slices] = pixels
        return canvas

    def weights() -> Floats:
        inner = mask.weights(start.size) if mask else np.zeros(start.size[::-1], np.float32)
        return softened(np.pad(inner, margins, constant_values=1)[box.slices], edge)

    repaint = RepaintMask(Paint(setup, working, strength), box, weights, match_colours=True)
    filled = replace(request, strength=strength, mask_blur=edge)
    return finished(setup, filled, widened, [repaint], size, part_notices(setup, working))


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

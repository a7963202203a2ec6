"""Repairs the faces of a finished picture, and leaves the rest of it exactly as it is."""

from functools import partial

from calotype.jobs.operations.setup import Setup
from calotype.jobs.sources import open_source
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.finishing import finished


def retouching(setup: Setup) -> Workflow:
    assert setup.request.image is not None
    start = open_source(setup.request.image)
    size = setup.request.size or start.size
    pixels = partial(start.pixels, size, keep_alpha=True)
    return finished(setup, setup.request, pixels, [], size, start.notices(size, keep_alpha=True))

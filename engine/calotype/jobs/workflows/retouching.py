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
    notices = start.notices(size, keep_alpha=True)
    photo = partial(start.photo, size)
    return finished(setup, setup.request, photo, [], size, notices, source=start)

"""The end that every workflow with a model shares."""

from collections.abc import Callable, Sequence

from calotype.images import Photo
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.faces import RepairFaces
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sources import Source
from calotype.jobs.workflow import Workflow
from calotype.request import Request


def finished(
    setup: Setup,
    request: Request,
    start: Callable[[], Photo],
    operations: Sequence[Operation],
    size: Size,
    notices: Sequence[str] = (),
    *,
    source: Source | None,
    keeps_values: bool = True,
) -> Workflow:
    """The operations after the model's preparations, and face repair last if it is asked for."""
    if request.fix_faces:
        operations = [*operations, RepairFaces(setup, setup.tools.detector(), size)]
    maps = (each.map.source for each in setup.controls if each.is_spatial)
    crops = [notice for each in maps for notice in each.notices(size, keep_alpha=True)]
    return Workflow(
        request=request,
        setup=setup,
        preparations=setup.preparations,
        start=start,
        source=source,
        keeps_values=keeps_values,
        operations=operations,
        size=size,
        notices=[*setup.notices, *notices, *crops],
    )

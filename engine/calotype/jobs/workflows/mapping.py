"""Makes the map of a control, so that it can be looked at before a job."""

from pathlib import Path

from calotype.images import Photo
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.maps import MakeMap
from calotype.jobs.running import Events, Running
from calotype.jobs.sizes import with_area
from calotype.jobs.sources import blank
from calotype.jobs.tools import Tools
from calotype.jobs.workflow import Workflow
from calotype.request import Request

_LARGEST_AREA = 1024 * 1024


class _ShowMap(Operation):
    def __init__(self, made: MakeMap, size: Size) -> None:
        self._made, self._size = made, size

    def run(self, job: Running, photo: Photo) -> Events[Photo]:
        yield from job.begin("map")
        return Photo(self._made.whole(self._size))


def mapping(request: Request, index: int) -> Workflow:
    made = MakeMap(request.controls[index], Tools(request))
    made.steer(Path(request.controls[index].file).stem)
    size = made.source.size
    if size[0] * size[1] > _LARGEST_AREA:
        size = with_area(size, _LARGEST_AREA, 1)
    return Workflow(
        request=request,
        preparations=[made],
        start=lambda: blank(size),
        operations=[_ShowMap(made, size)],
        size=size,
        is_recorded=False,
    )

"""A job as a list of operations. The one list gives both its forecast and its run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from calotype.images import Photo
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Operation, Planned, Preparation
from calotype.jobs.operations.setup import Setup
from calotype.jobs.sources import Source
from calotype.library.opened import PreparedModel
from calotype.request import Request
from calotype.runtime import Stage

_COPIES_TO_READ = 2.5  # the decoder's pixels, and ours


@dataclass(frozen=True, kw_only=True)
class Workflow:
    request: Request  # with every default filled in
    setup: Setup | None = None  # None where nothing is denoised
    preparations: Sequence[Preparation] = ()
    start: Callable[[], Photo]
    source: Source | None = None  # the start picture
    keeps_values: bool = False  # whether the result has that picture's depth and channels
    operations: Sequence[Operation]
    size: Size  # of the finished picture
    notices: Sequence[str] = ()
    is_recorded: bool = True  # False where the request would make another picture

    @property
    def model(self) -> PreparedModel | None:
        return self.setup.prepared if self.setup else None

    @property
    def members(self) -> list[Planned]:
        return [*self.preparations, *self.operations]

    @property
    def picture_bytes(self) -> int:
        """The most RAM that pictures take at once: as one is read, worked on, or saved."""
        source = self.source
        depth = source.bytes_a_pixel if source and self.keeps_values else 3
        result = math.prod(self.size) * depth
        reading = math.prod(source.size) * source.bytes_a_pixel * _COPIES_TO_READ if source else 0
        beside = max([result, *(each.ram(depth) for each in self.operations)])
        batch = 2 * result if self.request.count > 1 else 0  # the start, and the last picture
        return round(max(reading, result + beside + batch))

    def all_notices(self) -> tuple[str, ...]:
        found = (*self.notices, *(notice for each in self.members for notice in each.notices))
        return tuple(dict.fromkeys(found))

    def files(self, option: str) -> list[Path]:
        return list(dict.fromkeys(f for each in self.members for f in each.files.get(option, ())))

    def stages(self, memory: int) -> list[Stage]:
        """Neighbours of one name, such as the encoders of several pictures, become one."""
        for each in self.members:
            each.fit(memory)
        declared = (stage for each in self.members for stage in each.stages())
        merged = []
        for _, group in groupby(declared, key=lambda stage: stage.name):
            stages = list(group)
            graphs = dict.fromkeys(graph for stage in stages for graph in stage.graphs)
            merged.append(replace(stages[0], graphs=tuple(graphs)))
        return merged

"""A job as a list of operations. The one list gives both its forecast and its run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from calotype.arrays import Bytes
from calotype.images.pixels import Size
from calotype.jobs.operations.base import Operation, Planned, Preparation
from calotype.jobs.operations.setup import Setup
from calotype.library.opened import PreparedModel
from calotype.request import Request
from calotype.runtime import Stage


@dataclass(frozen=True, kw_only=True)
class Workflow:
    request: Request  # with every default filled in
    setup: Setup | None = None  # None where nothing is denoised
    preparations: Sequence[Preparation] = ()
    start: Callable[[], Bytes]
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

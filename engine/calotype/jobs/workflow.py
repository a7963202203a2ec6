"""A job as a list of operations. The one list gives both its forecast and its run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from calotype.arrays import Bytes
from calotype.events import Event
from calotype.images.pixels import Size
from calotype.jobs.running import Events, Running
from calotype.library.opened import PreparedModel
from calotype.request import Request
from calotype.runtime import Stage


class Planned:
    """Making one reads headers at most. Its graphs are traced when its stages are asked for."""

    notices: Sequence[str] = ()
    files: Mapping[str, Sequence[Path]] = {}  # that it reads, by the option that would name them

    def fit(self, memory: int) -> None:
        """Before `stages`: the device's bytes, for one that sizes its graphs by them."""

    def stages(self) -> list[Stage]:
        return []


class Preparation(Planned, ABC):
    """Work that all the pictures of a job share."""

    @abstractmethod
    def prepare(self, job: Running) -> Iterator[Event]: ...


class Operation(Planned, ABC):
    """Takes a picture and gives a new one."""

    @property
    def work(self) -> float:
        """For one picture, as Progress counts it."""
        return 0

    @abstractmethod
    def run(self, job: Running, pixels: Bytes) -> Events[Bytes]: ...


@dataclass(frozen=True, kw_only=True)
class Workflow:
    request: Request  # with every default filled in
    model: PreparedModel | None = None  # None where nothing is denoised
    control_files: Sequence[Path] = ()
    preparations: Sequence[Preparation] = ()
    start: Callable[[], Bytes]
    operations: Sequence[Operation]
    size: Size  # of the finished picture
    notices: Sequence[str] = ()
    is_recorded: bool = True  # False where the request would make another picture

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

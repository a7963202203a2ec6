"""The two kinds of thing that a workflow is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from calotype.arrays import Bytes
from calotype.events import Event
from calotype.jobs.running import Events, Running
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

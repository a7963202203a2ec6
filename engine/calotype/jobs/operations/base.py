"""The two kinds of thing that a workflow is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from calotype.events import Event
from calotype.images import Photo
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
    """Takes a picture, which it may change in place, and gives the next."""

    def ram(self, bytes_a_pixel: int) -> int:
        """The most bytes of pictures that it holds beside its result."""
        return 0

    @property
    def work(self) -> float:
        """For one picture, as Progress counts it."""
        return 0

    @abstractmethod
    def run(self, job: Running, photo: Photo) -> Events[Photo]: ...

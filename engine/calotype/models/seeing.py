"""Editing models whose text encoder is shown the references too."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from calotype.images.pixels import Size
from calotype.models.base import TextStage
from calotype.system.arrays import Bytes


class Picture(Protocol):
    @property
    def own_size(self) -> Size: ...

    def on_white(self, size: Size) -> Bytes:
        """All of it, scaled to that size. Only a running job may ask."""


class Seeing(ABC):
    """A further base of such a `Model`."""

    @abstractmethod
    def reference_size(self, size: Size) -> Size:
        """What a picture of this size is scaled to."""

    @abstractmethod
    def text_with(self, prompts: tuple[str, ...], pictures: Sequence[Picture]) -> TextStage:
        """Its key covers the pictures' sizes, but not their pixels."""

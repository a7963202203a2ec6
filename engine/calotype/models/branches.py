"""Turns a job's controls into the branches that a family's network takes."""

from collections.abc import Sequence
from typing import TypeVar

from calotype.models.base import Control
from calotype.system.arrays import Shape

_Branch = TypeVar("_Branch")


def control_name(number: int) -> str:
    """What the names of that control's placeholders begin with."""
    return f"control{number}"


def branches(controls: Sequence[Control], latent: Shape, kind: type[_Branch]) -> list[_Branch]:
    found = [control.branch(control_name(n), latent) for n, control in enumerate(controls)]
    fitting = [branch for branch in found if isinstance(branch, kind)]
    assert len(fitting) == len(found), "a control was staged for another family"
    return fitting

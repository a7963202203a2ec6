"""What every kind of control offers a job, and how it is fed while the denoiser runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calotype.errors import InputError, Message, OptionName
from calotype.graph.tensor import Graph, Tensor, filled, placeholder
from calotype.graph.weights import Weights
from calotype.models.base import Model, Part, Run, TracedControl, control_name
from calotype.models.family import FAMILIES
from calotype.models.tool import Tool
from calotype.networks.residuals import Residuals
from calotype.system.arrays import Bytes, Floats, Shape

#: A control's inputs to the denoiser, which stay the same on every step.
Prepared = Mapping[str, Floats]
#: [height, width], true where the pass repaints. None without a mask.
Hole = NDArray[np.bool_] | None
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ControlStage:
    control: TracedControl  # for `Model.denoiser`. It is equal for all pictures and strengths
    graphs: tuple[Graph, ...]  # that `prepare` runs
    #: Takes RGB pixels: a ControlNet's map at the job's size, or an IP-Adapter's whole picture.
    prepare: Callable[[Run, Bytes, Hole], Prepared]
    notices: tuple[Message, ...] = ()


class ControlPlaceholders:
    """A control's placeholders in the denoiser's graph, which `ControlInputs` feeds."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._strength = placeholder(f"{name}.strength", (1, 1))
        self._gates: dict[int, Tensor] = {}

    def prepared(self, name: str, shape: Shape) -> Tensor:
        return placeholder(f"{self._name}.{name}", shape, fixed=True)

    def scaled(self, x: Tensor) -> Tensor:
        """x times this step's strength."""
        if x.channels not in self._gates:
            self._gates[x.channels] = filled(1.0, x.channels) * self._strength
        return x * self._gates[x.channels]


class ControlFile(ABC):
    #: The kinds of map that the file must be told apart, by their numbers in it.
    types: Mapping[str, int] = {}
    families: Collection[str] = ()  # that it may steer, where the file names none

    def __init__(self, tool: Tool) -> None:
        self.path, self.kind, self.family = tool.path, tool.kind, tool.family
        self.tool = tool

    @abstractmethod
    def _fits(self, denoiser: Part) -> bool:
        """For a denoiser of its own family."""

    @abstractmethod
    def _stage(
        self, model: Model, size: tuple[int, int], type: str | None, encoder: Path | None
    ) -> ControlStage: ...

    def misfit(self, denoiser: Part) -> Message | None:
        """Why it cannot steer this model, or None if it can."""
        other = FAMILIES[str(denoiser.family)].title
        if denoiser.family not in ([self.family] if self.family else self.families):
            own = FAMILIES[self.family].title if self.family else "Stable Diffusion"
            reason = f"for {own}, and {denoiser.path.name} is {other}. Choose one for {other}."
        elif not self._fits(denoiser):
            reason = f"for a network of other sizes than {denoiser.path.name}. Choose another."
        else:
            return None
        return Message(f"{self.path.name} is {self.tool.title} {reason}", file=self.path)

    def stage(
        self,
        model: Model,
        size: tuple[int, int],
        *,
        type: str | None = None,
        map: str = "none",
        encoder: Path | None = None,
    ) -> ControlStage:
        """A `type` that is not given follows the `map`. Only an IP-Adapter needs an `encoder`."""
        if misfit := self.misfit(model.parts["denoiser"]):
            raise InputError(misfit)
        return self._stage(model, size, self._chosen_type(type, map), encoder)

    def _chosen_type(self, type: str | None, map: str) -> str | None:
        if type == "style":
            raise self._refusal("is a ControlNet, and the type style is for an IP-Adapter.")
        if not self.types:
            return type
        if (type or map) not in self.types:
            fault = f"has no type {type}" if type else "must be told what kind of map it is given"
            raise self._refusal(f"{fault}. Choose one of {', '.join(self.types)} as the type.")
        return type or map

    def _type_notices(self, type: str | None, *also_known: str) -> tuple[Message, ...]:
        if self.types or type in (None, *also_known):
            return ()
        text = f"{self.path.name} has no types to choose from, so the type {type} changes nothing."
        return (Message(text, file=self.path),)

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            "In ", OptionName("controls"), f", {self.path.name} {fault}", file=self.path
        )

    def _has_shapes_of(self, denoiser: Part, *except_for: str) -> bool:
        """Whether the layers that it copies from a denoiser are as large as this one's."""
        shared = self.tool.tensors.keys() & denoiser.tensors.keys()
        return all(
            _matrix_shape(self.tool.tensors[name].shape)
            == _matrix_shape(denoiser.tensors[name].shape)
            for name in shared.difference(except_for)
        )


@dataclass(frozen=True)
class Branching:
    """A `TracedControl` equal to any other of the same file and choice, as graph caches need."""

    make: Callable[..., object]  # a method of the file
    choice: tuple[str, ...] = ()

    def branch(self, name: str, latent: Shape) -> object:
        return self.make(ControlPlaceholders(name), latent, *self.choice)


def fully_read(tool: Tool, w: Weights, residuals: Residuals, count: int) -> Residuals:
    """The same `count` residuals. The model asks for no more, so the check precedes the last."""
    yield from islice(residuals, count - 1)
    last = list(residuals)
    tool.refuse_unread(w.used)
    yield from last


def _matrix_shape(shape: Shape) -> Shape:
    """A linear layer may be stored as a 1×1 convolution."""
    return tuple(side for side in shape if side != 1)


class ControlInputs:
    """The prepared controls of one pass, in the order in which `Model.denoiser` got them."""

    def __init__(self, controls: Sequence[Prepared]) -> None:
        self._names = [control_name(number) for number in range(len(controls))]
        self._inputs = {
            f"{name}.{key}": values
            for name, prepared in zip(self._names, controls, strict=True)
            for key, values in prepared.items()
        }
        self.set_strengths([1.0] * len(controls))

    def set_strengths(self, strengths: Sequence[float]) -> None:
        for name, strength in zip(self._names, strengths, strict=True):
            self._inputs[f"{name}.strength"] = np.full((1, 1), strength, np.float32)

    def feeding(self, run: Run) -> Run:
        """What to bind the denoiser to."""

        def run_steered(graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
            return run(graph, {**inputs, **self._inputs})

        return run_steered


def strength_at(strength: float, start: float, end: float, step: int, steps: int) -> float:
    """As in diffusers, a step (counted from 0) is steered if all of it lies in the range."""
    within = step / steps >= start - _ROUNDING and (step + 1) / steps <= end + _ROUNDING
    return strength if within else 0.0

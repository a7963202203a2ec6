"""What a family tells the loader about itself."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from calotype.errors import InputError
from calotype.formats.tensors import Parameter
from calotype.graph.tensor import require
from calotype.graph.weights import MissingWeight
from calotype.models.base import Model, Part, Prediction, Role
from calotype.models.sections import Section

#: Returns the section's network under its canonical names, or None if it is another kind.
Recogniser = Callable[[Section], Part | None]


def require_whole_layers(tensors: Mapping[str, Parameter], layers: str) -> None:
    """Each layer that matches has a weight and a bias. Networks take a lost one for a choice."""
    for name in filter(re.compile(layers).match, tensors):
        for partner in ("weight", "bias"):
            if (partner := f"{name.rpartition('.')[0]}.{partner}") not in tensors:
                raise MissingWeight(partner)
        require(tensors[name].shape != (), f"{name} is a single number")


class Unsupported(InputError):
    """A file holds a network that Calotype knows by name but does not run."""

    def __init__(self, path: Path, name: str, advice: str = "") -> None:
        advice = advice or "Choose an SD1, SD2, SDXL, FLUX.1, FLUX.2 klein or Z-Image model."
        super().__init__(f"{path} is {name}, which Calotype does not run. {advice}")
        self.name = name


@dataclass(frozen=True)
class Need:
    """A part that a denoiser works with."""

    role: Role
    description: str  # completes "needs ...": "the FLUX.1 VAE (ae.safetensors)"
    width: int  # Part.width of a part that fits
    optional: bool = False
    #: Judges a lower-case file name where tensors cannot tell two parts apart. When looking beside
    #: the model the highest wins, and a negative one is never taken.
    rank: Callable[[str], int] = lambda name: 0

    def accepts(self, part: Part) -> bool:
        return (part.role, part.width) == (self.role, self.width)


@dataclass(frozen=True)
class Overrides:
    """What the user says about a model, against what its file says. None leaves it to the file."""

    prediction: Prediction | None = None
    zero_terminal_snr: bool | None = None


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    recognise: Recogniser  # finds the denoiser, and sets Part.family to `name`
    needs: Callable[[Mapping[Role, Part]], tuple[Need, ...]]  # given the parts known so far
    build: Callable[[Mapping[Role, Part], Overrides], Model]

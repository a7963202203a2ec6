"""What a family's file tells the rest of Calotype: see `Family` and `PartKind`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from calotype.formats.tensors import Parameter
from calotype.graph.tensor import require
from calotype.graph.weights import MissingWeight
from calotype.models.base import Model, Part, Prediction, Role
from calotype.models.names import Alias, Table
from calotype.models.sections import Section
from calotype.models.tool import Tool

#: Returns the section's network under its canonical names, or None if it is another kind.
Recogniser = Callable[[Section], Part | None]
#: Given a part's tensors, the other names under which LoRAs know them.
Aliases = Callable[[Mapping[str, Parameter]], Iterable[Alias]]


def require_whole_layers(tensors: Mapping[str, Parameter], layers: str) -> None:
    """Each layer that matches has a weight and a bias. Networks take a lost one for a choice."""
    for name in filter(re.compile(layers).match, tensors):
        for partner in ("weight", "bias"):
            if (partner := f"{name.rpartition('.')[0]}.{partner}") not in tensors:
                raise MissingWeight(partner)
        require(tensors[name].shape != (), f"{name} is a single number")


@dataclass(frozen=True, kw_only=True)
class PartRequirement:
    """A part that a denoiser works with."""

    role: Role
    kind: str
    width: int
    description: str  # completes "needs ...": "the FLUX.1 VAE (ae.safetensors)"
    #: Matches the lower-case names of files that are meant as this part, so that one that cannot
    #: be used is mentioned.
    usual_names: str
    optional: bool = False
    #: The release that the denoiser was trained with. Another stands in, with a notice.
    variant: str = ""
    #: Judges a lower-case file name where tensors cannot tell two parts apart. When looking beside
    #: the model the highest wins, and a negative one is never taken.
    rank: Callable[[str], int] = lambda name: 0
    #: Why a part of the right kind and width will not do: "it has only 27 layers".
    objection: Callable[[Part], str | None] = lambda part: None

    def accepts(self, part: Part) -> bool:
        return self.misfit(part) is None

    def misfit(self, part: Part) -> str | None:
        if (part.role, part.kind) != (self.role, self.kind):
            return f"it is another kind of network ({part.label})"
        if part.width != self.width:
            return f"it has {part.width} channels, not {self.width}"
        return self.objection(part)

    def is_stand_in(self, part: Part) -> bool:
        return bool(self.variant and part.variant and part.variant != self.variant)


@dataclass(frozen=True)
class Overrides:
    """What the user says about a model, against what its file says. None leaves it to the file."""

    prediction: Prediction | None = None
    zero_terminal_snr: bool | None = None


@dataclass(frozen=True)
class ConversionMetadata:
    """What a converted file must state, because its source said it in a name or beside itself."""

    config: Mapping[str, Any] = field(default_factory=dict)  # added to the diffusers configuration
    metadata: Mapping[str, Any] = field(default_factory=dict)
    markers: tuple[str, ...] = ()  # tensors that say something by being there


@dataclass(frozen=True)
class GgufRules:
    """How `convert` writes a network."""

    architecture: str  # as ComfyUI-GGUF or llama.cpp names it
    delicate: str  # matches the tensors whose rounding shows most; they are not quantised
    names: Table = field(default_factory=dict)  # where GGUF files use other names than ours
    #: Gives a part's tensors as GGUF files order their rows.
    tensors: Callable[[Part], Mapping[str, Parameter]] = lambda part: part.tensors
    foldable: bool = False  # it has convolutions
    left_out: tuple[str, str] | None = None  # a prefix that GGUF has no place for, and a notice
    metadata: Callable[[Part], ConversionMetadata] = lambda part: ConversionMetadata()


@dataclass(frozen=True)
class LoraSignature:
    """Marks a LoRA as made for a family.

    `pattern` is tried on one line for each layer, "flat_name ROWSxCOLUMNS". A `unique` one holds
    for no other model at all; the rest count once the models that Calotype does not run are ruled
    out.
    """

    pattern: str
    title: str = ""  # where it says more than the family's: "FLUX.2 klein 9B"
    unique: bool = False
    claim: str = ""  # if given, the trainer's metadata must match this too


@dataclass(frozen=True)
class LoraRules:
    title: str  # in "a LoRA for ..."
    aliases: Aliases
    signatures: tuple[LoraSignature, ...]
    #: Given the denoiser and a LoRA's flat layer names, new names for those that have moved.
    moved: Callable[[Part, Sequence[str]], Mapping[str, str]] = lambda part, names: {}


@dataclass(frozen=True, kw_only=True)
class PartKind:
    """A kind of text encoder or autoencoder. A module lists its own in `PART_KINDS`."""

    name: str
    recognise: Recogniser  # sets Part.kind to `name`
    gguf: GgufRules | None = None  # None where it is too small to gain from quantising
    aliases: Aliases = lambda tensors: ()


@dataclass(frozen=True, kw_only=True)
class Family:
    """A module of `models.families` holds one as `FAMILY`."""

    name: str
    title: str
    recognise: Recogniser  # finds the denoiser, and sets Part.family to `name`
    #: Given the parts known so far.
    needs: Callable[[Mapping[Role, Part]], tuple[PartRequirement, ...]]
    build: Callable[[Mapping[Role, Part], Overrides], Model]
    lora: LoraRules
    gguf: GgufRules
    controlnet: Callable[[Tool], object] | None = None  # makes the `ControlFile` of one for it


#: By name. The registry fills it.
FAMILIES: dict[str, Family] = {}

"""What the pipeline needs from a model, whatever its family.

Each stage comes in two halves: graphs, made from headers alone so that the job can be planned,
and a function that feeds them. On the host, latents are [channels, height, width] in the
denoiser's own scale, and pixels are [height, width, 3] from 0 to 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from calotype.errors import InputError
from calotype.formats.shards import display_name
from calotype.formats.tensors import Parameter, pieces
from calotype.graph.tensor import Graph, ShapeError
from calotype.graph.weights import MissingWeight, Patch
from calotype.images.pixels import Size
from calotype.models.presets import Preset, preset_for
from calotype.models.sections import files_read
from calotype.prompts import Embedding
from calotype.request.conventions import OWN, Conventions, FlowTable
from calotype.sampling import schedules
from calotype.sampling.denoisers import Denoise
from calotype.sampling.noise_levels import DiscreteSchedule, FlowSchedule, NoiseSchedule
from calotype.system.arrays import Bytes, Floats, Shape

Run = Callable[[Graph, Mapping[str, Floats]], dict[str, Floats]]
Conditioning = Mapping[str, Floats]
#: A part's place in a model: "denoiser", "vae", "tiny_vae", or a text encoder's name.
Role = str
Prediction = Literal["epsilon", "v", "flow"]
Config = TypeVar("Config")
_KEPT_RESULTS = 8

_Branch = TypeVar("_Branch")


@dataclass(frozen=True, eq=False)
class Part:
    """One network of a model, with its tensors under the names that the network uses."""

    role: Role
    path: Path
    tensors: Mapping[str, Parameter]
    config: object = None  # what shapes cannot tell, in a class of its kind: see `config_as`
    family: str | None = None  # None where several families use such a part
    variant: str = ""  # for people: "inpainting", "dev", "4B"
    width: int = 0  # a text encoder's hidden size; an autoencoder's latent channels
    kind: str = ""  # its PartKind's name; a denoiser has a family instead
    title: str = "denoiser"  # "VAE", "T5 text encoder"
    notices: tuple[str, ...] = ()  # what had to be guessed
    other_paths: tuple[Path, ...] = ()  # where some of its tensors are in further files

    def config_as(self, kind: type[Config]) -> Config:
        assert isinstance(self.config, kind)
        return self.config

    @property
    def label(self) -> str:
        return f"{self.title}, {self.variant}" if self.variant else self.title

    @property
    def identity(self) -> Hashable:
        """Equal for parts that are read from the same unchanged files."""
        stored = (piece for tensor in self.tensors.values() for piece in pieces(tensor))
        return self.role, frozenset(tensor.source.identity for tensor in stored)

    @cached_property
    def remembered(self) -> Callable[..., Any]:
        """`remembered(make, *arguments)` is `make(self, *arguments)`, kept while the part lives."""
        return lru_cache(_KEPT_RESULTS)(lambda make, *arguments: make(self, *arguments))

    @contextmanager
    def reporting_file_errors(self) -> Iterator[None]:
        """Turns a network's complaint about this part's tensors into a message for the user."""
        try:
            yield
        except MissingWeight as error:
            raise InputError(
                f"{self.path} is incomplete: its {self.title} lacks the tensor "
                f"{error}. Download the file again.",
                file=self.path,
            ) from error
        except ShapeError as error:
            raise InputError(
                f"{self.path} cannot be used: the tensors of its {self.title} do not "
                f"fit together ({error}). Download the file again or choose another.",
                file=self.path,
            ) from error


@dataclass(frozen=True)
class Defaults:
    size: int
    steps: int
    cfg: float
    sampler: str
    schedule: str
    guidance: float | None = None  # None where the model takes no distilled guidance
    clip_skip: int | None = None  # None where it has no effect
    cfg_norm: bool = False  # whether guidance keeps the length of each token's velocity
    control_strength: float = 1.0


@dataclass(frozen=True)
class TextStage:
    graphs: tuple[Graph, ...]
    token_counts: tuple[int, ...]  # of each prompt, as the user would count them
    lengths: tuple[int, ...]  # of each prompt's encoding, padding included
    key: Hashable  # equal keys give equal conditioning
    encode: Callable[[Run], Conditioning]


@dataclass(frozen=True)
class ExtraConditioning:
    """What steers the denoiser besides the text."""

    guidance: float | None = None
    references: tuple[Floats, ...] = ()  # latents of the pictures to edit
    mask: Floats | None = None  # for inpainting models: [1, height, width], 1 repaints
    masked_latent: Floats | None = None
    sigmas: tuple[float, ...] = ()  # all that the sampler visits; some models are told the next one
    regions: tuple[Conditioning, ...] = ()  # of each region's prompt
    shares: Floats | None = None  # [regions, height, width] of the latent; they add up to 1
    whole_timesteps: bool = False  # a UNet is told the nearest one


class TracedControl(Protocol):
    """A ControlNet or an image adapter, which is traced into the denoiser's own graph."""

    def __hash__(self) -> int: ...

    def branch(self, name: str, latent: Shape) -> object:
        """What the family's network takes. Its placeholders' names begin with `name`."""


@dataclass(frozen=True)
class DenoiseStage:
    graphs: tuple[Graph, ...]
    bind: Callable[[Run, Conditioning, ExtraConditioning], Denoise]


@dataclass(frozen=True)
class CodecStage:
    """Latent to pixels, or pixels to latent."""

    graph: Graph
    apply: Callable[[Run, Floats], Floats]
    # For a device that turns a decoder's output into bytes itself:
    feed: Callable[[Floats], Mapping[str, Floats]] | None = None  # the graph's inputs for a latent
    signed: bool = False  # the output runs from -1 to 1, not from 0


class Model(ABC):
    """A family's parts, ready to trace. Asking twice for one stage gives the same graphs."""

    family: str
    parts: Mapping[Role, Part]
    patches: Mapping[Role, Patch]
    defaults: Defaults
    prediction: Prediction
    zero_terminal_snr: bool = False
    training_sigmas: Floats | None = None  # by timestep, rising; None for flow models
    clip_syntax: bool = False  # reads weights, edits and embeddings in a prompt, as A1111 does
    empty_negative: str = ""  # what its makers give it for none
    size_multiple: int = 8
    token_side: int = 1  # of the latent cells that the denoiser takes as one token
    transparent: bool = False  # its pixels have alpha, on the way in and out
    inpainting: bool = False  # takes ExtraConditioning.mask and ExtraConditioning.masked_latent
    sees_hole: bool = False  # that mask has a value for each pixel, not for each latent cell
    batches: bool = False  # its denoiser also takes a stack of latents, [pictures, *latent]
    edits: bool = False  # takes ExtraConditioning.references
    reference_name: str = "image {number}"  # in a prompt; {index} would count from 0
    lone_reference_side: int = 1024  # of a square with the most pixels of an only reference
    reference_sizes: tuple[tuple[int, int], ...] = ()  # where it was trained on only these
    notices: tuple[str, ...] = ()  # of opening it: a guessed variant, a part that stands in

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that it was read from, and those that would have been read if they existed."""
        paths = (path for part in self.parts.values() for path in (part.path, *part.other_paths))
        return tuple(dict.fromkeys(file for path in paths for file in files_read(path)))

    def preset(self, *loras: str) -> Preset | None:
        """Settings to offer where its name, or that of a LoRA, says that few steps suffice."""
        if self.defaults.cfg == 1 and self.defaults.guidance is None:
            return None  # its defaults are a distilled model's already
        denoiser = self.parts["denoiser"].path
        names = (*loras, display_name(denoiser))
        found = (preset_for(name, flow=self.prediction == "flow") for name in names)
        return next(filter(None, found), None)

    def arranged(self, latent: Floats) -> Floats:
        """The same array, stored as the denoiser takes it. numpy keeps that from step to step."""
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(latent, 0, -1)), -1, 0)

    @abstractmethod
    def patched(self, patches: Mapping[Role, Patch]) -> "Model":
        """The same model with LoRAs applied; this one stays as it is."""

    @abstractmethod
    def latent_shape(self, width: int, height: int) -> Shape: ...

    @abstractmethod
    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
        like: Conventions = OWN,
    ) -> TextStage:
        """`prompts` is the prompt, followed by the negative prompt when CFG is on."""

    @abstractmethod
    def denoiser(
        self,
        text: TextStage,
        latent: Shape,
        references: tuple[Shape, ...] = (),
        controls: tuple[TracedControl, ...] = (),
        regions: tuple[TextStage, ...] = (),
    ) -> DenoiseStage:
        """`regions` are none, or several that are attended to in place of the first prompt."""

    @abstractmethod
    def decoder(self, latent: Shape, *, tiny: bool = False) -> CodecStage: ...

    @abstractmethod
    def encoder(self, width: int, height: int, *, tiny: bool = False) -> CodecStage: ...

    @abstractmethod
    def preview(self, latent: Floats) -> Floats:
        """Rough pixels at the latent's size, by a linear map on the host."""

    def flow_shift(self, latent: Shape, steps: int) -> float:
        """For flow models, s in sigma' = s·sigma / (1 + (s - 1)·sigma)."""
        return 1.0

    @property
    def kind(self) -> str:
        """Its key in `Conventions.flows`."""
        return self.family

    def levels(
        self, latent: Shape, steps: int, like: Conventions = OWN, shift: float | None = None
    ) -> NoiseSchedule:
        if self.training_sigmas is not None:
            return DiscreteSchedule(self.training_sigmas, logarithmic=like.tabled)
        if not like.tabled:
            return FlowSchedule(shift or self.flow_shift(latent, steps))
        table = like.flows.get(self.kind) or FlowTable(self.flow_shift(latent, steps))
        length = table.length_when_shifted if shift else table.length
        return FlowSchedule(shift or table.shift, length)

    def sigmas(self, schedule: str, latent: Shape, steps: int) -> list[float]:
        """The level before each step, and a final 0. A family may have schedules of its own."""
        return schedules.sigmas(schedule, self.levels(latent, steps), steps, self.family)


def control_name(number: int) -> str:
    """What the names of that control's placeholders begin with."""
    return f"control{number}"


def branches(
    controls: Sequence[TracedControl], latent: Shape, kind: type[_Branch]
) -> list[_Branch]:
    found = [control.branch(control_name(n), latent) for n, control in enumerate(controls)]
    fitting = [branch for branch in found if isinstance(branch, kind)]
    assert len(fitting) == len(found), "a control was staged for another family"
    return fitting


class ReferencePicture(Protocol):
    @property
    def own_size(self) -> Size: ...

    def on_white(self, size: Size) -> Bytes:
        """All of it, scaled to that size. Only a running job may ask."""


class VisionConditioned(ABC):
    """A further base of such a `Model`."""

    @abstractmethod
    def reference_size(self, size: Size) -> Size:
        """What a picture of this size is scaled to."""

    @abstractmethod
    def text_with(
        self,
        prompts: tuple[str, ...],
        pictures: Sequence[ReferencePicture],
        like: Conventions = OWN,
    ) -> TextStage:
        """Its key covers the pictures' sizes, but not their pixels."""

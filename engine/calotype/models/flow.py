"""What the flow families share: a transformer that gives a velocity, run once for each prompt."""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.errors import InputError
from calotype.graph.tensor import Graph, Tensor
from calotype.graph.weights import Patch, Weights
from calotype.models import settings
from calotype.models.autoencoders import LatentModel
from calotype.models.base import (
    Conditioning,
    Denoise,
    DenoiseStage,
    Guides,
    Part,
    Role,
    Run,
    TextStage,
)
from calotype.models.family import Overrides
from calotype.models.sections import Section

Inputs = dict[str, Floats]


class FlowModel(LatentModel):
    prediction = "flow"

    def __init__(
        self, parts: Mapping[Role, Part], patches: Mapping[Role, Patch] | None = None
    ) -> None:
        super().__init__(parts)
        self.patches = patches or {}
        self.config = parts["denoiser"].config
        self.weights = Weights(parts["denoiser"].tensors, self.patches.get("denoiser"))
        self._graph = functools.lru_cache(maxsize=8)(self._trace)
        self.size_multiple = self._autoencoder.size_multiple * (1 if self.space.packed else 2)

    @classmethod
    def build(cls, parts: Mapping[Role, Part], overrides: Overrides) -> Self:
        if overrides.prediction not in (None, "flow") or overrides.zero_terminal_snr:
            raise InputError(
                f"{parts['denoiser'].path} is a flow model, and the prediction type and "
                "zero-terminal SNR can be set only for Stable Diffusion. Leave them on automatic."
            )
        return cls(parts)

    @abstractmethod
    def usual_shift(self, latent: Shape, steps: int) -> float:
        """The family's own flow shift."""

    @abstractmethod
    def network(self, length: int, latent: Shape, references: tuple[Shape, ...]) -> Tensor:
        """The transformer's output for an encoding of that length, traced over placeholders."""

    @abstractmethod
    def prompt_inputs(
        self, conditioning: Conditioning, index: int, length: int, latent: Shape, guides: Guides
    ) -> Inputs:
        """The inputs that stay the same on every step of one prompt."""

    @abstractmethod
    def step_inputs(self, latent: Floats, sigma: float, guides: Guides) -> Inputs: ...

    @abstractmethod
    def velocity(self, output: Floats, latent: Shape) -> Floats:
        """The transformer's output as noise minus the clean latent, in the latent's shape."""

    def denoiser(
        self, text: TextStage, latent: Shape, references: tuple[Shape, ...] = ()
    ) -> DenoiseStage:
        graphs = [self._graph(length, latent, references) for length in text.lengths]

        def bind(run: Run, conditioning: Conditioning, guides: Guides) -> Denoise:
            prompts = [
                self.prompt_inputs(conditioning, index, length, latent, guides)
                for index, length in enumerate(text.lengths)
            ]

            def denoise(x: Floats, sigma: float) -> Floats:
                step = self.step_inputs(x, sigma, guides)
                velocities = [
                    self.velocity(run(graph, prompt | step)["output"], latent)
                    for graph, prompt in zip(graphs, prompts, strict=True)
                ]
                return x - np.float32(sigma) * np.stack(velocities)

            return denoise

        return DenoiseStage(tuple(dict.fromkeys(graphs)), bind)

    def flow_shift(self, latent: Shape, steps: int) -> float:
        return self.config["shift"] or self.usual_shift(latent, steps)

    def patched(self, patches: Mapping[Role, Patch]) -> Self:
        model = type(self)(self.parts, patches)
        model._autoencoder = self._autoencoder
        return model

    def _trace(self, length: int, latent: Shape, references: tuple[Shape, ...]) -> Graph:
        with self.parts["denoiser"].blamed():
            return Graph(self.family, {"output": self.network(length, latent, references)})


def denoiser_config(
    section: Section, head: int, shares: Sequence[int], rope_base: float
) -> dict[str, Any]:
    """What no tensor shows: each position axis's share of a head, and a folder's fixed shift."""
    path, config, scheduler = section.path, section.config, section.scheduler
    given = config.get("axes_dims_rope") or config.get("axes_dims")
    axes = [int(width) for width in given or (head * share // sum(shares) for share in shares)]
    if len(axes) != len(shares) or sum(axes) != head or any(w <= 0 or w % 2 for w in axes):
        raise ValueError(f"the division of its {head}-wide heads into {axes}")
    fixed = "shift" in scheduler and not scheduler.get("use_dynamic_shifting")
    return {
        "rope_axes": axes,
        "rope_base": settings.positive(path, config, "rope_theta", rope_base),
        "shift": settings.positive(path, scheduler, "shift", 1.0) if fixed else None,
    }


def model_name(section: Section) -> str:
    """The lower-case name of the file or, where diffusers named that, of the model's folder.

    Distilled and base models have the same tensors, so only their names tell them apart.
    """
    path = section.path.absolute()
    if not path.name.startswith("diffusion_pytorch_model"):
        return path.stem.lower()
    folder = path.parent.parent if path.parent.name == "transformer" else path.parent
    in_hub_cache = folder.parent.name == "snapshots"  # models--owner--name/snapshots/revision
    return (folder.parent.parent if in_hub_cache else folder).name.lower()

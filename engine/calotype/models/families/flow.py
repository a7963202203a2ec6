"""What the flow families share: a transformer that gives a velocity, run once for each prompt."""

import functools
import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calotype.errors import InputError, Message, OptionName
from calotype.formats.shards import folder_name
from calotype.graph.tensor import Graph, Tensor
from calotype.graph.weights import Patch, Weights
from calotype.models import configs
from calotype.models.autoencoders import LatentModel
from calotype.models.base import (
    Conditioning,
    DenoiseStage,
    ExtraConditioning,
    Part,
    Role,
    Run,
    TextStage,
    TracedControl,
)
from calotype.models.families.flow_regions import joined
from calotype.models.family import ConversionMetadata, Overrides
from calotype.models.sections import Section
from calotype.models.text.qwen3_encoder import Qwen3Encoder
from calotype.networks.positions import Rotary, rotary_tables, time_features
from calotype.networks.regions import RegionMask, owners_at
from calotype.prompts import Embedding
from calotype.request.conventions import OWN, Conventions
from calotype.sampling.denoisers import Denoise
from calotype.system.arrays import Floats, Shape

Inputs = dict[str, Floats]

_KEPT_GRAPHS = 8
_SHIFTS = 0.01, 1000.0


@dataclass(frozen=True)
class FlowConfig:
    """What no tensor shows."""

    rope_axes: tuple[int, ...]  # each position axis's share of a head
    rope_base: float
    shift: float | None  # a diffusers folder's fixed one
    distilled: bool = False


@dataclass(frozen=True)
class Signature:
    """All that decides a transformer's graph."""

    length: int  # of the text's encoding
    latent: Shape
    references: tuple[Shape, ...] = ()
    controls: tuple[TracedControl, ...] = ()
    runs: tuple[int, ...] = ()  # the lengths of regions' prompts, which add up to `length`

    @property
    def alone(self) -> "list[Signature]":
        """Of each prompt."""
        return [replace(self, length=length, runs=()) for length in self.runs] or [self]


class FlowModel(LatentModel):
    prediction = "flow"
    text_last = False  # in its sequence
    references_apart = False  # they are not fed with the picture at each step
    time_layer = "time_in.in_layer"  # the one that takes the time's features
    qwen3: Qwen3Encoder  # where the family has no `text_stage` of its own

    def __init__(
        self, parts: Mapping[Role, Part], patches: Mapping[Role, Patch] | None = None
    ) -> None:
        super().__init__(parts)
        self.patches = patches or {}
        self.config = parts["denoiser"].config_as(FlowConfig)
        self.weights = Weights(parts["denoiser"].tensors, self.patches.get("denoiser"))
        self._graph = functools.lru_cache(_KEPT_GRAPHS)(self._trace)
        self.token_side = 1 if self.space.packed else 2
        self.size_multiple = self._autoencoder.size_multiple * self.token_side
        self.set_up(parts)
        self.time_width = self.weights.shape(f"{self.time_layer}.weight")[-1]

    @classmethod
    def build(cls, parts: Mapping[Role, Part], overrides: Overrides) -> Self:
        if overrides.prediction not in (None, "flow") or overrides.zero_terminal_snr:
            raise InputError(
                f"{parts['denoiser'].path} is a flow model, and the prediction type and "
                "zero-terminal SNR can be set only for Stable Diffusion. Leave them on automatic."
            )
        return cls(parts)

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        """Where a family makes its text encoders and chooses its defaults."""

    @abstractmethod
    def usual_shift(self, latent: Shape, steps: int) -> float:
        """The family's own flow shift."""

    def text_stage(self, prompts: tuple[str, ...], like: Conventions) -> TextStage:
        return self.qwen3.stage(prompts, like)

    @abstractmethod
    def network(self, signature: Signature) -> Tensor:
        """The transformer's output, traced over placeholders."""

    @abstractmethod
    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        """The inputs that stay the same on every step of one prompt."""

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        image = self.tokens(latent, *(() if self.references_apart else extra.references))
        return {"image": image, "time": time_features(sigma, self.time_width)}

    def arranged(self, latent: Floats) -> Floats:
        return super().arranged(latent) if self.token_side == 1 else np.ascontiguousarray(latent)

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        """The transformer's output as noise minus the clean latent, in the latent's shape."""
        if self.token_side == 1:
            return output.reshape(-1, latent[0]).T.reshape(latent)
        return from_patches(output, latent)

    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
        like: Conventions = OWN,
    ) -> TextStage:
        return self.text_stage(prompts, like)

    def denoiser(
        self,
        text: TextStage,
        latent: Shape,
        references: tuple[Shape, ...] = (),
        controls: tuple[TracedControl, ...] = (),
        regions: tuple[TextStage, ...] = (),
    ) -> DenoiseStage:
        signatures = [Signature(length, latent, references, controls) for length in text.lengths]
        runs = tuple(region.lengths[0] for region in regions)
        first = replace(signatures[0], length=sum(runs), runs=runs) if runs else signatures[0]
        graphs = [self._graph(signature) for signature in (first, *signatures[1:])]

        def bind(run: Run, conditioning: Conditioning, extra: ExtraConditioning) -> Denoise:
            prompts = [
                self.prompt_inputs(conditioning, index, signature, extra)
                for index, signature in enumerate(signatures)
            ]
            if extra.shares is not None:
                alone = zip(extra.regions, first.alone, strict=True)
                parts = [self.prompt_inputs(text, 0, own, extra) for text, own in alone]
                prompts[0] = self.regional_inputs(prompts[0], parts, first, extra.shares)

            def denoise(x: Floats, sigma: float) -> Floats:
                step = self.step_inputs(x, sigma, extra)
                velocities = [
                    self.velocity(run(graph, prompt | step)["output"], latent)
                    for graph, prompt in zip(graphs, prompts, strict=True)
                ]
                guesses = np.stack(velocities)
                guesses *= np.float32(-sigma)
                guesses += x
                return guesses

            return denoise

        return DenoiseStage(tuple(dict.fromkeys(graphs)), bind)

    def flow_shift(self, latent: Shape, steps: int) -> float:
        return self.config.shift or self.usual_shift(latent, steps)

    def patched(self, patches: Mapping[Role, Patch]) -> Self:
        model = type(self)(self.parts, patches)
        model._autoencoder, model.notices = self._autoencoder, self.notices
        return model

    def token_grid(self, latent: Shape) -> tuple[int, int]:
        return latent[1] // self.token_side, latent[2] // self.token_side

    def token_count(self, *latents: Shape) -> int:
        return sum(math.prod(self.token_grid(latent)) for latent in latents)

    def tokens(self, *latents: Floats) -> Floats:
        """[1, tokens, channels], one latent after another."""
        if self.token_side == 2:
            return np.concatenate(list(map(to_patches, latents)), axis=1)
        pixels = [x.reshape(len(x), -1).T for x in latents]
        return (np.concatenate(pixels) if pixels[1:] else pixels[0])[None]

    def guidance_inputs(self, extra: ExtraConditioning) -> Inputs:
        """Empty for a model without distilled guidance."""
        if self.defaults.guidance is None:
            return {}
        guidance = self.defaults.guidance if extra.guidance is None else extra.guidance
        return {"guidance": time_features(guidance, self.time_width)}

    def rotary(self, signature: Signature, tokens: int, head: int, more_keys: int = 0) -> Rotary:
        """For the text and that many other tokens, with the mask of any regions."""
        queries, start = signature.length + tokens, tokens * self.text_last
        prompts, rotary = len(signature.runs), Rotary.inputs(queries, head)
        mask = RegionMask.inputs(prompts, queries, queries + more_keys, start) if prompts else None
        return replace(rotary, mask=mask)

    def regional_inputs(
        self, plain: Inputs, parts: Sequence[Inputs], signature: Signature, shares: Floats
    ) -> Inputs:
        """From the `prompt_inputs` of the plain prompt, and of each region's."""
        owners = owners_at(shares, *self.token_grid(signature.latent))
        return joined(plain, parts, signature.runs, owners, text_last=self.text_last)

    def rotary_inputs(self, *positions: Floats, prefix: str = "") -> Inputs:
        """The tables for consecutive runs of tokens, each [tokens, axes]."""
        axes, base = self.config.rope_axes, self.config.rope_base
        return rotary_tables(np.concatenate(positions), axes, base, prefix=prefix)

    def _trace(self, signature: Signature) -> Graph:
        with self.parts["denoiser"].reporting_file_errors():
            return Graph(self.family, {"output": self.network(signature)})


def input_widths(parts: Mapping[Role, Part], *layers: str) -> list[int]:
    """Of those layers of the denoiser, which tell what parts it needs."""
    with parts["denoiser"].reporting_file_errors():
        weights = Weights(parts["denoiser"].tensors)
        return [weights.shape(f"{layer}.weight")[-1] for layer in layers]


def flow_config(
    section: Section, head: int, shares: Sequence[int], rope_base: float, *, distilled: bool = False
) -> FlowConfig:
    """`shares` and `rope_base` are the published model's; a diffusers folder may state others."""
    path, config, scheduler = section.path, section.config, section.scheduler
    key = "axes_dims" if "axes_dims" in config else "axes_dims_rope"
    usual = tuple(head * share // sum(shares) for share in shares)
    axes = configs.numbers(path, config, key, usual)
    if sum(axes) != head or any(width <= 0 or width % 2 for width in axes):
        if key in config:
            raise configs.wrong(path, config, key, f"even numbers that add up to {head}")
        raise ValueError(f"the division of its {head}-wide heads into {axes}")
    fixed = "shift" in scheduler and not scheduler.get("use_dynamic_shifting")
    shift = configs.between(path, scheduler, "shift", 1.0, *_SHIFTS) if fixed else None
    return FlowConfig(
        axes, configs.positive(path, config, "rope_theta", rope_base), shift, distilled
    )


def shift_by_size(tokens: float, least: tuple[int, float], most: tuple[int, float]) -> float:
    """Larger pictures linger longer at high noise: the shift's logarithm runs along the line
    through two (tokens, logarithm) points."""
    slope = (most[1] - least[1]) / (most[0] - least[0])
    return math.exp(least[1] + slope * (tokens - least[0]))


def shift_by_steps(tokens: int, steps: int) -> float:
    """FLUX.2's: BFL's fits of the log shift at 10 and 200 steps, with a straight line between."""
    at_10 = 8.73809524e-05 * tokens + 1.89833333
    at_200 = 0.00016927 * tokens + 0.45666666
    if tokens > 4300:
        return math.exp(at_200)
    return math.exp(at_10 + (at_200 - at_10) * (steps - 10) / 190)


def patch_count(latent: Shape) -> int:
    return latent[1] * latent[2] // 4


def to_patches(latent: Floats, *, channels_last: bool = False) -> Floats:
    """[1, tokens, channels·4]: each token is 2×2 pixels, as [channel][y][x] or [y][x][channel]."""
    channels, height, width = latent.shape
    if channels_last:
        patches = latent.reshape(channels, height // 2, 2, width // 2, 2).transpose(1, 3, 2, 4, 0)
    else:
        lines = _pairs(latent).reshape(channels, height // 2, 2, -1).transpose(1, 0, 2, 3)
        patches = lines.reshape(height // 2, 2 * channels, -1).transpose(0, 2, 1).copy().view("f4")
    return np.ascontiguousarray(patches).reshape(1, -1, 4 * channels)


def from_patches(patches: Floats, latent: Shape, *, channels_last: bool = False) -> Floats:
    channels, height, width = latent
    if channels_last:
        pixels = patches.reshape(height // 2, width // 2, 2, -1).transpose(0, 2, 1, 3)
        return _transposed(pixels.reshape(-1, channels)).reshape(latent)
    pairs = _pairs(patches).reshape(height // 2, width // 2, channels, 2)
    return pairs.transpose(2, 0, 3, 1).copy().view("f4").reshape(latent)


def _pairs(numbers: Floats) -> NDArray[np.uint64]:
    """Neighbours as one item. Moved apart, they would give numpy an inner loop of two turns."""
    return np.ascontiguousarray(numbers, np.float32).view(np.uint64)


def _transposed(matrix: Floats) -> Floats:
    """Some rows at a time. In one go, rows a power of two apart would evict one another."""
    result, rows = np.empty(matrix.shape[::-1], matrix.dtype), 512
    for start in range(0, len(matrix), rows):
        result[:, start : start + rows] = matrix[start : start + rows].T
    return result


def model_name(section: Section) -> str:
    """The lower-case name of the file or, where diffusers named that, of the model's folder.

    Distilled and base models have the same tensors, so only their names tell them apart.
    """
    path = section.path.absolute()
    if not path.name.startswith("diffusion_pytorch_model"):
        return path.stem.lower()
    return folder_name(path.parent).removesuffix(" transformer").lower()


def guessed(section: Section, taken: str, other: str) -> Message:
    """The notice for a file whose name does not say which variant it is."""
    return Message(
        f"{section.path.name} does not say whether it is {taken} or {other}, and is taken for "
        f"{taken}. If it is not, put “{other}” in its name, or set ",
        OptionName("steps"),
        " and ",
        OptionName("cfg"),
        ".",
        file=section.path,
    )


def guessed_base(section: Section, base_names: str) -> tuple[Message, ...]:
    """For a file that is not said to be Turbo: a notice, unless it is said to be the base."""
    is_said = section.pipeline or re.search(base_names, model_name(section))
    return () if is_said else (guessed(section, "base", "Turbo"),)


def distilled_metadata(part: Part) -> ConversionMetadata:
    """For `GgufRules`, in the words of a diffusers pipeline."""
    if part.notices:  # a guess is not written down as a fact
        return ConversionMetadata()
    return ConversionMetadata({"pipeline": {"is_distilled": part.config_as(FlowConfig).distilled}})

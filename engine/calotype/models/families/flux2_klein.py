"""FLUX.2 klein, 4B and 9B, distilled and base. It edits pictures that are given as references."""

import math
import re
from collections.abc import Mapping

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models import autoencoders, flow_names
from calotype.models.base import Conditioning, Defaults, Guides, Part, Role, TextStage
from calotype.models.family import Family, Need, Unsupported
from calotype.models.flow import FlowModel, Inputs, denoiser_config, model_name
from calotype.models.sections import Section
from calotype.models.text import qwen3_encoder
from calotype.models.text.flow_text import text_key
from calotype.networks import flux, flux2
from calotype.networks.positions import Rotary, grid, rotary_tables, time_features
from calotype.prompts import Embedding

NAME = "flux2-klein"
_DISTILLED = Defaults(1024, steps=4, cfg=1.0, sampler="euler", schedule="simple")
_BASE = Defaults(1024, steps=20, cfg=4.0, sampler="euler", schedule="simple")
_SIZES = {3072: "4B", 4096: "9B"}
_TEXT_LENGTH = 512
_TEXT_DEPTHS = (9, 18, 27)
#: Each reference picture lies this much further along the first position axis.
_REFERENCE_SPACING = 10


def recognise(section: Section) -> Part | None:
    if not section.has("double_stream_modulation_img."):
        return None
    tensors = flow_names.canonical(flow_names.FLUX2, section.tensors)
    if "guidance_in.in_layer.weight" in tensors:
        raise Unsupported(section.path, "FLUX.2 dev", "Choose FLUX.2 klein.")
    weights = Weights(tensors)
    if pipeline := section.config.get("pipeline"):
        distilled = bool(dict(pipeline).get("is_distilled"))
    else:
        distilled = not re.search(r"base(?![a-z])", model_name(section))
    size = _SIZES.get(weights.shape("img_in.weight")[0], "")
    config = denoiser_config(section, flux.head_width(weights), (32, 32, 32, 32), 2000.0)
    variant = size if distilled else f"{size} base".strip()
    return Part("denoiser", section.path, tensors, config | {"distilled": distilled}, NAME, variant)


def needs(parts: Mapping[Role, Part]) -> tuple[Need, ...]:
    with parts["denoiser"].blamed():
        weights = Weights(parts["denoiser"].tensors)
        patch, text = (weights.shape(f"{layer}.weight")[-1] for layer in ("img_in", "txt_in"))
    return (
        qwen3_encoder.need(text // len(_TEXT_DEPTHS)),
        *autoencoders.needs(Flux2Klein.space, patch // 4),
    )


class Flux2Klein(FlowModel):
    family = NAME
    space = autoencoders.FLUX2_LATENTS
    edits = True

    def __init__(
        self, parts: Mapping[Role, Part], patches: Mapping[Role, Patch] | None = None
    ) -> None:
        super().__init__(parts, patches)
        layers = qwen3_encoder.layer_count(parts["qwen3"])
        # The published depths are the quarters of 36 layers; a shallow encoder gives its own.
        quarters = (layers // 4, layers // 2, 3 * layers // 4)
        self._qwen3 = qwen3_encoder.Qwen3Encoder(
            parts["qwen3"],
            self.patches.get("qwen3"),
            _TEXT_DEPTHS if layers >= max(_TEXT_DEPTHS) else quarters,
            padded=_TEXT_LENGTH,
            empty_thought=True,
        )
        self._time_width = self.weights.shape("time_in.in_layer.weight")[-1]
        self.defaults = _DISTILLED if self.config["distilled"] else _BASE

    def usual_shift(self, latent: Shape, steps: int) -> float:
        """BFL's fits of the log shift at 10 and 200 steps, with a straight line between them."""
        tokens = _token_count(latent)
        at_10 = 8.73809524e-05 * tokens + 1.89833333
        at_200 = 0.00016927 * tokens + 0.45666666
        if tokens > 4300:
            return math.exp(at_200)
        return math.exp(at_10 + (at_200 - at_10) * (steps - 10) / 190)

    def text(
        self,
        prompts: tuple[str, ...],
        clip_skip: int | None = None,
        embeddings: tuple[Embedding, ...] = (),
    ) -> TextStage:
        return self._qwen3.stage(prompts)

    def network(self, length: int, latent: Shape, references: tuple[Shape, ...]) -> Tensor:
        tokens = sum(map(_token_count, (latent, *references)))
        text_width = len(_TEXT_DEPTHS) * self.parts["qwen3"].width
        return flux2.flux2(
            self.weights,
            placeholder("image", (1, tokens, latent[0])),
            placeholder("text", (1, length, text_width), fixed=True),
            placeholder("time", (1, self._time_width)),
            Rotary.inputs(length + tokens, flux.head_width(self.weights)),
            outputs=_token_count(latent),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, length: int, latent: Shape, guides: Guides
    ) -> Inputs:
        shapes = (latent, *(reference.shape for reference in guides.references))
        pictures = [
            grid(number * _REFERENCE_SPACING, range(height), range(width), 0)
            for number, (_, height, width) in enumerate(shapes)
        ]
        positions = np.concatenate([grid(0, 0, 0, range(length)), *pictures])
        tables = rotary_tables(positions, self.config["rope_axes"], self.config["rope_base"])
        return tables | {"text": conditioning[text_key(index)]}

    def step_inputs(self, latent: Floats, sigma: float, guides: Guides) -> Inputs:
        pictures = [x.reshape(len(x), -1).T for x in (latent, *guides.references)]
        image = np.ascontiguousarray(np.concatenate(pictures))[None]
        return {"image": image, "time": time_features(sigma, self._time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        return output.reshape(-1, latent[0]).T.reshape(latent)


def _token_count(latent: Shape) -> int:
    return latent[1] * latent[2]


FAMILY = Family(NAME, "FLUX.2 klein", recognise, needs, Flux2Klein.build)

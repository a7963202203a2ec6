"""ControlNets for Stable Diffusion."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from calotype.formats.shards import display_name
from calotype.graph.tensor import Graph, Tensor, placeholder, require
from calotype.graph.weights import Weights
from calotype.images.pixels import to_floats
from calotype.models.base import Model, Part, Run
from calotype.models.control import (
    Branching,
    ControlFile,
    ControlPlaceholders,
    ControlStage,
    Hole,
    Prepared,
)
from calotype.models.families.unets import UNET_FAMILIES
from calotype.models.tool import Tool
from calotype.networks import controlnet, unet
from calotype.request.items import CONTROL_TYPES
from calotype.system.arrays import Bytes, Floats, Shape

_FIRST_LAYER = "input_blocks.0.0.weight"
_TYPE_LAYER = "control_add_embedding.linear_1.weight"
_PREPARING = ("input_hint_block.", "task_embedding", "transformer_layes.", "spatial_ch_projs.")
#: Its inpainting ControlNet knows a hole by a value that no pixel has. SDXL's see black there.
_HOLE_IN_SD1 = -1
_KEPT_SIZES = 4


class UNetControlNet(ControlFile):
    families = UNET_FAMILIES

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._weights = w = Weights(tool.tensors)
        self._width = w.shape(_FIRST_LAYER)[0]
        self._embedder = lru_cache(_KEPT_SIZES)(self._trace_embedder)
        self._shifter: Graph | None = None
        if "task_embedding" in w:
            count = w.shape("task_embedding")[0]
            fits = w.shape("task_embedding") == (count, self._width) and count < len(CONTROL_TYPES)
            require(fits and w.shape(_TYPE_LAYER)[-1] % count == 0, "its types have other shapes")
            self.types = {name: number for number, name in enumerate(CONTROL_TYPES[:count])}
            shift = controlnet.union_shift(w, placeholder("mean", (1, self._width)))
            self._shifter = Graph("control type", {"shift": shift})

    def _fits(self, denoiser: Part) -> bool:
        blocks = {
            match[0] for n in denoiser.tensors if (match := re.match(r"input_blocks\.\d+", n))
        }
        has_every_exit = len(self._weights.numbered("zero_convs")) == len(blocks)
        return has_every_exit and self._has_shapes_of(denoiser, _FIRST_LAYER)

    def _stage(
        self, model: Model, size: tuple[int, int], type: str | None, encoder: Path | None
    ) -> ControlStage:
        embedder = self._embedder(*size)
        if embedder.outputs["hint"].shape != (1, *model.latent_shape(*size)[1:], self._width):
            raise self._refusal(
                "shrinks its map otherwise than this model's VAE shrinks a picture."
            )

        is_sd1 = model.family == "sd1"
        repaints = type == "repaint" or (is_sd1 and "inpaint" in display_name(self.path).lower())

        def prepare(run: Run, pixels: Bytes, hole: Hole) -> Prepared:
            values = to_floats(pixels)
            if repaints and hole is not None:
                values[hole] = _HOLE_IN_SD1 if is_sd1 else 0
            hint = run(embedder, {"map": values[None]})["hint"]
            return (
                self._with_type(run, hint, self.types[str(type)]) if self.types else {"hint": hint}
            )

        graphs = (embedder, self._shifter) if self._shifter else (embedder,)
        notices = self._type_notices(type, "repaint")
        return ControlStage(Branching(self._branch), graphs, prepare, notices)

    def _with_type(self, run: Run, hint: Floats, number: int) -> Prepared:
        assert self._shifter is not None
        mean = hint.mean((1, 2), np.float64) + self.tool.tensors["task_embedding"].array()[number]
        shift = run(self._shifter, {"mean": mean.astype(np.float32)})["shift"]
        flags = [float(each == number) for each in self.types.values()]
        width = self._weights.shape(_TYPE_LAYER)[-1] // len(flags)
        types = unet.sinusoids(flags, width, unet.UNetOptions()).reshape(1, -1)
        return {"hint": hint + shift, "types": types}

    def _trace_embedder(self, width: int, height: int) -> Graph:
        with self.tool.reporting_file_errors():
            pixels = placeholder("map", (1, height, width, 3))
            return Graph("control map", {"hint": controlnet.embedded_hint(self._weights, pixels)})

    def _branch(self, inputs: ControlPlaceholders, latent: Shape) -> unet.UNetBranch:
        hint = inputs.prepared("hint", (1, *latent[1:], self._width))
        types = None
        if self.types:
            types = inputs.prepared("types", (1, self._weights.shape(_TYPE_LAYER)[-1]))
        return _Branch(self.tool, inputs, hint, types)


@dataclass(frozen=True)
class _Branch(unet.UNetBranch):
    tool: Tool
    inputs: ControlPlaceholders
    hint: Tensor
    types: Tensor | None

    def skips(self, skips: list[Tensor], x: Tensor, conditions: unet.Conditions) -> list[Tensor]:
        tensors = self.tool.tensors
        w = Weights(tensors, used={name for name in tensors if name.startswith(_PREPARING)})
        with self.tool.reporting_file_errors():
            added = controlnet.residuals(w, x, self.hint, self.types, conditions)
            skips = [a + self.inputs.scaled(b) for a, b in zip(skips, added, strict=True)]
        self.tool.refuse_unread(w.used)
        return skips

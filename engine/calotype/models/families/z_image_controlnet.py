"""Z-Image's padded tokens, and its Fun ControlNet: two chains of blocks beside its own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calotype.formats.tensors import pieces
from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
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
    fully_read,
)
from calotype.models.families import flow
from calotype.models.sections import Unsupported
from calotype.models.text.flow_text import extended
from calotype.models.tool import Tool
from calotype.networks import z_image
from calotype.networks.residuals import Residuals
from calotype.system.arrays import Bytes, Floats, Shape

#: The model was trained with its image and its caption each padded to a multiple of this.
TOKEN_MULTIPLE = 32
_EMBEDDER = "x_embedder.weight"
_GREY = np.float32(0.5)


def image_tokens(latent: Floats) -> Floats:
    return extended(flow.to_patches(latent, channels_last=True), token_count(latent.shape))


def token_count(latent: Shape) -> int:
    return padded(flow.patch_count(latent))


def padded(tokens: int) -> int:
    return tokens + -tokens % TOKEN_MULTIPLE


class ZImageControlNet(ControlFile):
    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._weights = w = Weights(tool.tensors)
        self._patch_width = w.shape(_EMBEDDER)[-1]
        # The two versions have the same tensors, but 2.0's refiners were never trained.
        if _is_untrained(w / "noise_refiner.0") and not _is_untrained(w / "layers.0"):
            name = "version 2.0 of Z-Image's Fun ControlNet"
            raise Unsupported(tool.path, name, "Choose version 2.1, which corrects it.")

    def _fits(self, denoiser: Part) -> bool:
        model = Weights(denoiser.tensors)
        divides = all(
            (own := len(self._weights.numbered(name))) and len(model.numbered(name)) % own == 0
            for name in ("noise_refiner", "layers")
        )
        holds_a_latent = self._patch_width >= model.shape(_EMBEDDER)[-1]
        return divides and holds_a_latent and self._has_shapes_of(denoiser, _EMBEDDER)

    def _stage(
        self, model: Model, size: tuple[int, int], type: str | None, encoder: Path | None
    ) -> ControlStage:
        vae = model.encoder(*size)
        repaints = type == "repaint"
        channels = self._patch_width // 4
        if repaints and channels != 2 * model.latent_shape(*size)[0] + 1:
            raise self._refusal("has no inputs for a mask, so it has no type repaint.")

        def prepare(run: Run, pixels: Bytes, hole: Hole) -> Prepared:
            """The inputs are a map's latent, a mask of what stays, and the latent of that."""
            if repaints:
                hole = np.zeros(pixels.shape[:2], bool) if hole is None else hole
                latent = vae.apply(run, np.where(hole[..., None], _GREY, to_floats(pixels)))
                step = len(hole) // latent.shape[1]
                stays = np.asarray(~hole[None, ::step, ::step], np.float32)
                hint = np.concatenate([np.zeros_like(latent), stays, latent])
            else:
                latent = vae.apply(run, to_floats(pixels))
                hint = np.pad(latent, ((0, channels - len(latent)), (0, 0), (0, 0)))
            return {"hint": image_tokens(hint)}

        notices = self._type_notices(type, "repaint")
        return ControlStage(Branching(self._branch), (vae.graph,), prepare, notices)

    def _branch(self, inputs: ControlPlaceholders, latent: Shape) -> z_image.ZImageBranch:
        hint = inputs.prepared("hint", (1, token_count(latent), self._patch_width))
        return _Branch(self.tool, Weights(self.tool.tensors), inputs, hint)


@dataclass
class _Branch(z_image.ZImageBranch):
    tool: Tool
    weights: Weights
    inputs: ControlPlaceholders
    stream: Tensor  # the map's patches at first, and then the end of the chain so far

    def beside_refiners(
        self, x: Tensor, count: int, pad: z_image.Pad, block: z_image.Block
    ) -> Residuals:
        with self.tool.reporting_file_errors():
            self.stream = pad(self.weights.linear("x_embedder", self.stream))
        return self._chain("noise_refiner", x, count, block)

    def beside_layers(self, x: Tensor, text: Tensor, count: int, block: z_image.Block) -> Residuals:
        self.stream = concat([self.stream, text], axis=1)
        return fully_read(self.tool, self.weights, self._chain("layers", x, count, block), count)

    def _chain(self, name: str, x: Tensor, count: int, block: z_image.Block) -> Residuals:
        """Its blocks are spread evenly over the model's `count`, from the first on."""
        layers = self.weights.numbered(name)
        with self.tool.reporting_file_errors():
            self.stream = ops.residual(x, layers[0].linear("before_proj", self.stream))
            for layer in layers:
                self.stream = block(layer, self.stream)
                yield self.inputs.scaled(layer.linear("after_proj", self.stream))
                yield from [None] * (count // len(layers) - 1)


def _is_untrained(layer: Weights) -> bool:
    first, *_ = pieces(layer.stored("after_proj.weight"))
    require(len(first.shape) == 2, "an output layer has another shape")
    return not first.values(0, first.shape[1]).any()

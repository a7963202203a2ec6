"""ControlNets for FLUX.1: a few of its own blocks, which also read the map's latent."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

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
from calotype.models.tool import Tool
from calotype.networks import flux
from calotype.networks.host import derived
from calotype.networks.positions import Rotary, time_features
from calotype.networks.residuals import Residuals
from calotype.system.arrays import Bytes, Shape

_MODES = "controlnet_mode_embedder.weight"
_UNION_TYPES = {"canny": 0, "tile": 1, "depth": 2, "pose": 4}
#: For a ControlNet that was trained beside dev, when it steers schnell, which has no guidance.
_USUAL_GUIDANCE = 3.5


class Flux1ControlNet(ControlFile):
    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        w = Weights(tool.tensors)
        self._width = w.shape("img_in.weight")[0]
        if _MODES in w:
            count = w.shape(_MODES)[0]
            require(w.shape(_MODES) == (count, self._width), "its types have another shape")
            self.types = {name: number for name, number in _UNION_TYPES.items() if number < count}

    def _fits(self, denoiser: Part) -> bool:
        return self._has_shapes_of(denoiser, *["img_in.weight"] * (denoiser.variant == "Fill"))

    def _stage(
        self, model: Model, size: tuple[int, int], type: str | None, encoder: Path | None
    ) -> ControlStage:
        vae = model.encoder(*size)

        def prepare(run: Run, pixels: Bytes, hole: Hole) -> Prepared:
            prepared = {"hint": flow.to_patches(vae.apply(run, to_floats(pixels)))}
            if self.types:
                mode = self.tool.tensors[_MODES].array()[self.types[str(type)]]
                prepared["mode"] = mode.reshape(1, 1, -1)
            return prepared

        return ControlStage(
            Branching(self._branch), (vae.graph,), prepare, self._type_notices(type)
        )

    def _branch(self, inputs: ControlPlaceholders, latent: Shape) -> flux.FluxBranch:
        hint = inputs.prepared("hint", (1, flow.patch_count(latent), 4 * latent[0]))
        mode = inputs.prepared("mode", (1, 1, self._width)) if self.types else None
        return _Branch(self.tool, inputs, hint, mode)


@dataclass(frozen=True)
class _Branch(flux.FluxBranch):
    tool: Tool
    inputs: ControlPlaceholders
    hint: Tensor
    mode: Tensor | None

    def residuals(self, given: flux.Inputs, doubles: int, singles: int) -> Residuals:
        w = Weights(self.tool.tensors, used={_MODES})
        return fully_read(
            self.tool, w, self._spread_outputs(w, given, doubles, singles), doubles + singles
        )

    def _spread_outputs(
        self, w: Weights, given: flux.Inputs, doubles: int, singles: int
    ) -> Residuals:
        with self.tool.reporting_file_errors():
            outputs = self._outputs(w, given)
            own = len(w.numbered("double_blocks"))
            yield from _spread(itertools.islice(outputs, own), own, doubles)
            own = len(w.numbered("single_blocks"))
            yield from _spread(outputs, own, singles) if own else [None] * singles

    def _outputs(self, w: Weights, given: flux.Inputs) -> Iterator[Tensor]:
        condition = flux.embedded_condition(w, replace(given, guidance=_guidance(w, given)))
        words, patches = given.text.rows, self.hint.rows
        references = given.image.rows - patches  # which Kontext has, and no ControlNet knows
        text = w.linear("txt_in", given.text)
        image = w.linear("img_in", given.image.narrow(1, 0, patches))
        image = image + w.linear("controlnet_x_embedder", self.hint)
        tables = [t.narrow(0, 0, words + patches) for t in (given.rotary.cos, given.rotary.sin)]
        if self.mode is not None:  # one more token of text, at the same position as the others
            text = concat([self.mode, text], axis=1)
            tables = [concat([table.narrow(0, 0, 1), table], axis=0) for table in tables]
        mask = given.rotary.mask and given.rotary.mask.among(0, words + patches)
        rotary = Rotary(tables[0], tables[1], mask=mask if self.mode is None else None)

        for number, block in enumerate(w.numbered("double_blocks")):
            mods = [flux.modulations(block / f"{name}_mod", condition) for name in flux.STREAMS]
            text, image = flux.double_block(block, [text, image], mods, rotary, gated=False)
            added = self.inputs.scaled(w.linear(f"controlnet_blocks.{number}", image))
            yield _between_zeros(0, added, references)
        x = concat([text, image], axis=1)
        for number, block in enumerate(w.numbered("single_blocks")):
            (mod,) = flux.modulations(block / "modulation", condition)
            x = flux.single_block(block, x, mod, rotary, gated=False)
            added = w.linear(f"controlnet_single_blocks.{number}", x.narrow(1, text.rows, patches))
            yield _between_zeros(words, self.inputs.scaled(added), references)


def _between_zeros(before: int, x: Tensor, after: int) -> Tensor:
    """With that many tokens of zeros on each side."""

    def zeros(count: int) -> list[Tensor]:
        shape = (count, x.channels)
        stored = derived("zeros", (), shape, lambda: np.zeros(shape, np.float32))
        return [stored.reshape(1, *shape)] if count else []

    return concat([*zeros(before), x, *zeros(after)], axis=1)


def _spread(outputs: Iterator[Tensor], count: int, blocks: int) -> Iterator[Tensor]:
    """Each output serves a run of the model's blocks. The last ones may be left without any."""
    require(count > 0, "it has no blocks")
    run = math.ceil(blocks / count)
    for number in range(blocks):
        if number % run == 0:
            output = next(outputs)
        yield output
    for _ in outputs:  # the blocks that follow go on from the last
        pass


def _guidance(w: Weights, given: flux.Inputs) -> Tensor | None:
    if "guidance_in.in_layer.weight" not in w:
        return None
    width = given.time.channels
    usual = derived("guidance", (), (1, width), lambda: time_features(_USUAL_GUIDANCE, width))
    return given.guidance or usual

"""Opens a control: its family's ControlNet, or an IP-Adapter, a picture as a second prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calotype.errors import InputError, Remedy
from calotype.formats import TensorFile
from calotype.graph.tensor import Graph, Tensor, placeholder
from calotype.graph.weights import Weights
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
from calotype.models.family import FAMILIES
from calotype.models.loading.identity import open_tool
from calotype.models.tool import Tool, kept_while_unchanged
from calotype.models.tools.image_encoder import USUAL_ENCODER, ImageEncoder, open_image_encoder
from calotype.networks import ip_adapter, unet
from calotype.system.arrays import Bytes, Shape

_KEYS = "attn2.to_k.weight"
#: The file numbers the UNet's attentions in this order, and each cross-attention gets an odd one.
_HALVES = ("input_blocks", "output_blocks", "middle_block")
#: By whether an adapter is a plus, and the width that it takes.
_BY_WIDTH = {(False, 1280): "CLIP ViT-bigG", (True, 1664): "CLIP ViT-bigG"}


class IpAdapter(ControlFile):
    families = UNET_FAMILIES

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        w = Weights(tool.tensors) / "image_proj"
        self._is_plus = "latents" in w
        self._input_width = w.shape("proj_in.weight" if self._is_plus else "proj.weight")[-1]
        self._projectors: dict[Shape, Graph] = {}
        self._tokens = self._projector((1, 1, self._input_width)).outputs["tokens"].shape[1:]

    @property
    def wanted_encoder(self) -> str:
        return _BY_WIDTH.get((self._is_plus, self._input_width), USUAL_ENCODER)

    def works_with(self, encoder: ImageEncoder) -> bool:
        return self._encoding(encoder).outputs["output"].channels == self._input_width

    def _encoding(self, encoder: ImageEncoder) -> Graph:
        return encoder.tokens if self._is_plus else encoder.pooled

    def _fits(self, denoiser: Part) -> bool:
        wanted = [denoiser.tensors[layer + _KEYS].shape for layer in _cross_attentions(denoiser)]
        layers = Weights(self.tool.tensors).numbered("ip_adapter")
        with self.tool.reporting_file_errors():
            return [layer.shape("to_k_ip.weight") for layer in layers] == wanted

    def _chosen_type(self, type: str | None, map: str) -> str | None:
        if type not in (None, "style"):
            raise self._refusal("is an IP-Adapter, whose only type is style. Choose that or none.")
        return type

    def _stage(
        self, model: Model, size: tuple[int, int], type: str | None, encoder: Path | None
    ) -> ControlStage:
        opened = self._opened(encoder)
        encoding = self._encoding(opened)
        projector = self._projector(encoding.outputs["output"].shape)

        def prepare(run: Run, pixels: Bytes, hole: Hole) -> Prepared:
            """The tokens that go with the prompt, and those for the negative prompt."""
            patches = opened.patches(pixels)
            seen = run(encoding, {"patches": patches})["output"]
            blank = np.zeros_like(seen)
            if self._is_plus:  # each as it was trained
                blank = run(encoding, {"patches": np.zeros_like(patches)})["output"]
            tokens = [run(projector, {"image": each})["tokens"] for each in (seen, blank)]
            return {"tokens": np.concatenate(tokens)}

        denoiser = model.parts["denoiser"]
        layers = _cross_attentions(denoiser)
        if type == "style":
            layers = [
                layer if layer.startswith(_style_blocks(denoiser)) else "" for layer in layers
            ]
        return ControlStage(Branching(self._branch, tuple(layers)), (encoding, projector), prepare)

    def _opened(self, path: Path | None) -> ImageEncoder:
        encoder = open_image_encoder(path) if path else None
        if encoder is None or not self.works_with(encoder):
            found = f", which {path.name} is not." if path else "."
            raise InputError(
                f"{self.path.name} needs the image encoder {self.wanted_encoder}{found}",
                Remedy.DOWNLOAD,
                file=self.path,
            )
        return encoder

    def _projector(self, shape: Shape) -> Graph:
        if shape not in self._projectors:
            tensors = self.tool.tensors
            w = Weights(tensors, used={name for name in tensors if name.endswith("_ip.weight")})
            project = ip_adapter.resampled if self._is_plus else ip_adapter.projected
            with self.tool.reporting_file_errors():
                tokens = project(w / "image_proj", placeholder("image", shape))
            self.tool.refuse_unread(w.used)
            self._projectors[shape] = Graph("image tokens", {"tokens": tokens})
        return self._projectors[shape]

    def _branch(self, inputs: ControlPlaceholders, latent: Shape, *layers: str) -> unet.UNetBranch:
        """`layers` has the UNet's name for each of the file's, or nothing for one left out."""
        own = Weights(self.tool.tensors).numbered("ip_adapter")
        tokens = inputs.prepared("tokens", (2, *self._tokens))
        return _Branch(self.tool, inputs, tokens, dict(zip(layers, own, strict=True)))


@dataclass(frozen=True)
class _Branch(unet.UNetBranch):
    tool: Tool
    inputs: ControlPlaceholders
    tokens: Tensor
    layers: Mapping[str, Weights]

    def attended(self, attended: Tensor, layer: str, q: Tensor, heads: int) -> Tensor:
        if layer not in self.layers:
            return attended
        with self.tool.reporting_file_errors():
            tokens = self.tokens.narrow(0, 0, q.shape[0])
            added = ip_adapter.attended(self.layers[layer], q, tokens, heads)
        return attended + self.inputs.scaled(added)


def _cross_attentions(denoiser: Part) -> list[str]:
    """The prefixes of the UNet's transformer blocks, in the file's order."""

    def place(layer: str) -> list[int]:
        half, *rest = layer.split(".")
        return [_HALVES.index(half), *(int(word) for word in rest if word.isdecimal())]

    return sorted((n.removesuffix(_KEYS) for n in denoiser.tensors if n.endswith(_KEYS)), key=place)


def _style_blocks(denoiser: Part) -> tuple[str, ...]:
    """Where InstantStyle found style to enter: on the way up, at the first level that attends.

    In SDXL it is that level's second block alone.
    """
    blocks = []
    for block in Weights(denoiser.tensors).numbered("output_blocks"):
        if "1.proj_in.weight" in block:
            blocks.append(block.prefix)
            if "2.conv.weight" in block:
                break
    return tuple(blocks[1:2] if denoiser.family == "sdxl" else blocks)


@kept_while_unchanged
def open_control(source: Path | TensorFile) -> ControlFile:
    tool = open_tool(source, "controlnet", "ip-adapter")
    # One that names no family is for a UNet of an unpublished size.
    kind = IpAdapter if tool.kind == "ip-adapter" else FAMILIES[tool.family or "sd1"].controlnet
    with tool.reporting_file_errors():
        opened = kind and kind(tool)
    assert isinstance(opened, ControlFile)
    return opened

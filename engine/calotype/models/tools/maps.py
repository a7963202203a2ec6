"""Maps for ControlNets, made from any picture: its edges, white on black, and its depth."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from calotype.formats import TensorFile
from calotype.graph.tensor import Graph, Tensor, placeholder, require
from calotype.graph.weights import Weights
from calotype.images.pixels import IMAGENET_COLOURS, corner_aligned, cubic_resizing, patches
from calotype.models import configs
from calotype.models.base import Run
from calotype.models.loading.identity import open_tool
from calotype.models.tool import Tool, kept_while_unchanged
from calotype.networks import depth_anything, vision
from calotype.networks.depth_anything import GROWTH, LEVELS
from calotype.request.items import CANNY_THRESHOLDS
from calotype.system.arrays import Bytes, Floats

_LONGEST = 3  # times the side that the network was trained at; a longer picture is seen smaller
_TAPS_OF_LARGE = {24: [5, 12, 18, 24]}  # the other sizes tap each quarter's last layer
_KEPT_SIZES = 4
_POSITIONS = "backbone.embeddings.position_embeddings"
#: The first is for training, and the coarsest level has nothing coarser to be added to.
_UNUSED = ("backbone.embeddings.mask_token", "neck.fusion_stage.layers.0.residual_layer1.")


def edge_map(pixels: Bytes, thresholds: tuple[int, int] = CANNY_THRESHOLDS) -> Bytes:
    import cv2  # only now: it is large, and few jobs need it

    edges = cv2.Canny(np.ascontiguousarray(pixels), *thresholds)
    return np.asarray(edges, np.uint8)[..., None].repeat(3, axis=2)


@dataclass(frozen=True)
class DepthStage:
    graphs: tuple[Graph, ...]
    #: Takes RGB pixels. The map is RGB too, from black for the farthest to white for the nearest.
    apply: Callable[[Run, Bytes], Bytes]


class DepthModel:
    def __init__(self, tool: Tool) -> None:
        self.path, self._tool = tool.path, tool
        self._graphs = lru_cache(_KEPT_SIZES)(self._trace)
        w, config = Weights(tool.tensors), configs.within(tool.config, "backbone_config")
        with tool.reporting_file_errors():
            kernel = w.shape("backbone.embeddings.patch_embeddings.projection.weight")
            require(len(kernel) == 4, "its patches have another shape")
            self._width, self._patch = kernel[0], kernel[-1]
            self._across = math.isqrt(max(math.prod(w.shape(_POSITIONS)[:-1]) - 1, 1))
            table = (1, 1 + self._across**2, self._width)
            require(w.shape(_POSITIONS) == table, "its positions make no square")
            count = len(w.numbered("backbone.encoder.layer"))
            quarters = [count * (level + 1) // LEVELS for level in range(LEVELS)]
            self._taps = config.get("out_indices") or _TAPS_OF_LARGE.get(count, quarters)
            tapped = isinstance(self._taps, list) and len(self._taps) == LEVELS
            require(tapped and all(n in range(1, count + 1) for n in self._taps), "too few layers")
        heads = max(self._width // 64, 1)
        self._heads = configs.positive(tool.path, config, "num_attention_heads", heads)

    def stage(self, width: int, height: int) -> DepthStage:
        scale = self._across / max(min(width, height), max(width, height) / _LONGEST)
        rows, columns = (max(round(side * scale), 1) for side in (height, width))
        graphs = self._graphs(rows, columns)

        def apply(run: Run, pixels: Bytes) -> Bytes:
            size = columns * self._patch, rows * self._patch
            seen = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
            nearness = self._nearness(run, graphs, seen)
            if not np.isfinite(nearness).all():
                raise self._tool.damaged("its map holds numbers that are not finite")
            near = Image.fromarray(nearness)
            values = np.asarray(near.resize((width, height), Image.Resampling.BICUBIC))
            stretched = (values - values.min()) * (255 / (np.ptp(values) or 1))
            return np.asarray(stretched.round(), np.uint8)[..., None].repeat(3, axis=2)

        return DepthStage(graphs, apply)

    def _nearness(self, run: Run, graphs: tuple[Graph, ...], pixels: Bytes) -> Floats:
        backbone, *fusions, narrowing, head = graphs
        rows, columns = (side // self._patch for side in pixels.shape[:2])
        inputs = {
            "patches": patches(pixels, self._patch, *IMAGENET_COLOURS),
            "positions": resized_positions(self._tool.tensors[_POSITIONS].array(), rows, columns),
        }
        levels = run(backbone, inputs)
        coarser: dict[str, Floats] = {}
        for level, graph in zip(reversed(range(LEVELS)), fusions, strict=True):
            features = _spread(levels[str(level)], GROWTH[level])
            inputs = {name: corner_aligned(x, features.shape[1:3]) for name, x in coarser.items()}
            coarser = run(graph, inputs | {"features": features})
        doubled = [2 * side for side in features.shape[1:3]]
        x = run(narrowing, {"x": corner_aligned(coarser["coarser"], tuple(doubled))})["x"]
        return run(head, {"x": corner_aligned(x, pixels.shape[:2])})["x"][0, ..., 0]

    def _trace(self, rows: int, columns: int) -> tuple[Graph, ...]:
        tensors = self._tool.tensors
        w = Weights(tensors, used={_POSITIONS, *(n for n in tensors if n.startswith(_UNUSED))})
        with self._tool.reporting_file_errors():
            levels = self._levels(w, rows, columns)
            graphs = [Graph("depth backbone", {str(level): x for level, x in enumerate(levels)})]
            x = None
            for level in reversed(range(LEVELS)):
                _, height, width, channels = levels[level].shape
                growth = GROWTH[level]
                size = (1, height * growth, width * growth)
                features = placeholder("features", (*size, channels // growth**2))
                coarser = None if x is None else placeholder("coarser", (*size, x.channels))
                x = depth_anything.fused(w, level, features, coarser)
                graphs.append(Graph(f"depth level {level}", {"coarser": x}))
            assert x is not None
            for part, factor in (
                (depth_anything.narrowed, 2 * GROWTH[0]),
                (depth_anything.nearness, self._patch),
            ):
                x = part(w, placeholder("x", (1, rows * factor, columns * factor, x.channels)))
                graphs.append(Graph("depth head", {"x": x}))
        self._tool.refuse_unread(w.used)
        return tuple(graphs)

    def _levels(self, w: Weights, rows: int, columns: int) -> list[Tensor]:
        count = rows * columns
        x = placeholder("patches", (1, count, 3 * self._patch**2))
        positions = placeholder("positions", (1, 1 + count, self._width))
        states = vision.dinov2(w / "backbone", x, positions, self._heads)
        tapped = (states[int(tap) - 1].narrow(1, 1, count) for tap in self._taps)
        images = (tokens.reshape(1, rows, columns, self._width) for tokens in tapped)
        return [depth_anything.reassembled(w, *level) for level in enumerate(images)]


@kept_while_unchanged
def open_depth(source: Path | TensorFile) -> DepthModel:
    return DepthModel(open_tool(source, "depth"))


def resized_positions(table: Floats, rows: int, columns: int) -> Floats:
    """DINOv2's square table for another grid."""
    across = math.isqrt(table.shape[1] - 1)
    down, along = (cubic_resizing(across, n) for n in (rows, columns))
    grid = table[0, 1:].reshape(across, across, -1)
    resized = np.einsum("ay,bx,yxc->abc", down, along, grid, optimize=True)
    return np.concatenate([table[:, :1], resized.reshape(1, rows * columns, -1)], axis=1)


def _spread(x: Floats, growth: int) -> Floats:
    _, height, width, _ = x.shape
    pixels = x.reshape(height, width, growth, growth, -1).swapaxes(1, 2)
    return pixels.reshape(1, height * growth, width * growth, -1)

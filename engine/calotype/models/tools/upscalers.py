"""Enlarges pictures with an upscaling network, in overlapping tiles of one size."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calotype.formats import TensorFile
from calotype.graph.tensor import Graph, Tensor, placeholder, require
from calotype.graph.weights import Weights
from calotype.images.pixels import to_bytes, to_floats
from calotype.models.base import Run
from calotype.models.loading.identity import open_tool
from calotype.models.loading.upscalers import rrdb_scales
from calotype.models.tool import Tool, kept_while_unchanged
from calotype.networks import dat, plksr, upscalers
from calotype.networks.host import derived
from calotype.system.arrays import Bytes, Floats

_KEPT_SIZES = 4
_MEAN_COLOUR = np.array([0.4488, 0.4371, 0.4040], np.float32)


@dataclass(frozen=True)
class UpscaleStage:
    graphs: tuple[Graph, ...]
    tile_count: int
    #: Takes and returns RGB pixels, and yields after each tile.
    apply: Callable[[Run, Bytes], Generator[None, None, Bytes]]


class _Cut(NamedTuple):
    """A tile along one axis: where it starts, and the part of the picture that it supplies."""

    start: int
    first: int
    stop: int


class Upscaler(ABC):
    #: How many pixels around a tile are computed and thrown away, as the network sees them.
    overlap: int
    #: The longest side of a tile, likewise.
    tile_side: int = 640
    #: The network sees this many pixels each way as one.
    fold: int = 1
    #: Of a tile, with f16 activations. This is RRDB's, and most others need less.
    bytes_a_pixel: int = 1500
    #: Where a network takes statistics of its whole tile, no overlap makes two tiles agree. So
    #: each fades into the next, over this many pixels on either side of their border.
    fade: int = 0
    #: The side of a tile is a multiple of this, unless it is the picture's own.
    multiple: int = 1

    def __init__(self, tool: Tool) -> None:
        self.path, self.variant, self._tool = tool.path, tool.variant, tool
        self.scale = int(tool.variant.split()[-1].removesuffix("×"))
        self._graph = lru_cache(_KEPT_SIZES)(self._trace)

    @abstractmethod
    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]: ...

    def _enlarged(self, run: Run, graph: Graph, pixels: Floats) -> Floats:
        """For a network whose output has, for each pixel, the pixels that replace it."""
        return _shuffled(run(graph, {"pixels": pixels[None]})["output"][0], self.scale)

    def stage(self, width: int, height: int, memory: float = math.inf) -> UpscaleStage:
        """With less `memory`, in bytes, tiles are smaller.

        The planner could cut a large tile into bands instead, but is slow at so many layers.
        """
        seen = [-(-side // self.fold) for side in (height, width)]
        longest = self.tile_side
        while longest**2 * self.bytes_a_pixel > memory and longest > 1:
            longest = longest * 5 // 7  # half the area
        if math.prod(seen) <= longest**2:
            longest = max(seen)
        cuts = (_cuts(length, longest, self.overlap, self.multiple) for length in seen)
        (tile_height, rows), (tile_width, columns) = cuts
        graph = self._graph(tile_width, tile_height)
        fold, growth = self.fold, self.fold * self.scale

        def apply(run: Run, pixels: Bytes) -> Generator[None, None, Bytes]:
            margins = (0, -height % fold), (0, -width % fold), (0, 0)
            padded = np.pad(pixels, margins, "reflect")
            result = np.empty((len(padded) * self.scale, padded.shape[1] * self.scale, 3), np.uint8)
            for row, column in itertools.product(
                _widened(rows, self.fade), _widened(columns, self.fade)
            ):
                tile = padded[row.start * fold :, column.start * fold :]
                tile = tile[: tile_height * fold, : tile_width * fold]
                enlarged = self._enlarged(run, graph, to_floats(tile))
                kept = enlarged[
                    _supplied(row, growth, row.start), _supplied(column, growth, column.start)
                ]
                target = result[_supplied(row, growth), _supplied(column, growth)]
                fades = (2 * self.fade * growth * (cut.first > 0) for cut in (row, column))
                _fade_in(kept, target, *fades)
                _round_into(target, kept)
                yield
            return result[: height * self.scale, : width * self.scale]

        return UpscaleStage((graph,), len(rows) * len(columns), apply)

    def _trace(self, width: int, height: int) -> Graph:
        w = Weights(self._tool.tensors, used={"no_norm"})
        with self._tool.reporting_file_errors():
            outputs = self._network(w, placeholder("pixels", (1, height, width, 3 * self.fold**2)))
        self._tool.refuse_unread(w.used)
        return Graph("upscaler", outputs)


class _Rrdb(Upscaler):
    tile_side = 1056  # its tiles overlap widely, so a picture of a megapixel is taken whole
    #: The head works on 16 times as many pixels as the body, so it takes them in strips.
    _STRIP_LINES, _STRIP_OVERLAP = 96, 2

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self.fold, _ = rrdb_scales(tool.tensors, tool.tensors["conv_first.weight"].shape[1])
        # Each block reaches 15 pixels, but influence fades long before that: see CONTRIBUTING.md.
        blocks = len(Weights(tool.tensors).numbered("body"))
        self.overlap = min(15 * blocks + 4, round(27 * math.sqrt(blocks)))

    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]:
        features, growth = upscalers.rrdb_body(w, x), self.fold * self.scale
        lines, strips = _cuts(x.shape[1], self._STRIP_LINES, self._STRIP_OVERLAP)
        outputs = {}
        for strip in strips:
            enlarged = upscalers.rrdb_head(w, features.narrow(1, strip.start, lines))
            outputs[f"from line {strip.first}"] = enlarged
        require(enlarged.shape[1] == lines * growth, "its doubling layers are not numbered in turn")
        return outputs

    def _enlarged(self, run: Run, graph: Graph, pixels: Floats) -> Floats:
        fold, growth = self.fold, self.fold * self.scale
        height, width = len(pixels) // fold, pixels.shape[1] // fold
        folded = pixels.reshape(height, fold, width, fold, 3).transpose(0, 2, 4, 1, 3)
        outputs = run(graph, {"pixels": np.ascontiguousarray(folded).reshape(1, height, width, -1)})
        _, strips = _cuts(height, self._STRIP_LINES, self._STRIP_OVERLAP)
        return np.concatenate(
            [outputs[f"from line {s.first}"][0, _supplied(s, growth, s.start)] for s in strips]
        )


class _Compact(Upscaler):
    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        layers = Weights(tool.tensors).numbered("body")
        self.overlap = len(layers) // 2 + 1  # a pixel for each convolution

    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]:
        return {"output": upscalers.compact(w, x)}

    def _enlarged(self, run: Run, graph: Graph, pixels: Floats) -> Floats:
        output = run(graph, {"pixels": pixels[None]})["output"][0]
        return _shuffled(output + pixels.repeat(self.scale**2, axis=2), self.scale)


class _Span(Upscaler):
    overlap = 21  # a pixel for each convolution

    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]:
        return {"output": upscalers.span(w, x)}

    def _enlarged(self, run: Run, graph: Graph, pixels: Floats) -> Floats:
        if "no_norm" not in self._tool.tensors:
            pixels = (pixels - _MEAN_COLOUR) * np.float32(255)
        return super()._enlarged(run, graph, pixels)


class _RealPlksr(Upscaler):
    tile_side, overlap, fade = 1056, 64, 32

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self.bytes_a_pixel = max(20 * tool.tensors["feats.0.weight"].shape[0], self.bytes_a_pixel)

    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]:
        return {"output": plksr.real_plksr(w, x)}


class _Dat(Upscaler):
    tile_side, overlap, fade, multiple = 544, 32, 16, 32

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        width = tool.tensors["conv_first.weight"].shape[0]
        self.bytes_a_pixel = max(36 * width, 200 * self.scale**2)

    def _network(self, w: Weights, x: Tensor) -> Mapping[str, Tensor]:
        mean = derived("mean", (), (3 * self.scale**2,), lambda: _MEAN_COLOUR.repeat(self.scale**2))
        return {"output": dat.dat(w, x) + mean}

    def _enlarged(self, run: Run, graph: Graph, pixels: Floats) -> Floats:
        return super()._enlarged(run, graph, pixels - _MEAN_COLOUR)


_ARCHITECTURES: Mapping[str, Callable[[Tool], Upscaler]] = {
    "RRDB": _Rrdb,
    "Compact": _Compact,
    "SPAN": _Span,
    "RealPLKSR": _RealPlksr,
    "DAT": _Dat,
}


@kept_while_unchanged
def open_upscaler(source: Path | TensorFile) -> Upscaler:
    """Upscalers are small, so every layer and number is checked before any work."""
    tool = open_tool(source, "upscaler")
    upscaler = _ARCHITECTURES[tool.variant.split()[0]](tool)
    upscaler.stage(upscaler.fold, upscaler.fold)
    for name, tensor in tool.tensors.items():
        if not np.isfinite(tensor.array()).all():
            raise tool.damaged(f"{name} holds numbers that are not finite")
    return upscaler


def _cuts(length: int, longest: int, overlap: int, multiple: int = 1) -> tuple[int, list[_Cut]]:
    """The fewest equal tiles, and their length. Those at the ends overlap on one side only."""
    longest = max(longest, 3 * overlap)
    count = max(math.ceil((length - 2 * overlap) / (longest - 2 * overlap)), 1)
    size = math.ceil((length + 2 * overlap * (count - 1)) / count)
    size = min(size + -size % multiple, length)
    starts = [min(number * (size - 2 * overlap), length - size) for number in range(count)]
    edges = [0, *(start + overlap for start in starts[1:]), length]
    return size, list(map(_Cut, starts, edges, edges[1:]))


def _widened(cuts: list[_Cut], fade: int) -> list[_Cut]:
    end = cuts[-1].stop
    return [_Cut(at, first and first - fade, min(stop + fade, end)) for at, first, stop in cuts]


def _fade_in(tile: Floats, earlier: Bytes, lines: int, columns: int) -> None:
    """Changes that many of the tile's first lines and columns."""
    for count, new, old in (
        (columns, tile.swapaxes(0, 1), earlier.swapaxes(0, 1)),
        (lines, tile, earlier),
    ):
        share = (np.arange(count, dtype=np.float32)[:, None, None] + 0.5) / max(count, 1)
        new[:count] = new[:count].clip(0, 1) * share + to_floats(old[:count]) * (1 - share)


def _supplied(cut: _Cut, scale: int, origin: int = 0) -> slice:
    return slice((cut.first - origin) * scale, (cut.stop - origin) * scale)


def _shuffled(channels: Floats, scale: int) -> Floats:
    height, width, _ = channels.shape
    spread = channels.reshape(height, width, 3, scale, scale).transpose(0, 3, 1, 4, 2)
    return spread.reshape(height * scale, width * scale, 3)


def _round_into(target: Bytes, values: Floats) -> None:
    """A few lines at a time, which stay in the processor's cache."""
    for top in range(0, len(values), 16):
        target[top : top + 16] = to_bytes(values[top : top + 16])

"""Matrix products and convolutions in numpy, a tile of the output at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from calotype.arrays import Floats
from calotype.cpu import workers
from calotype.cpu.epilogue import Operands, finish
from calotype.cpu.workers import Piece, ranges
from calotype.graph.steps import Step, Window

#: Multiplications in a tile: enough to be worth a thread, few enough that Stop is prompt.
_LEAST_WORK, _MOST_WORK = 1 << 25, 1 << 32
_MOST_UNFOLDED = 1 << 21  # numbers, unless that leaves BLAS too few rows to pay for packing w
_ENOUGH_ROWS = 512


def matmul(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    if "window" in step.attributes:
        yield from _convolution(step, operands, out)
        return
    x, w = operands["x"], operands["w"]

    def tile(rows: slice, columns: slice) -> None:
        np.matmul(x[rows], w[columns].T, out=out[rows, columns])
        finish(step, operands, out, rows, columns)

    height, width = _tile(len(x), len(w), w.shape[1], 2 * workers.count())
    for corner in product(ranges(len(x), height), ranges(len(w), width)):
        yield partial(tile, *corner)


def _tile(rows: int, columns: int, depth: int, wanted: int) -> tuple[int, int]:
    """Halves the longer side, since BLAS repacks both operands for every tile."""
    most = min(max(rows * columns * depth / wanted, _LEAST_WORK), _MOST_WORK)
    while rows * columns * depth > most and rows * columns > 1:
        rows, columns = (-(-rows // 2), columns) if rows > columns else (rows, -(-columns // 2))
    return rows, columns


def _convolution(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    window: Window = step.attributes["window"]
    x, w = operands["x"], operands["w"]
    images = x.reshape(-1, window.stored_lines, window.stored_width, x.shape[1])
    pixels, depth = len(out) // len(images), w.shape[1]

    def tile(image: int, lines: slice, columns: slice) -> None:
        patches = _unfolded(window, images[image], lines, depth // 9)
        first = image * pixels + lines.start * window.output_width
        rows = slice(first, first + len(patches))
        np.matmul(patches, w[columns].T, out=out[rows, columns])
        finish(step, operands, out, rows, columns)

    height, width = _tile(pixels, len(w), depth, -(-2 * workers.count() // len(images)))
    height = min(height, max(_MOST_UNFOLDED // depth, _ENOUGH_ROWS))
    bands = ranges(window.output_lines, -(-height // window.output_width))
    for corner in product(range(len(images)), bands, ranges(len(w), width)):
        yield partial(tile, *corner)


def _unfolded(window: Window, image: Floats, lines: slice, channels: int) -> Floats:
    """One row for each output pixel of those lines: its 3×3 patch, padded to that many channels."""
    stride, shift = window.stride, int(window.upsampled)
    height = (lines.stop - lines.start - 1) * stride + 3
    width = (window.output_width - 1) * stride + 3
    top = (window.first_output_line + lines.start) * stride - window.padding
    seen = np.arange(max(top, 0), min(top + height, window.height))
    columns = np.arange(min(window.width, width - window.padding)) >> shift
    source = image[(seen >> shift) - window.first_stored_line]
    framed = np.zeros((height, width, channels), np.float32)
    inside = framed[seen[0] - top :, window.padding :][: len(seen), : len(columns)]
    inside[..., : image.shape[2]] = source[:, columns] if shift else source[:, : len(columns)]
    patches = np.lib.stride_tricks.sliding_window_view(framed, (3, 3), axis=(0, 1))
    return patches[::stride, ::stride].transpose(0, 1, 3, 4, 2).reshape(-1, 9 * channels)

"""Convolutions in numpy as they are defined: by unfolded patches, or channel by channel."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calotype.compiler.steps import Matmul, Window, round_up
from calotype.cpu import workers
from calotype.cpu.epilogue import epilogue_calls
from calotype.cpu.matmul import tile_size
from calotype.cpu.operands import Operands
from calotype.cpu.workers import BLOCK, Piece, in_turn, ranges, scratch
from calotype.system.arrays import Floats

_FEWEST_PIXELS = 512  # in a piece; with fewer, BLAS spends much of its time copying the weights
_MOST_UNFOLDED = 1 << 21  # numbers, where patches are so short that more pixels fit


def convolution(step: Matmul, window: Window, operands: Operands, out: Floats) -> Iterator[Piece]:
    images, w = images_of(window, operands[step.x]), operands[step.weight]
    depth, pixels = w.shape[1], len(out) // len(images)
    stride, side = window.stride, window.side

    def piece(some: slice, lines: slice, columns: slice) -> None:
        seen = framed(window, images[some], lines, depth // side**2)
        patches = sliding_window_view(seen, (side, side), axis=(1, 2))[:, ::stride, ::stride]
        patches = patches.transpose(0, 1, 2, 4, 5, 3)
        unfolded = scratch("patches", *patches.shape)
        unfolded[:] = patches
        first = some.start * pixels + lines.start * window.output_width
        rows = slice(first, first + patches.size // depth)
        np.matmul(unfolded.reshape(-1, depth), w[columns].T, out=out[rows, columns])
        in_turn(epilogue_calls(step, operands, out, rows, columns))()

    most = max(_MOST_UNFOLDED // depth, _FEWEST_PIXELS)
    height, width = tile_size(*step.sizes, most, workers.count())
    batches = ranges(len(images), max(height // pixels, 1))
    bands = ranges(window.output_lines, -(-height // window.output_width))
    for corner in product(batches, bands, ranges(len(w), width)):
        yield partial(piece, *corner)


def depthwise(step: Matmul, window: Window, operands: Operands, out: Floats) -> Iterator[Piece]:
    images, width, channels = images_of(window, operands[step.x]), window.output_width, out.shape[1]
    taps = operands[step.weight].reshape(3, 3, -1)[..., :channels]

    def piece(item: int, lines: slice) -> None:
        (seen,) = framed(window, images[item, None], lines, channels)
        above = item * window.output_lines
        rows = slice((above + lines.start) * width, (above + lines.stop) * width)
        patches = sliding_window_view(seen, (3, 3), axis=(0, 1))
        np.einsum("hwcyx,yxc->hwc", patches, taps, out=out[rows].reshape(-1, width, channels))
        in_turn(epilogue_calls(step, operands, out, rows))()

    bands = ranges(window.output_lines, max(BLOCK // (width * channels), 4))
    for corner in product(range(len(images)), bands):
        yield partial(piece, *corner)


def images_of(window: Window, x: Floats) -> Floats:
    return x.reshape(-1, window.stored_lines, window.stored_width, x.shape[1])


def framed(
    window: Window, images: Floats, lines: slice, channels: int, multiple: int = 1
) -> Floats:
    """What those output lines see, with zeros around it and up to a multiple of outputs."""
    stride, shift, left = window.stride, int(window.upsampled), window.padding
    outputs = lines.stop - lines.start, window.output_width
    height, width = ((count - 1) * stride + window.side for count in outputs)
    top = (window.first_output_line + lines.start) * stride - window.padding
    size = ((round_up(count, multiple) - 1) * stride + window.side for count in outputs)
    frame = scratch("sums", len(images), *size, channels)
    if window.wraps:
        seen = np.arange(top, top + height) % window.height >> shift
        columns = (np.arange(width) - left) % window.width >> shift
        source = images[:, (seen - window.first_stored_line) % window.whole_lines]
        frame[:] = 0
        frame[:, :height, :width, : images.shape[3]] = source[:, :, columns]
        return frame
    first, last = max(top, 0), min(top + height, window.height)
    right = min(window.width + left, width)
    frame[:, : first - top] = frame[:, last - top :] = frame[..., images.shape[3] :] = 0
    frame[:, :, :left] = frame[:, :, right:] = 0
    inside = frame[:, first - top : last - top, left:right, : images.shape[3]]
    for y, x in product(range(1 + shift), repeat=2):
        target = inside[:, y :: 1 + shift, x :: 1 + shift]
        source = images[:, (first + y >> shift) - window.first_stored_line :]
        target[:] = source[:, : target.shape[1], : target.shape[2]]
    return frame

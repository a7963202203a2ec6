"""Convolutions in numpy: Winograd's method where it pays, and unfolded patches elsewhere."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calotype.compiler.steps import Matmul, Window, round_up
from calotype.cpu.matmul import Operands, finish, tile_size
from calotype.cpu.workers import BLOCK, Piece, ranges
from calotype.system.arrays import Floats

#: Pixels in a piece. With fewer, preparing the weights takes much of the time.
_UNFOLDED_PIXELS, _WINOGRAD_PIXELS = 512, 2048
_MOST_UNFOLDED = 1 << 21  # numbers, where patches are so short that more pixels fit
_WINOGRAD_FROM_PIXELS, _WINOGRAD_FROM_CHANNELS = 512, 64
_CHANNELS_AT_ONCE = 320
#: With so few squares the weights are most of the work, so a few outputs' stay in the cache.
_FEW_SQUARES, _FEW_OUTPUTS = 32, 32


def convolution(step: Matmul, window: Window, operands: Operands, out: Floats) -> Iterator[Piece]:
    x, w = operands[step.x], operands[step.weight]
    images = x.reshape(-1, window.stored_lines, window.stored_width, x.shape[1])
    depth, pixels = w.shape[1], len(out) // len(images)
    by_winograd = (
        (window.stride, window.side) == (1, 3)
        and len(out) >= _WINOGRAD_FROM_PIXELS
        and min(x.shape[1], len(w)) >= _WINOGRAD_FROM_CHANNELS
    )
    multiple = 4 if by_winograd else 1

    def piece(some: slice, lines: slice, columns: slice) -> None:
        framed = _framed(window, images[some], lines, depth // window.side**2, multiple)
        if by_winograd:
            sums = _winograd(framed, w[columns])
        else:
            sums = _unfolded(framed, w[columns], window.stride, window.side)
        sums = sums[:, : lines.stop - lines.start, : window.output_width]
        first = some.start * pixels + lines.start * window.output_width
        rows = slice(first, first + sums[..., 0].size)
        out[rows, columns].reshape(sums.shape)[:] = sums
        finish(step.epilogue, operands, out, rows, columns)

    most = _WINOGRAD_PIXELS if by_winograd else max(_MOST_UNFOLDED // depth, _UNFOLDED_PIXELS)
    height, width = tile_size(len(out), len(w), depth, most, tallness=8 if by_winograd else 1)
    batches = ranges(len(images), max(height // pixels, 1))
    bands = ranges(window.output_lines, round_up(-(-height // window.output_width), multiple))
    for corner in product(batches, bands, ranges(len(w), width)):
        yield partial(piece, *corner)


def depthwise(step: Matmul, window: Window, operands: Operands, out: Floats) -> Iterator[Piece]:
    x, width, channels = operands[step.x], window.output_width, out.shape[1]
    images = x.reshape(-1, 1, window.stored_lines, window.stored_width, channels)
    taps = operands[step.weight].reshape(3, 3, -1)[..., :channels]

    def piece(item: int, lines: slice) -> None:
        framed = _framed(window, images[item], lines, channels, 1)[0]
        above = item * window.output_lines
        rows = slice((above + lines.start) * width, (above + lines.stop) * width)
        patches = sliding_window_view(framed, (3, 3), axis=(0, 1))
        np.einsum("hwcyx,yxc->hwc", patches, taps, out=out[rows].reshape(-1, width, channels))
        finish(step.epilogue, operands, out, rows)

    bands = ranges(window.output_lines, max(BLOCK // (width * channels), 4))
    for corner in product(range(len(images)), bands):
        yield partial(piece, *corner)


def _framed(window: Window, images: Floats, lines: slice, channels: int, multiple: int) -> Floats:
    """What those output lines see, with zeros around it and up to a multiple of outputs."""
    stride, shift = window.stride, int(window.upsampled)
    outputs = lines.stop - lines.start, window.output_width
    height, width = ((count - 1) * stride + window.side for count in outputs)
    top = (window.first_output_line + lines.start) * stride - window.padding
    size = ((round_up(count, multiple) - 1) * stride + window.side for count in outputs)
    framed = np.zeros((len(images), *size, channels), np.float32)
    if window.wraps:
        seen = np.arange(top, top + height) % window.height >> shift
        columns = (np.arange(width) - window.padding) % window.width >> shift
        source = images[:, (seen - window.first_stored_line) % window.whole_lines]
        framed[:, :height, :width, : images.shape[3]] = source[:, :, columns]
        return framed
    seen = np.arange(max(top, 0), min(top + height, window.height))
    columns = np.arange(min(window.width, width - window.padding)) >> shift
    inside = framed[:, seen[0] - top :, window.padding :, : images.shape[3]]
    source = images[:, (seen >> shift) - window.first_stored_line]
    source = source[:, :, columns] if shift else source[:, :, : len(columns)]
    inside[:, : len(seen), : len(columns)] = source
    return framed


def _unfolded(framed: Floats, w: Floats, stride: int, side: int) -> Floats:
    patches = sliding_window_view(framed, (side, side), axis=(1, 2))[:, ::stride, ::stride]
    sums: Floats = patches.transpose(0, 1, 2, 4, 5, 3).reshape(-1, w.shape[1]) @ w.T
    return sums.reshape(*patches.shape[:3], len(w))


def _transforms() -> list[Floats]:
    """Of a 6×6 patch, a 3×3 kernel and the 36 products, for 4×4 outputs.

    Polynomials are evaluated at five points and at infinity. These points keep the error within a
    few times that of f32 itself.
    """
    points = np.array([0, 2**-0.5, -(2**-0.5), 2**0.5, -(2**0.5)])

    def evaluation(terms: int) -> Floats:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis]


_OF_PATCH, _OF_KERNEL, _OF_PRODUCTS = _transforms()


def _winograd(framed: Floats, w: Floats) -> Floats:
    """A square of 16 outputs takes 36 multiplications a channel in place of 144."""
    squares = sliding_window_view(framed, (6, 6), axis=(1, 2))[:, ::4, ::4]
    images, down, across, channels = squares.shape[:4]
    squares, kernels = squares.transpose(4, 5, 0, 1, 2, 3), w.reshape(len(w), 9, channels)
    count = images * down * across
    sums = np.empty((36, count, len(w)), np.float32)
    for some in ranges(channels, _CHANNELS_AT_ONCE):
        patches = (_OF_PATCH @ squares[..., some].reshape(36, -1)).reshape(36, count, -1)
        for columns in ranges(len(w), _FEW_OUTPUTS if count <= _FEW_SQUARES else len(w)):
            weights = (_OF_KERNEL @ kernels[columns, :, some]).transpose(1, 2, 0)
            if some.start:
                sums[..., columns] += patches @ weights
            else:
                np.matmul(patches, weights, out=sums[..., columns])
    outputs = (_OF_PRODUCTS @ sums.reshape(36, -1)).reshape(4, 4, images, down, across, len(w))
    return outputs.transpose(2, 3, 0, 4, 1, 5).reshape(images, 4 * down, 4 * across, len(w))

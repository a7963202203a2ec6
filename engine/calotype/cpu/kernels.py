"""Every kind of step in numpy. These are also the reference for the GPU's kernels."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from calotype.compiler.steps import (
    Affine,
    Assemble,
    Attention,
    CachedAttention,
    Kron,
    Map,
    Matmul,
    Merge,
    Moments,
    Norm,
    Pool,
    Rope,
    Sample,
    Step,
    View,
    round_up,
)
from calotype.cpu.attention import attention, cached_attention, merge
from calotype.cpu.convolution import convolution, depthwise
from calotype.cpu.epilogue import Finish
from calotype.cpu.matmul import few_rows, linear
from calotype.cpu.operands import Operands, copy
from calotype.cpu.sampling import sample
from calotype.cpu.winograd import winograd
from calotype.cpu.workers import Piece, by_rows, scratch
from calotype.graph.tensor import OCTET
from calotype.system.arrays import Floats


def assemble(step: Assemble, operands: Operands, out: Floats) -> Iterator[Piece]:
    def place(view: View, target: Floats, column: int, rows: slice) -> None:
        part, target = operands.rows(view, rows), target[rows]
        if step.taps == 1:
            copy(part, target[:, column : column + part.shape[1]])
            return
        part = copy(part, scratch("weights", *part.shape))
        inputs = part.shape[1] // step.taps
        taps = target.reshape(len(part), step.taps, -1)
        taps[:, :, :inputs] = part.reshape(len(part), inputs, step.taps).transpose(0, 2, 1)
        taps[:, :, inputs:] = 0

    for view, row, column in step.parts:
        yield from by_rows(partial(place, view, out[row:], column), view.rows, view.columns)


def map_(step: Map, operands: Operands, out: Floats) -> Iterator[Piece]:
    return by_rows(partial(Finish(step.epilogue, operands, out), x=operands[step.x]), *out.shape)


def matmul(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    if window := step.window:
        kernel = depthwise if step.depthwise else winograd if window.winograd else convolution
        return kernel(step, window, operands, out)
    return (few_rows if step.few_rows else linear)(step, operands, out)


def read_by_rows(step: Step) -> tuple[View, ...]:
    """The operands that its kernel takes only through `Operands.rows`."""
    if isinstance(step, Matmul) and (step.few_rows or (step.window and step.window.winograd)):
        return (step.weight,)
    return step.operands if isinstance(step, Assemble) else ()


def norm(step: Norm, operands: Operands, out: Floats) -> Iterator[Piece]:
    width = step.width
    shares = np.full(width, 1 / width, np.float32)
    finish = Finish(step.epilogue, operands, out)

    def work(rows: slice) -> None:
        shape = rows.stop - rows.start, -1, width
        x, normed = operands[step.x][rows].reshape(shape), out[rows].reshape(shape)
        if step.centre:
            x = np.subtract(x, np.vecdot(x, shares)[..., None], out=normed)
        variance = np.vecdot(x, x)[..., None] / np.float32(width)
        np.multiply(x, 1 / np.sqrt(variance + np.float32(step.eps)), out=normed)
        finish(rows)

    return by_rows(work, *out.shape)


def moments(step: Moments, operands: Operands, out: Floats) -> Iterator[Piece]:
    items, channels = step.items, operands[step.x].shape[1]
    squares = round_up(channels, OCTET)
    out[:] = operands[step.carry] if step.carry else 0
    images = np.split(operands[step.x], items)
    chunks = [chunk for image in images for chunk in np.array_split(image, len(out) // items)]

    def work(rows: slice) -> None:
        for chunk, row in zip(chunks[rows], out[rows], strict=True):
            row[:channels] += chunk.sum(0)
            row[squares : squares + channels] += np.einsum("rc,rc->c", chunk, chunk)

    return by_rows(work, len(out), chunks[0].size)


def affine(step: Affine, operands: Operands, out: Floats) -> None:
    channels, groups = step.weight.columns, step.groups
    size = channels // groups
    sums = (
        operands[step.moments].reshape(len(out), -1, 2, out.shape[1] // 2).sum(1, dtype=np.float64)
    )
    means = sums[..., :channels].reshape(len(out), 2, groups, size).mean(-1)
    mean, square = np.repeat(means / step.pixels, size, -1).transpose(1, 0, 2)
    mean = mean * step.centre
    scale = operands[step.weight] / np.sqrt(np.maximum(square - mean**2, 0) + step.eps)
    out[:, :channels] = scale
    out[:, out.shape[1] // 2 :][:, :channels] = operands[step.bias] - mean * scale


def rope(step: Rope, operands: Operands, out: Floats) -> Iterator[Piece]:
    cos, sin = operands[step.cos], operands[step.sin]
    tokens, width = cos.shape
    first, second = slice(width // 2), slice(width // 2, None)
    if step.interleaved:
        first, second = slice(0, None, 2), slice(1, None, 2)

    def work(rows: slice) -> None:
        places = np.arange(rows.start, rows.stop) % tokens
        x = operands[step.x][rows].reshape(len(places), -1, width)
        turned = np.empty_like(x)
        turned[..., first], turned[..., second] = -x[..., second], x[..., first]
        rotated = x * cos[places, None] + turned * sin[places, None]
        out[rows] = rotated.reshape(len(places), -1)

    return by_rows(work, *out.shape)


def kron(step: Kron, operands: Operands, out: Floats) -> None:
    rows = np.arange(len(out)) + step.first_row
    left, right = np.divmod(rows, step.right.rows)
    out[:] = (operands[step.left][left, :, None] * operands[step.right][right, None]).reshape(
        out.shape
    )


def pool(step: Pool, operands: Operands, out: Floats) -> None:
    x = operands[step.x]
    if step.weights:
        width, weights = out.shape[1], operands[step.weights]
        heads = (slice(first, first + width) for first in range(0, len(out), width))
        sums = np.concatenate([weights[:, head].T @ x[:, head] for head in heads])
    else:
        sums = x.sum(0, np.float64)
    out[:] = sums * step.scale + (operands[step.carry] if step.carry else 0)


#: The light ones do their work at once; the others give pieces for the workers.
KERNELS: Mapping[type[Step], Callable[[Any, Operands, Floats], Iterable[Piece] | None]] = {
    Assemble: assemble,
    Map: map_,
    Matmul: matmul,
    Norm: norm,
    Moments: moments,
    Affine: affine,
    Attention: attention,
    CachedAttention: cached_attention,
    Merge: merge,
    Rope: rope,
    Kron: kron,
    Pool: pool,
    Sample: sample,
}

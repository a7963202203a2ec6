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
)
from calotype.cpu.attention import attention, cached_attention, merge
from calotype.cpu.convolution import convolution, depthwise
from calotype.cpu.epilogue import epilogue_calls
from calotype.cpu.matmul import few_rows, linear
from calotype.cpu.operands import Operands, copy, read_at_once
from calotype.cpu.sampling import sample
from calotype.cpu.winograd import winograd
from calotype.cpu.workers import Piece, barrier, by_rows, in_turn, row_ranges, scratch
from calotype.system.arrays import Floats

#: It gives a step's pieces. Only they read the operands, so they can be run again and again.
Kernel = Callable[[Any, Operands, Floats], Iterable[Piece]]


def assemble(step: Assemble, operands: Operands, out: Floats) -> Iterator[Piece]:
    def place(view: View, target: Floats, column: int, rows: slice) -> None:
        part = operands.rows(view, rows)
        if step.taps == 1:
            copy(part, target[:, column : column + part.shape[1]])
            return
        part = copy(part, scratch("weights", *part.shape))
        inputs = part.shape[1] // step.taps
        taps = target.reshape(len(part), step.taps, -1)
        taps[:, :, :inputs] = part.reshape(len(part), inputs, step.taps).transpose(0, 2, 1)
        taps[:, :, inputs:] = 0

    for view, row, column in step.parts:
        for rows in row_ranges(view.rows, view.columns, read_at_once(view)):
            yield partial(place, view, out[row:][rows], column, rows)


def map_(step: Map, operands: Operands, out: Floats) -> Iterator[Piece]:
    for rows in row_ranges(*out.shape):
        yield in_turn(epilogue_calls(step, operands, out, rows))


def matmul(step: Matmul, operands: Operands, out: Floats) -> Iterator[Piece]:
    if window := step.window:
        kernel = depthwise if step.depthwise else winograd if window.winograd else convolution
        return kernel(step, window, operands, out)
    return (few_rows if step.few_rows else linear)(step, operands, out)


def read_by_rows(step: Step) -> tuple[View, ...]:
    """The operands that its kernel takes only through `Operands.rows`."""
    if isinstance(step, Matmul) and (step.few_rows or _by_winograd(step)):
        return (step.weight,)
    return step.operands if isinstance(step, Assemble) else ()


def shares_scratch(step: Step) -> bool:
    """Whether its pieces hold memory that lasts only for one run."""
    return isinstance(step, Attention) or _by_winograd(step)


def _by_winograd(step: Step) -> bool:
    return isinstance(step, Matmul) and step.window is not None and step.window.winograd


def norm(step: Norm, operands: Operands, out: Floats) -> Iterator[Piece]:
    width = step.width
    shares = np.full(width, 1 / width, np.float32)

    def normalise(x: Floats, normed: Floats) -> None:
        if step.centre:
            x = np.subtract(x, np.vecdot(x, shares)[..., None], normed)
        variance = np.vecdot(x, x)[..., None] / width
        np.multiply(x, (variance + step.eps) ** -0.5, normed)

    for rows in row_ranges(*out.shape):
        runs = (x[rows].reshape(rows.stop - rows.start, -1, width) for x in (operands[step.x], out))
        yield in_turn([partial(normalise, *runs), *epilogue_calls(step, operands, out, rows)])


def moments(step: Moments, operands: Operands, out: Floats) -> Iterator[Piece]:
    items, channels = step.items, step.x.columns
    images = operands[step.x].reshape(items, -1, channels)
    totals = out.reshape(items, -1, 2, out.shape[1] // 2)[..., :channels]
    count, rest = totals.shape[1], images.shape[1] % totals.shape[1]
    equal = images[:, rest:].reshape(items, count, -1, channels)

    def add(chunks: Floats, sums: Floats, squares: Floats) -> None:
        sums += np.einsum("ikpc->ikc", chunks)
        squares += np.einsum("ikpc,ikpc->ikc", chunks, chunks)

    yield partial(np.copyto, out, operands[step.carry] if step.carry else 0)
    yield barrier
    if rest:
        yield partial(add, images[:, :rest, None], *np.moveaxis(totals[:, :rest], 2, 0))
        yield barrier
    for some in row_ranges(count, equal[:, 0].size):
        yield partial(add, equal[:, some], *np.moveaxis(totals[:, some], 2, 0))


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


def rope(step: Rope, operands: Operands, out: Floats) -> list[Piece]:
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


def _in_one_piece(light: Callable[[Any, Operands, Floats], None]) -> Kernel:
    return lambda step, operands, out: [partial(light, step, operands, out)]


KERNELS: Mapping[type[Step], Kernel] = {
    Assemble: assemble,
    Map: map_,
    Matmul: matmul,
    Norm: norm,
    Moments: moments,
    Affine: _in_one_piece(affine),
    Attention: attention,
    CachedAttention: _in_one_piece(cached_attention),
    Merge: _in_one_piece(merge),
    Rope: rope,
    Kron: _in_one_piece(kron),
    Pool: _in_one_piece(pool),
    Sample: sample,
}

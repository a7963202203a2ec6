"""Every kind of step in numpy. These are also the reference for the GPU's kernels."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from calotype.arrays import Floats
from calotype.compiler.steps import Step, round_up
from calotype.cpu.attention import attention, merge
from calotype.cpu.convolution import convolution
from calotype.cpu.epilogue import Operands, finish
from calotype.cpu.products import linear
from calotype.cpu.workers import Piece, by_rows
from calotype.graph.tensor import OCTET


def assemble(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    def place(part: Floats, target: Floats, column: int, rows: slice) -> None:
        part, target = part[rows], target[rows]
        if step.attributes["taps"] == 1:
            target[:, column : column + part.shape[1]] = part
            return
        inputs = part.shape[1] // 9
        taps = target.reshape(len(part), 9, -1)
        taps[:, :, :inputs] = part.reshape(len(part), inputs, 9).transpose(0, 2, 1)
        taps[:, :, inputs:] = 0

    for part, (row, column) in zip(operands.values(), step.attributes["corners"], strict=True):
        yield from by_rows(partial(place, part, out[row:], column), *part.shape)


def map_(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    def work(rows: slice) -> None:
        out[rows] = operands["x"][rows]
        finish(step, operands, out, rows)

    return by_rows(work, *out.shape)


def matmul(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    return (convolution if "window" in step.attributes else linear)(step, operands, out)


def norm(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    width = step.attributes["width"]

    def work(rows: slice) -> None:
        shape = rows.stop - rows.start, -1, width
        x, normed = operands["x"][rows].reshape(shape), out[rows].reshape(shape)
        if step.attributes["centre"]:
            x = np.subtract(x, x.mean(-1, keepdims=True), out=normed)
        variance = np.einsum("rhc,rhc->rh", x, x)[..., None] / np.float32(width)
        np.multiply(x, 1 / np.sqrt(variance + np.float32(step.attributes["eps"])), out=normed)
        finish(step, operands, out, rows)

    return by_rows(work, *out.shape)


def moments(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    items, channels = step.attributes["items"], operands["x"].shape[1]
    squares = round_up(channels, OCTET)
    out[:] = operands.get("carry", 0)
    images = np.split(operands["x"], items)
    chunks = [chunk for image in images for chunk in np.array_split(image, len(out) // items)]

    def work(rows: slice) -> None:
        for chunk, row in zip(chunks[rows], out[rows], strict=True):
            row[:channels] += chunk.sum(0)
            row[squares : squares + channels] += np.einsum("rc,rc->c", chunk, chunk)

    return by_rows(work, len(out), chunks[0].size)


def affine(step: Step, operands: Operands, out: Floats) -> None:
    channels, groups = step.attributes["channels"], step.attributes["groups"]
    size = channels // groups
    sums = operands["x"].reshape(len(out), -1, 2, out.shape[1] // 2).sum(1, dtype=np.float64)
    means = sums[..., :channels].reshape(len(out), 2, groups, size).mean(-1)
    mean, square = np.repeat(means / step.attributes["pixels"], size, -1).transpose(1, 0, 2)
    mean = mean * step.attributes["centre"]
    scale = operands["w"] / np.sqrt(np.maximum(square - mean**2, 0) + step.attributes["eps"])
    out[:, :channels] = scale
    out[:, out.shape[1] // 2 :][:, :channels] = operands["v"] - mean * scale


def rope(step: Step, operands: Operands, out: Floats) -> Iterator[Piece]:
    tokens, width = operands["w"].shape
    first, second = slice(width // 2), slice(width // 2, None)
    if step.attributes["interleaved"]:
        first, second = slice(0, None, 2), slice(1, None, 2)

    def work(rows: slice) -> None:
        places = np.arange(rows.start, rows.stop) % tokens
        x = operands["x"][rows].reshape(len(places), -1, width)
        turned = np.empty_like(x)
        turned[..., first], turned[..., second] = -x[..., second], x[..., first]
        rotated = x * operands["w"][places, None] + turned * operands["v"][places, None]
        out[rows] = rotated.reshape(len(places), -1)

    return by_rows(work, *out.shape)


def kron(step: Step, operands: Operands, out: Floats) -> None:
    rows = np.arange(len(out)) + step.attributes.get("first_row", 0)
    left, right = np.divmod(rows, len(operands["w"]))
    out[:] = (operands["x"][left, :, None] * operands["w"][right, None]).reshape(out.shape)


#: The light ones do their work at once; the others give pieces for the workers.
KERNELS: Mapping[str, Callable[[Step, Operands, Floats], Iterable[Piece] | None]] = {
    kernel.__name__.rstrip("_"): kernel
    for kernel in (assemble, map_, matmul, norm, moments, affine, attention, merge, rope, kron)
}

"""Every kind of step in numpy. These are also the reference for the GPU's kernels."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from calotype.arrays import Floats
from calotype.cpu.epilogue import finish
from calotype.graph.steps import Step, Window, round_up
from calotype.graph.tensor import OCTET

Operands = Mapping[str, Floats]
#: The slow kernels yield between blocks, which is where a job can be stopped.
Blocks = Iterator[None]

#: Temporaries are kept to about this many numbers, so that they stay in the cache.
_BLOCK = 1 << 20
_PRODUCTS_AT_ONCE, _FEWEST_ROWS = 1 << 32, 256


def assemble(step: Step, operands: Operands, out: Floats) -> None:
    for part, (row, column) in zip(operands.values(), step.attributes["corners"], strict=True):
        rows = out[row : row + len(part)]
        if step.attributes["taps"] == 1:
            rows[:, column : column + part.shape[1]] = part
            continue
        inputs = part.shape[1] // 9
        taps = rows.reshape(len(part), 9, -1)
        taps[:, :, :inputs] = part.reshape(len(part), inputs, 9).transpose(0, 2, 1)
        taps[:, :, inputs:] = 0


def map_(step: Step, operands: Operands, out: Floats) -> None:
    out[:] = operands["x"]
    finish(step, operands, out)


def matmul(step: Step, operands: Operands, out: Floats) -> Blocks:
    x, w = operands["x"], operands["w"]
    if "window" in step.attributes:
        yield from _convolve(step.attributes["window"], x, w, out)
    else:
        rows = max(_PRODUCTS_AT_ONCE // w.size, _FEWEST_ROWS)
        for start in range(0, len(x), rows):
            np.matmul(x[start : start + rows], w.T, out=out[start : start + rows])
            yield
    finish(step, operands, out)


def _convolve(window: Window, x: Floats, w: Floats, out: Floats) -> Blocks:
    """A few lines at a time: unfold their patches, then one product."""
    channels, stride, shift = x.shape[1], window.stride, int(window.upsampled)
    images = x.reshape(-1, window.stored_lines, window.stored_width, channels)
    outputs = out.reshape(len(images), -1, out.shape[1])
    # Enough rows that BLAS does not spend its time packing the weights.
    lines = max(-(-max(_BLOCK // w.shape[1], 1024) // window.output_width), 1)
    width = (window.output_width - 1) * stride + 3
    columns = np.arange(min(window.width, width - window.padding)) >> shift
    for image, output in zip(images, outputs, strict=True):
        for start in range(0, window.output_lines, lines):
            count = min(lines, window.output_lines - start)
            top = (window.first_output_line + start) * stride - window.padding
            seen = np.arange(max(top, 0), min(top + (count - 1) * stride + 3, window.height))
            source = image[(seen >> shift) - window.first_stored_line]
            framed = np.zeros(((count - 1) * stride + 3, width, w.shape[1] // 9), np.float32)
            inside = framed[seen[0] - top :, window.padding :][: len(seen), : len(columns)]
            inside[..., :channels] = source[:, columns] if shift else source[:, : len(columns)]
            patches = np.lib.stride_tricks.sliding_window_view(framed, (3, 3), axis=(0, 1))
            unfolded = patches[::stride, ::stride].transpose(0, 1, 3, 4, 2).reshape(-1, w.shape[1])
            first = start * window.output_width
            np.matmul(unfolded, w.T, out=output[first : first + len(unfolded)])
            yield


def norm(step: Step, operands: Operands, out: Floats) -> None:
    width = step.attributes["width"]
    x, normed = operands["x"].reshape(len(out), -1, width), out.reshape(len(out), -1, width)
    if step.attributes["centre"]:
        x = np.subtract(x, x.mean(-1, keepdims=True), out=normed)
    variance = np.einsum("rhc,rhc->rh", x, x)[..., None] / np.float32(width)
    np.multiply(x, 1 / np.sqrt(variance + np.float32(step.attributes["eps"])), out=normed)
    finish(step, operands, out)


def moments(step: Step, operands: Operands, out: Floats) -> None:
    items, channels = step.attributes["items"], operands["x"].shape[1]
    squares = round_up(channels, OCTET)
    out[:] = operands.get("carry", 0)
    for image, sums in zip(np.split(operands["x"], items), np.split(out, items), strict=True):
        for chunk, row in zip(np.array_split(image, len(sums)), sums, strict=True):
            row[:channels] += chunk.sum(0)
            row[squares : squares + channels] += np.einsum("rc,rc->c", chunk, chunk)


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


def attention(step: Step, operands: Operands, out: Floats) -> Blocks:
    settings = step.attributes
    items, width = settings["items"], settings["width"]
    heads = operands["x"].shape[1] // width

    def by_head(x: Floats) -> Floats:
        return x.reshape(items, len(x) // items, -1, width).transpose(0, 2, 1, 3)

    q, k, v = (by_head(operands[name]) for name in "xwv")
    result = by_head(out[:, : heads * width])
    keys = np.arange(k.shape[2]) + settings.get("first_key", 0)
    block = max(_BLOCK // 2 // len(keys), 128)
    room = np.empty((min(block, q.shape[2]), len(keys)), np.float32)
    # Scores are clamped because subnormal weights would slow the product down many times.
    lowest = np.full(len(keys), -60, np.float32)
    for item, head in np.ndindex(items, heads):
        shared = item, head * k.shape[1] // heads
        scaled_keys = np.multiply(k[shared].T, np.float32(settings["scale"]), order="C")
        # A column of ones makes the product sum the weights too.
        values = np.pad(v[shared], [(0, 0), (0, 1)], constant_values=1)
        for start in range(0, q.shape[2], block):
            rows = slice(start, start + block)
            scores = np.matmul(q[item, head, rows], scaled_keys, out=room[: q.shape[2] - start])
            queries = np.arange(len(scores))[:, None] + start + settings.get("first_query", 0)
            if "key_bias" in operands:
                scores += operands["key_bias"][0, keys]
            if "offset_bias" in operands:
                scores += operands["offset_bias"][head, keys - queries + settings["queries"] - 1]
            if settings["causal"]:
                scores[keys > queries] = -1e30
            top = scores.max(1, keepdims=True)
            scores -= top
            sums = np.exp(np.maximum(scores, lowest, out=scores), out=scores) @ values
            total = sums[:, -1:]
            result[item, head, rows] = sums[:, :-1] / total
            if settings.get("partial"):
                weight = (top + np.log(total)) / np.log(2)
                out[rows, heads * width + head * OCTET :][:, :OCTET] = weight
            yield


def merge(step: Step, operands: Operands, out: Floats) -> None:
    """Partial results end in an octet a head: log2 of the sum of its softmax weights."""
    width = step.attributes["width"]
    end = operands["x"].shape[1] // (width + OCTET) * width
    total = np.logaddexp2(operands["x"][:, end:], operands["w"][:, end:])
    share = np.repeat(np.exp2(operands["w"][:, end:] - total)[:, ::OCTET], width, axis=1)
    out[:, :end] = operands["x"][:, :end] * (1 - share) + operands["w"][:, :end] * share
    out[:, end:] = total[:, : out.shape[1] - end]


def rope(step: Step, operands: Operands, out: Floats) -> None:
    tokens, width = operands["w"].shape
    x = operands["x"].reshape(len(out) // tokens, tokens, -1, width)
    first, second = slice(width // 2), slice(width // 2, None)
    if step.attributes["interleaved"]:
        first, second = slice(0, None, 2), slice(1, None, 2)
    turned = np.empty_like(x)
    turned[..., first], turned[..., second] = -x[..., second], x[..., first]
    out[:] = (x * operands["w"][:, None] + turned * operands["v"][:, None]).reshape(out.shape)


def kron(step: Step, operands: Operands, out: Floats) -> None:
    rows = np.arange(len(out)) + step.attributes.get("first_row", 0)
    left, right = np.divmod(rows, len(operands["w"]))
    out[:] = (operands["x"][left, :, None] * operands["w"][right, None]).reshape(out.shape)


KERNELS: Mapping[str, Callable[[Step, Operands, Floats], Blocks | None]] = {
    kernel.__name__.rstrip("_"): kernel
    for kernel in (assemble, map_, matmul, norm, moments, affine, attention, merge, rope, kron)
}

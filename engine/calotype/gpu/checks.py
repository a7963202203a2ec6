"""Small problems with known answers, which a tile must get right before it is timed or used.

Their sizes are ragged, and span more than one tile in every direction.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.builder import HEADROOM
from calotype.compiler.steps import (
    Assemble,
    AssemblyPart,
    Attention,
    DType,
    Epilogue,
    Matmul,
    Value,
    Window,
)
from calotype.formats.quantise import encode
from calotype.formats.rotation import rotated
from calotype.gpu import dispatches
from calotype.gpu.attention import attention
from calotype.gpu.attention_tiles import AttentionTile, PortableAttention
from calotype.gpu.matmul_tiles import MatmulTile
from calotype.gpu.matmuls import tiled_matmul
from calotype.gpu.rotation import for_device
from calotype.gpu.shaders import Dispatch
from calotype.gpu.trials import Trials
from calotype.system.arrays import Floats


class Check(NamedTuple):
    dispatch: Dispatch
    inputs: Mapping[Value, NDArray[Any]]
    expected: Floats
    tolerance: float  # as a share of the largest number expected

    def specialised(self) -> "Check":
        return self._replace(dispatch=self.dispatch.specialised())

    def error(self, trials: Trials) -> float:
        result = trials.result(self.dispatch, self.inputs)[:, : self.expected.shape[1]]
        return float(np.abs(result - self.expected).max() / np.abs(self.expected).max())

    def passes(self, trials: Trials) -> bool:
        return trials.compiles(self.dispatch) and self.error(trials) <= self.tolerance


class _Operands:
    """Makes each operand together with its stored form."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.inputs: dict[Value, NDArray[Any]] = {}

    def add(
        self, numbers: NDArray[Any], dtype: DType = DType.F16, headroom: int = 0
    ) -> tuple[Value, Floats]:
        """The value, and its numbers once they are stored."""
        value = Value(numbers.shape[0], numbers.shape[1], dtype, headroom=headroom)
        stored = np.ldexp(numbers.astype(np.float32), -headroom)
        self.inputs[value] = encode(stored.reshape(-1), value.encoding)
        stored = value.encoding.decode(self.inputs[value]).reshape(numbers.shape)
        return value, np.ldexp(stored, headroom)


def matmul_check(tile: MatmulTile) -> Check:
    if tile.patch:
        return convolution_check(tile)
    operands, dtype = _Operands(), DType.I8 if tile.eight_bit else DType.F16
    normal = operands.random.standard_normal
    rows, columns, depth = tile.rows + 19, tile.columns + 24, 2 * tile.depth + 16
    sizes = normal((rows, 1))
    if tile.half:  # the last tiles overflow, and must begin again
        sizes[tile.rows :] *= 200
    x, xs = operands.add(normal((rows, depth)) * sizes, dtype)
    w, ws = operands.add(normal((columns, depth)) * normal((columns, 1)), dtype)
    bias, biases = operands.add(normal((1, columns)))
    dispatch = tiled_matmul(biased_matmul(x, w, bias), tile)
    return Check(dispatch, operands.inputs, xs @ ws.T + biases, _tolerance(tile))


def convolution_check(tile: MatmulTile) -> Check:
    operands = _Operands()
    normal = operands.random.standard_normal
    width, channels = (19, 2 * tile.depth) if tile.patch else (9, 24)
    height, outputs = tile.rows // 8 + 2, tile.columns + 8
    x, xs = operands.add(normal((height * width, channels)))
    w, ws = operands.add(normal((outputs, 9 * channels)))
    framed = np.pad(xs.reshape(height, width, channels), [(1, 1), (1, 1), (0, 0)])
    taps = [framed[y : y + height, x : x + width] for y in range(3) for x in range(3)]
    expected = np.concatenate(taps, axis=-1).reshape(x.rows, -1) @ ws.T
    bias, biases = operands.add(normal((1, outputs)))
    step = biased_matmul(x, w, bias, width)
    return Check(tiled_matmul(step, tile), operands.inputs, expected + biases, _tolerance(tile))


def biased_matmul(x: Value, w: Value, bias: Value, width: int = 0) -> Matmul:
    """With a `width`, the 3×3 convolution of an image that is so wide."""
    size = (x.rows // width, width) if width else None
    window = size and Window(*size, False, 1, 1, *size, *size)
    out = Value(x.rows, w.rows, DType.F16)
    return Matmul(out, x.whole(), w.whole(), window, epilogue=Epilogue(bias.whole()))


def _tolerance(tile: MatmulTile) -> float:
    return 4e-3 if tile.half else 1e-3


def attention_check(tile: AttentionTile, width: int) -> Check:
    operands = _Operands()
    normal = operands.random.standard_normal
    queries, keys = tile.queries + 5, 4 * tile.keys + 3
    loudness = np.where(np.arange(keys) == 2 * tile.keys + 1, 12, 1)[:, None]  # forces a rescaling
    # Scaled as in a model, scores in f16 are subnormal, which the matrix units must not flush.
    headroom = HEADROOM if tile.half else 0
    q, qs = operands.add(normal((queries, width)), headroom=headroom)
    k, ks = operands.add(normal((keys, width)) * loudness, headroom=headroom)
    v, vs = operands.add(normal((keys, width)))
    scores = qs @ ks.T * width**-0.5
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    expected = weights / weights.sum(axis=1, keepdims=True) @ vs
    step = plain_attention(q, k, v, width)
    # Without matrix units the loud key's scores of up to 32 are summed in steps of 1/64.
    tolerance = 1.5e-2 if tile.half and isinstance(tile, PortableAttention) else 3e-3
    return Check(attention(step, tile.for_width(width)), operands.inputs, expected, tolerance)


def plain_attention(queries: Value, keys: Value, values: Value, width: int) -> Attention:
    out = Value(queries.rows, queries.columns, DType.F16)
    views = queries.whole(), keys.whole(), values.whole()
    return Attention(out, *views, None, None, 1, width, width**-0.5, False, queries.rows)


def packing_check() -> Check:
    """Passes where packing f16 rounds to the nearest. RADV cuts the digits off instead."""
    operands = _Operands()
    x, xs = operands.add(1 + operands.random.random((8, 8)), DType.F32)
    (copy,) = dispatches.assemble(Assemble(Value(8, 8, DType.F16), [AssemblyPart(x.whole())]))
    return Check(copy, operands.inputs, xs.astype(np.float16).astype(np.float32), 0.0)


def rounding_check(*, shuffles: bool, fewest_lanes: int = 0) -> Check:
    """Of the kernel that makes the operands of 8-bit matmuls."""
    operands = _Operands()
    x, xs = operands.add(operands.random.standard_normal((25, 768)))
    step = Assemble(Value(25, 768, DType.I8), [AssemblyPart(x.whole())], rotation=256)
    (rounding,) = dispatches.assemble(step)
    rounding = for_device(rounding, shuffles=shuffles, fewest_lanes=fewest_lanes)
    return Check(rounding, operands.inputs, rotated(xs, 256), 0.501 / 127)

"""Runs small graphs as a job would, with the tiles that won, and compares them with numpy."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from calotype.compiler.eight_bit import Precision
from calotype.compiler.executor import Executor
from calotype.compiler.planner import Planner
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError
from calotype.formats.encodings import ENCODINGS, F16
from calotype.formats.tensors import computed
from calotype.gpu.executor import GpuExecutor
from calotype.graph import ops
from calotype.graph.tensor import Graph, Tensor, placeholder, weight
from calotype.system.arrays import Floats, Shape

_TOLERANCE = 0.03  # of the largest number in a result
_IMAGE, _WIDTH, _DEPTH = (1, 13, 11, 16), 64, 256  # the pixels fill no tile evenly
_SUBNORMALS = "tiny numbers"
_FLUSHING = "It flushes the smallest f16 numbers to zero, which makes pictures slightly less exact."


def self_test(executor: GpuExecutor) -> tuple[str, ...]:
    """Remarks on harmless flaws. Raises DeviceError for results that would spoil a picture."""
    # Software GPUs serve only tests, and take a second to compile each kernel.
    errors = _errors(executor, _checks(thorough=executor.device.adapter.kind != "software"))
    if any(speed.tile.eight_bit for speed in executor.tuning.speeds):
        matmul = ops.linear(_widened(_tokens()), _stored("8-bit", (72, _DEPTH)))
        errors |= _errors(executor, [("8-bit matmuls", matmul)], "fast")
    wrong = [name for name, error in errors.items() if not error < _TOLERANCE]
    if serious := [name for name in wrong if name != _SUBNORMALS]:
        raise DeviceError(f"wrong results for {', '.join(serious)}")
    return (_FLUSHING,) if wrong else ()


def _tokens() -> Tensor:
    """They depend on an input, and so are scaled to fit f16, as is all that follows from them."""
    image = ops.conv(placeholder("image", _IMAGE), _stored("kernel", (_WIDTH, 16 * 9)))
    for groups in 8, 32:  # one kernel serves the first, and three the second
        image = ops.silu(ops.group_norm(image, groups, 1e-6, _stored("gain", (_WIDTH,), 1.0)))
    return ops.layer_norm(image.reshape(1, image.rows, _WIDTH), 1e-6)


def _widened(tokens: Tensor) -> Tensor:
    return ops.linear(tokens, _stored("widening", (_DEPTH, _WIDTH)))


def _checks(thorough: bool) -> Iterator[tuple[str, Tensor]]:
    tokens = _tokens()
    yield "convolutions and norms", tokens + 0.0
    q, k, v = ops.linear(tokens, _stored("qkv", (3 * _WIDTH, _WIDTH))).split(3)
    yield "attention", ops.attention(q, k, v, 1)

    square = _stored("square", (_WIDTH, _WIDTH))
    # Beyond the headroom of a first run, so that the overflow must be seen and the run repeated.
    yield "large numbers", ops.linear(ops.linear(tokens, square) * 1e8, square)
    yield _SUBNORMALS, ops.linear(ops.linear(tokens, square) * 1e-3, square)

    for width in (128, 512) if thorough else ():
        wide = ops.linear(tokens, _stored(f"wide {width}", (width, _WIDTH)))
        yield f"heads of width {width}", ops.attention(wide, wide, wide, 1, scale=2 / width)
    if thorough:
        layer, bias = _stored("gated", (2 * _DEPTH, _WIDTH)), _stored("bias", (2 * _DEPTH,), 1.0)
        halves = zip(layer.split(2, axis=0), bias.split(2), strict=True)
        values, gates = (ops.linear(tokens, *half) for half in halves)
        yield "gated layers", ops.gelu(gates) * values
    deep = _widened(tokens)
    for name in ENCODINGS if thorough else ("Q4_0",):
        yield f"{name} weights", ops.linear(deep, _encoded(name, (40, _DEPTH)))


def _stored(name: str, shape: Shape, deviation: float | None = None) -> Tensor:
    values = np.random.default_rng(1).normal(0, deviation or shape[-1] ** -0.5, shape)
    return weight(computed(("self-test", name), shape, lambda: values.astype(np.float16), F16))


def _encoded(name: str, shape: Shape) -> Tensor:
    """Random bytes. Without the bit that tops an exponent, every float among them is below 2."""
    encoding = ENCODINGS[name]
    raw = np.random.default_rng(2).integers(0, 256, encoding.nbytes(shape[0] * shape[1]), np.uint8)
    return weight(computed(("self-test", name), shape, lambda: raw & 0b10111111, encoding))


def _errors(
    executor: Executor, checks: Iterable[tuple[str, Tensor]], precision: Precision = "exact"
) -> dict[str, float]:
    graph = Graph("self-test", dict(checks))
    results, expected = _run(executor, graph, precision), _run(CpuExecutor(), graph, "exact")
    return {
        name: np.abs(results[name] - right).max() / np.abs(right).max()
        for name, right in expected.items()
    }


def _run(executor: Executor, graph: Graph, precision: Precision) -> dict[str, Floats]:
    target = replace(executor.target, eight_bit_pays=lambda *sizes: True)
    plan = Planner(target).plan([graph], 1 << 26, precision=precision)
    inputs = {"image": np.random.default_rng(0).standard_normal(_IMAGE, np.float32)}
    results = {
        name: np.empty((out.rows, out.channels), np.float32) for name, out in graph.outputs.items()
    }
    try:
        executor.enter(plan, (), lambda: False)
        executor.run(plan.layouts[0], inputs, results, lambda: False)
    finally:
        executor.close()
    return results

"""Checks a GPU's kernels against numpy before any picture depends on them."""

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.compiler.executor import Executor
from calotype.compiler.planner import Planner
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError
from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.graph import ops
from calotype.graph.tensor import Graph, Tensor, variable, weight

_TOLERANCE = 0.01


def self_test(executor: Executor) -> str:
    """What went wrong, or nothing."""
    graph = _graph()
    try:
        result = _run(executor, graph)
    except DeviceError as error:
        return str(error)
    expected = _run(CpuExecutor(), graph)
    error_size = np.abs(result - expected).max() / np.abs(expected).max()
    return "" if error_size < _TOLERANCE else f"its results are off by {error_size:.0%}"


def _graph() -> Graph:
    """A convolution, norms, products and attention at ragged sizes, with numbers small enough
    to show a GPU that flushes f16's subnormals to zero."""
    random = np.random.default_rng(0)

    def stored(name: str, shape: Shape) -> Tensor:
        values = (random.standard_normal(shape) / shape[-1] ** 0.5).astype(np.float16)
        return weight(computed(("self-test", name), shape, lambda: values, F16))

    image = variable(random.normal(0, 0.01, (1, 13, 11, 16)).astype(np.float32))
    image = ops.conv(image, stored("kernel", (64, 16 * 9)))
    image = ops.silu(ops.group_norm(image, 8, 1e-9, stored("gain", (64,))))
    tokens = ops.layer_norm(image.reshape(1, 143, 64), 1e-9)
    q, k, v = ops.linear(tokens, stored("qkv", (192, 64))).split(3)
    return Graph("self-test", {"out": ops.attention(q, k, v, 1, scale=0.5)})


def _run(executor: Executor, graph: Graph) -> Floats:
    plan = Planner(executor.target).plan([graph], 1 << 26)
    out = graph.outputs["out"]
    result = np.empty((out.rows, out.channels), np.float32)
    try:
        executor.enter(plan, (), lambda: False)
        executor.run(plan.layouts[0], {}, {"out": result}, lambda: False)
    finally:
        executor.close()
    return result

"""The tensors that a file holds, name by name. Benchmarks and tests fill them at random."""

from collections.abc import Callable, Mapping

from calotype.arrays import Shape

Layout = dict[str, Shape]
Files = Mapping[str, Callable[[], Layout]]  # by file name

#: The width of the sinusoids that carry a time step.
TIME = 256


def prefixed(prefix: str, layout: Layout) -> Layout:
    return {prefix + name: shape for name, shape in layout.items()}


def blocks(name: str, count: int, block: Layout) -> Layout:
    return {f"{name}.{n}.{layer}": shape for n in range(count) for layer, shape in block.items()}


def weights(layers: Layout) -> Layout:
    return {f"{name}.weight": shape for name, shape in layers.items()}


def biases(layers: Layout) -> Layout:
    return {f"{name}.bias": shape[:1] for name, shape in layers.items()}

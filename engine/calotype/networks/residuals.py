"""How a ControlNet reaches into a transformer."""

from collections.abc import Iterable, Iterator

from calotype.graph import ops
from calotype.graph.tensor import Tensor

#: What a control adds after each block in turn, if anything. It is traced only as it is asked, so
#: that its blocks run between the model's and its outputs are never all in memory.
Residuals = Iterator[Tensor | None]


def steered(x: Tensor, controls: Iterable[Residuals]) -> Tensor:
    for residuals in controls:
        if (added := next(residuals)) is not None:
            x = ops.residual(x, added)
    return x

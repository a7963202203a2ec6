"""Weights that are worked out on the host, where a file's arrangement does not suit the ops."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from calotype.formats.tensors import Parameter, computed, pieces
from calotype.graph import ops
from calotype.graph.tensor import OCTET, Tensor, weight
from calotype.system.arrays import Floats, Shape


def derived(
    how: Hashable, sources: Sequence[Parameter], shape: Shape, compute: Callable[[], Floats]
) -> Tensor:
    """Computed when first needed. Equal `how` and `sources` must give equal numbers."""
    identities = tuple(piece.identity for source in sources for piece in pieces(source))
    return weight(computed((how, identities, shape), shape, compute))


def some_channels(x: Tensor, start: int, count: int) -> Tensor:
    """`narrow` for channels that need not lie at multiples of eight."""
    if count == x.channels or start % OCTET == count % OCTET == 0:
        return x.narrow(-1, start, count)
    shape = count, x.channels
    picking = derived(("pick", start), (), shape, lambda: np.eye(*shape, start, np.float32))
    return ops.linear(x, picking)

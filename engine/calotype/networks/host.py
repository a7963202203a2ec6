"""What a network leaves to the host: rearranged weights, and a text encoder's first layer."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from calotype.formats.tensors import Parameter, StoredTensor, computed, pieces
from calotype.graph.tensor import Tensor, require, weight
from calotype.graph.weights import Weights
from calotype.system.arrays import Floats, Shape


def derived(
    how: Hashable, sources: Sequence[Parameter], shape: Shape, compute: Callable[[], Floats]
) -> Tensor:
    """Computed when first needed. Equal `how` and `sources` must give equal numbers."""
    identities = tuple(piece.identity for source in sources for piece in pieces(source))
    return weight(computed((how, identities, shape), shape, compute))


def batch_norm(w: Weights, x: Tensor) -> Tensor:
    """With its running statistics: a gain and a shift, which join the epilogue before them."""
    parts = [w.stored(name) for name in ("weight", "bias", "running_mean", "running_var")]
    gain, bias, mean, variance = parts
    require(all(each.shape == (x.channels,) for each in parts), f"{x} does not fit {w.prefix}")

    def scale() -> Floats:
        return np.asarray(gain.array() / np.sqrt(variance.array() + 1e-5), np.float32)

    x *= derived("scale", parts, gain.shape, scale)
    return x + derived("shift", parts, gain.shape, lambda: bias.array() - mean.array() * scale())


def token_vectors(table: Parameter, ids: Sequence[int]) -> Floats:
    """[len(ids), width], read row by row so that the table is never loaded."""
    assert isinstance(table, StoredTensor)
    rows, width = table.shape
    require(max(ids) < rows, f"the tokenizer has more than the encoder's {rows} tokens")
    vectors = {token: table.values(token * width, (token + 1) * width) for token in set(ids)}
    return np.stack([vectors[token] for token in ids])

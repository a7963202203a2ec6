"""The first layer of every text encoder, which runs on the host."""

from collections.abc import Sequence

import numpy as np

from calotype.formats.tensors import Parameter, StoredTensor
from calotype.graph.tensor import require
from calotype.system.arrays import Floats


def token_vectors(table: Parameter, ids: Sequence[int]) -> Floats:
    """[len(ids), width], read row by row so that the table is never loaded."""
    assert isinstance(table, StoredTensor)
    rows, width = table.shape
    require(max(ids) < rows, f"the tokenizer has more than the encoder's {rows} tokens")
    vectors = {token: table.values(token * width, (token + 1) * width) for token in set(ids)}
    return np.stack([vectors[token] for token in ids])

"""A VAE's attention as two matmuls and a softmax.

Its one head is too wide for a GPU's registers, so flash attention scores every key several times.
"""

import numpy as np

from calotype.compiler.steps import Attention, DType, Matmul, Softmax, Step, Value
from calotype.formats.encodings import F16
from calotype.formats.tensors import computed

_NARROWEST = 384
#: With more keys, the bands of scores would hold too few queries.
_KEYS = range(1024, 24576 + 1)
_BAND_BYTES = 128 << 20
_WEIGHTS_HEADROOM = -15  # none is above 1


def as_matmuls(step: Attention) -> list[Step]:
    """The step itself, unless it is such an attention."""
    queries, keys, width = step.queries.rows, step.keys.rows, step.width
    is_plain = len(step.operands) == 3 and not step.causal and step.items == 1
    if not (is_plain and step.queries.columns == width >= _NARROWEST and keys in _KEYS):
        return [step]
    eye = computed(("identity", width), (width, width), lambda: np.eye(width, dtype="f2"), F16)
    identity = Value(width, width, stored=eye, from_weights=True)
    turned = Value(width, keys, DType.F16, step.values.value.headroom)
    scores = Value(queries, keys, largest_piece=_BAND_BYTES)
    weights = Value(queries, keys, DType.F16, _WEIGHTS_HEADROOM, largest_piece=_BAND_BYTES // 2)
    return [
        Matmul(turned, identity.whole(), step.values),
        Matmul(scores, step.queries, step.keys),
        Softmax(weights, scores.whole(), step.scale),
        Matmul(step.output, weights.whole(), turned.whole()),
    ]

"""ConvRot's rotation, which spreads a row's outliers over a group so that few bits suit it.

It is the Kronecker power of a 4×4 matrix that has -1/2 on its anti-diagonal and 1/2 elsewhere.
That is not Sylvester's Hadamard matrix. It is symmetric, and its own inverse.
"""

import numpy as np

from calotype.system.arrays import Floats

GROUPS = (256, 64, 16)
_FOUR = (0.5 - np.eye(4)[::-1]).astype(np.float32)
_MATRICES = {4: _FOUR, 16: np.kron(_FOUR, _FOUR).astype(np.float32)}


def rotated(values: Floats, group: int) -> Floats:
    """Each run of `group` values turned, or turned back. A group of 0 leaves them."""
    if not group:
        return values
    turned = values.reshape(-1, 16) @ _MATRICES[16]
    if group > 16:
        turned = _MATRICES[group // 16] @ turned.reshape(-1, group // 16, 16)
    return turned.reshape(values.shape)

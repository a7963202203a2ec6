"""Pictures as the vision transformers take them."""

from collections.abc import Sequence

import numpy as np

from calotype.system.arrays import Bytes, Floats

#: The mean and the deviation of each colour.
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def patches(pixels: Bytes, side: int, mean: Sequence[float], deviation: Sequence[float]) -> Floats:
    """[1, patches, colour·y·x], standardised."""
    values = (pixels / np.float32(255) - np.array(mean, "f4")) / np.array(deviation, "f4")
    cut = values.reshape(len(values) // side, side, -1, side, 3).transpose(0, 2, 4, 1, 3)
    return np.ascontiguousarray(cut, np.float32).reshape(1, -1, 3 * side**2)

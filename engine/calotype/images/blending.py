"""Putting a repainted part back into its picture so that no edge shows."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from calotype.arrays import Bytes, Floats
from calotype.images.pixels import Size, has_alpha, size_of, to_bytes, to_floats

Values = TypeVar("Values", Floats, Bytes)

_TINT_CELLS = 16  # across a part: coarse enough to carry a tint and no detail
_RIM_CELLS = 128
_DETAIL_CELLS = 512


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def padded(self, margin: int, within: Size) -> "Box":
        return Box(
            max(self.left - margin, 0),
            max(self.top - margin, 0),
            min(self.right + margin, within[0]),
            min(self.bottom + margin, within[1]),
        )

    def resized(self, size: Size, within: Size) -> "Box":
        """About the same centre, but moved and cut as far as it takes to stay within."""
        width, height = min(size[0], within[0]), min(size[1], within[1])
        left = min(max((self.left + self.right - width) // 2, 0), within[0] - width)
        top = min(max((self.top + self.bottom - height) // 2, 0), within[1] - height)
        return Box(left, top, left + width, top + height)

    def grown_to_shape(self, shape: Size, within: Size) -> "Box":
        scale = max(self.size[0] / shape[0], self.size[1] / shape[1])
        return self.resized((math.ceil(shape[0] * scale), math.ceil(shape[1] * scale)), within)


def bounds(mask: Floats) -> Box | None:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)


def softened(mask: Floats, width: int) -> Floats:
    """With an edge that fades outwards. Further than `width` from the mask, it stays 0."""
    if width == 0 or not mask.any():
        return mask
    import cv2

    strongest = mask.max()
    outside = (mask < strongest / 2).astype(np.uint8)
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    edge = smooth_step(np.asarray(1 - distance / (width + 1), np.float32))
    edge *= strongest
    return np.maximum(mask, edge, out=edge)


def smooth_step(values: Floats) -> Floats:
    clipped = np.clip(values, 0, 1).astype(np.float32)
    return clipped * clipped * (3 - 2 * clipped)


def filled(values: Floats, known: Floats) -> Floats:
    """What is not known takes the blurred values around it (Gortler's pull and push)."""
    weights = known[..., None]
    if known.min() >= 1 or known.size == 1:
        return values
    half = ((known.shape[1] + 1) // 2, (known.shape[0] + 1) // 2)
    coarse, share = _known_means(values * weights, known, half)
    coarse = filled(coarse, np.minimum(4 * share, 1))
    return weights * values + (1 - weights) * _interpolated(coarse, size_of(values))


def filled_pixels(pixels: Bytes, known: Floats) -> Bytes:
    """As `filled`, in time and memory that grow little with the picture."""
    size = size_of(pixels)
    cells = _cells(size, _DETAIL_CELLS)
    shown: Bytes = np.where(known[..., None] > 0, pixels, np.uint8(0))
    colours = filled(*_known_means(to_floats(_averaged(shown, cells)), known, cells))
    guess = _interpolated(to_bytes(colours), size)
    return np.where(known[..., None] > 0, pixels, guess)


def without_alpha(pixels: Bytes) -> Bytes:
    """Hidden colours, which would bleed into the edges, give way to their visible neighbours'."""
    if not has_alpha(pixels):
        return pixels
    return filled_pixels(pixels[..., :3], (pixels[..., 3] > 0).astype(np.float32))


def tint_matched(painted: Bytes, original: Bytes, weights: Floats) -> Bytes:
    """For a part that should look as it did: undoes the drift of its colours, not its detail."""
    return _corrected(painted, original, np.ones_like(weights), _TINT_CELLS)


def rim_matched(painted: Bytes, original: Bytes, weights: Floats) -> Bytes:
    """For a part that is new: spreads over it the difference along its rim, so that no step shows.

    This is the membrane of Pérez, Gangnet and Blake, "Poisson Image Editing" (2003).
    """
    import cv2

    inside = (weights >= weights.max() / 2).astype(np.uint8)
    reach = 2 * math.ceil(max(inside.shape) / _RIM_CELLS) + 1
    rim = cv2.dilate(inside, np.ones((reach, reach), np.uint8)) > inside
    return (
        _corrected(painted, original, rim.astype(np.float32), _RIM_CELLS) if rim.any() else painted
    )


def blended(original: Bytes, painted: Bytes, weights: Floats) -> Bytes:
    """Where the weight is 0, the result is the original pixel exactly."""
    layers = map(Image.fromarray, (painted, original, to_bytes(weights)))
    return np.array(Image.composite(*layers))


def _corrected(painted: Bytes, original: Bytes, trusted: Floats, across: int) -> Bytes:
    size = size_of(painted)
    difference = (original.astype(np.float32) - painted) * trusted[..., None]
    means, share = _known_means(difference, trusted, _cells(size, across))
    drift = filled(means, np.minimum(4 * share, 1))
    return to_bytes((painted + _interpolated(drift, size)) / np.float32(255))


def _cells(size: Size, across: int) -> Size:
    scale = min(across / max(size), 1)
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def _known_means(weighted: Floats, known: Floats, cells: Size) -> tuple[Floats, Floats]:
    """In each cell, the mean of what is known, and the share that is."""
    share = _averaged(known[..., None], cells)
    means = _averaged(weighted, cells) / np.maximum(share, 1e-6)
    return means.astype(np.float32), share[..., 0]


def _averaged(values: Values, size: Size) -> Values:
    import cv2

    smaller = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    return np.asarray(smaller, values.dtype).reshape(size[1], size[0], -1)


def _interpolated(values: Values, size: Size) -> Values:
    import cv2

    larger = cv2.resize(values, size, interpolation=cv2.INTER_LINEAR)
    return np.asarray(larger, values.dtype).reshape(size[1], size[0], -1)

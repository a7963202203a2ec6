"""Resizes a latent or a picture between two passes, as PyTorch's and ComfyUI's filters do."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from PIL import Image

from calotype.system.arrays import Floats


def resize(planes: Floats, size: tuple[int, int], method: str) -> Floats:
    """[channels, height, width], to that width and height."""
    along = _FILTERS[method]
    wide = along(planes, size[0])
    return np.asarray(along(wide.swapaxes(1, 2), size[1]).swapaxes(1, 2), np.float32, order="C")


def _nearest(rows: Floats, length: int, offset: float = 0.0) -> Floats:
    step = np.float32(rows.shape[-1] / length)  # ties fall as they do in single precision
    places = ((np.arange(length, dtype=np.float32) + np.float32(offset)) * step).astype(int)
    return _taken(rows, places)


def _bilinear(rows: Floats, length: int) -> Floats:
    places, share = _between(rows, length)
    return _taken(rows, places) * (1 - share) + _taken(rows, places + 1) * share


def _bicubic(rows: Floats, length: int, a: float = -0.75) -> Floats:
    """Keys, "Cubic convolution interpolation for digital image processing" (1981)."""
    places, share = _between(rows, length)
    total = np.zeros((*rows.shape[:-1], length), np.float32)
    for tap in range(-1, 3):
        d = np.abs(share - tap)
        weight = ((a + 2) * d - a - 3) * d * d + 1 if tap in (0, 1) else a * (d - 1) * (d - 2) ** 2
        total += _taken(rows, places + tap) * weight
    return total


def _area(rows: Floats, length: int) -> Floats:
    edges = np.arange(length + 1) * rows.shape[-1]
    first, last = edges[:-1] // length, -(-edges[1:] // length)
    sums = np.pad(np.cumsum(rows, axis=-1, dtype=np.float64), ((0, 0), (0, 0), (1, 0)))
    return np.asarray((sums[..., last] - sums[..., first]) / (last - first), np.float32)


def _bislerp(rows: Floats, length: int) -> Floats:
    """Each cell's channels turn towards its neighbour's, while their length runs straight."""
    places, share = _between(rows, length)
    first, second = _taken(rows, places), _taken(rows, places + 1)
    sizes = [np.maximum(np.linalg.norm(each, axis=0), 1e-20) for each in (first, second)]
    cosine = (first / sizes[0] * (second / sizes[1])).sum(axis=0)
    angle = np.arccos(np.clip(cosine, 1e-5 - 1, 1 - 1e-5))
    turned = np.sin((1 - share) * angle) * first / sizes[0]
    turned += np.sin(share * angle) * second / sizes[1]
    turned *= (sizes[0] * (1 - share) + sizes[1] * share) / np.sin(angle)
    straight = first * (1 - share) + second * share
    return np.where(cosine > 1 - 1e-5, first, np.where(cosine < 1e-5 - 1, straight, turned))


def _by_pillow(how: Image.Resampling, rows: Floats, length: int) -> Floats:
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in rows)
    return np.stack([np.asarray(plane.resize((length, plane.height), how)) for plane in planes])


def _between(rows: Floats, length: int) -> tuple[np.ndarray, Floats]:
    """The old cell before each new one's centre, and how far on from it that lies."""
    centres = (np.arange(length) + 0.5) * rows.shape[-1] / length - 0.5
    return np.floor(centres).astype(int), (centres % 1).astype(np.float32)


def _taken(rows: Floats, places: np.ndarray) -> Floats:
    return np.take(rows, places, axis=-1, mode="clip")


_FILTERS: Mapping[str, Callable[[Floats, int], Floats]] = {
    "lanczos": partial(_by_pillow, Image.Resampling.LANCZOS),
    "nearest": _nearest,
    "nearest-exact": partial(_nearest, offset=0.5),
    "bilinear": _bilinear,
    "bicubic": _bicubic,
    "bicubic-antialiased": partial(_by_pillow, Image.Resampling.BICUBIC),
    "area": _area,
    "bislerp": _bislerp,
}

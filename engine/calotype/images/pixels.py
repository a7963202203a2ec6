"""Pictures as arrays: [height, width, 3], or 4 with alpha."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from calotype.system.arrays import Bytes, Floats, Shape

Size = tuple[int, int]
_STRIP_ROWS = 256

#: The mean and the deviation of each colour.
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
IMAGENET_COLOURS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def size_of(pixels: Bytes | Floats) -> Size:
    return pixels.shape[1], pixels.shape[0]


def same_shape(first: Size, second: Size, tolerance: float = 0.02) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=tolerance)


def scaled(size: Size, scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def spell(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def resized(pixels: Bytes, size: Size) -> Bytes:
    if size_of(pixels) == size:
        return pixels
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def to_floats(pixels: Bytes) -> Floats:
    return pixels.astype(np.float32) / np.float32(255)


def to_bytes(pixels: Floats) -> Bytes:
    return np.ascontiguousarray(np.rint(np.clip(pixels, 0, 1) * 255), np.uint8)


def has_alpha(pixels: Bytes) -> bool:
    return bool(pixels.shape[2] == 4)


def on_white(pixels: Bytes) -> Bytes:
    if not has_alpha(pixels):
        return pixels
    result = np.empty_like(pixels[..., :3], order="C")
    for top in range(0, len(pixels), _STRIP_ROWS):
        image = Image.fromarray(pixels[top : top + _STRIP_ROWS])
        white = Image.new("RGB", image.size, "white")
        result[top : top + _STRIP_ROWS] = np.asarray(Image.composite(image, white, image))
    return result


def patches(pixels: Bytes, side: int, mean: Sequence[float], deviation: Sequence[float]) -> Floats:
    """[1, patches, colour·y·x], standardised."""
    values = (pixels / np.float32(255) - np.array(mean, "f4")) / np.array(deviation, "f4")
    cut = values.reshape(len(values) // side, side, -1, side, 3).transpose(0, 2, 4, 1, 3)
    return np.ascontiguousarray(cut, np.float32).reshape(1, -1, 3 * side**2)


def corner_aligned(x: Floats, size: Shape) -> Floats:
    """[1, height, width, channels] resized bilinearly, the corner pixels staying in the corners."""
    for axis, length in zip((1, 2), size, strict=True):
        places = np.linspace(0, x.shape[axis] - 1, length)
        before = x.take(np.floor(places).astype(int), axis)
        x = x.take(np.ceil(places).astype(int), axis) - before
        x *= (places % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        x += before
    return x


def cubic_resizing(old: int, new: int) -> Floats:
    """The matrix [new, old] that resizes a line. OpenCV's cubic is PyTorch's; Pillow's is not."""
    import cv2

    matrix = cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
    return np.asarray(matrix, np.float32)

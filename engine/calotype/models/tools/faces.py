"""Finds faces with YuNet, which OpenCV runs."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from calotype.images.blend import Box
from calotype.images.pixels import scaled
from calotype.models.loading.identity import open_tool
from calotype.system.arrays import Bytes
from calotype.system.tasks import check_cancelled

_WINDOW = 640  # the published network takes no other size
_OVERLAP = 128  # of windows
#: YuNet knows faces of 10 to 300 pixels, so the picture's long side is brought to each of these
#: sizes, and faces of the given heights there are taken. Each look also adds false finds.
_PORTRAIT, _USUAL, _CROWD = (224, 70, math.inf), (_WINDOW, 0, math.inf), (1664, 0, _OVERLAP)
_LEAST_SCORE = 0.7
_SAME_FACE = 0.5  # share of the smaller box that the other covers


def open_detector(path: Path) -> Any:
    """Raises InputError for a file that is not a whole YuNet."""
    import cv2  # only now: it is large, and few jobs need it

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # it warns on every load
    tool = open_tool(path, "detector")
    content, no_config = np.fromfile(path, np.uint8), np.zeros(0, np.uint8)
    try:
        return cv2.FaceDetectorYN.create("onnx", content, no_config, (_WINDOW,) * 2, _LEAST_SCORE)
    except cv2.error as error:
        raise tool.damaged("OpenCV cannot read its network") from error


def find_faces(detector_path: Path, pixels: Bytes) -> list[Box]:
    """The faces in an RGB picture, largest first."""
    detector, picture = open_detector(detector_path), Image.fromarray(pixels)
    looks = (_PORTRAIT, _USUAL, _CROWD) if max(picture.size) > _WINDOW else (_PORTRAIT, _USUAL)
    found = [face for look in looks for face in _look(detector, picture, *look)]
    faces: list[Box] = []
    for _, box in sorted(found, reverse=True):
        shared = (_area(box.within(face)) / min(_area(box), _area(face)) for face in faces)
        if max(shared, default=0) < _SAME_FACE:
            faces.append(box)
    return sorted(faces, key=_area, reverse=True)


def _look(
    detector: Any, picture: Image.Image, long_side: int, least: float, most: float
) -> Iterator[tuple[float, Box]]:
    scale = long_side / max(picture.size)
    width, height = scaled(picture.size, scale)
    resized = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    for left, top in itertools.product(_window_starts(width), _window_starts(height)):
        check_cancelled()
        window = resized.crop((left, top, left + _WINDOW, top + _WINDOW))  # black past the edge
        _, rows = detector.detect(np.ascontiguousarray(np.asarray(window)[..., ::-1]))
        for x, y, across, down, *_, score in () if rows is None else rows:
            is_cut = _is_cut(x, across, left, width) or _is_cut(y, down, top, height)
            if is_cut or not (least <= down <= most and math.isfinite(x + y + across + down)):
                continue
            edges = (left + x, top + y, left + x + across, top + y + down)
            box = Box(*(round(edge / scale) for edge in edges))
            if inside := box.within(Box(0, 0, *picture.size)):
                yield float(score), inside


def _area(box: Box | None) -> int:
    return math.prod(box.size) if box else 0


def _window_starts(length: int) -> list[int]:
    count = max(math.ceil((length - _OVERLAP) / (_WINDOW - _OVERLAP)), 1)
    return [round(start) for start in np.linspace(0, max(length - _WINDOW, 0), count)]


def _is_cut(start: float, size: float, window_start: int, length: int) -> bool:
    """Whether a face touches an edge of its window that is no edge of the picture."""
    cut_before = start < 2 and window_start > 0
    return cut_before or (start + size > _WINDOW - 2 and window_start + _WINDOW < length)

"""Finds each face and redraws it at the model's own resolution."""

from pathlib import Path

import numpy as np

from calotype.events import NoticeEvent
from calotype.images import Photo
from calotype.images.blending import Box, rim_matched, softened
from calotype.images.pixels import Size, on_white
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import repaint_box
from calotype.jobs.operations.setup import Setup
from calotype.jobs.running import Events, Running
from calotype.models.tools.faces import find_faces, open_detector
from calotype.runtime import Stage
from calotype.system.arrays import Floats

MAX_FACES = 32
_RAM_A_PIXEL = 7  # the picture in sRGB, and Pillow's copy that is searched
_CONTEXT = 2  # the side of the part that the model sees, in faces
_OVAL = 1.15  # of the detector's box, which cuts the chin and the brow close
_EDGE = 0.125  # of the face's longer side


class RepairFaces(Operation):
    """One pass is planned, and repeated for as many faces as there turn out to be."""

    def __init__(self, setup: Setup, detector: Path, size: Size) -> None:
        self._size = size
        open_detector(detector)  # a damaged one is refused before any work
        self._detector, self.files = detector, {"parts": [detector]}
        native = setup.model.defaults.size
        self._paint = Paint(setup, (native, native), setup.request.face_strength, "face-")

    @property
    def work(self) -> float:
        return self._paint.work

    def ram(self, bytes_a_pixel: int) -> int:
        return self._size[0] * self._size[1] * _RAM_A_PIXEL

    def stages(self) -> list[Stage]:
        return self._paint.stages()

    def run(self, job: Running, photo: Photo) -> Events[Photo]:
        yield from job.begin("detect")
        with job.timed():
            found = find_faces(self._detector, on_white(photo.srgb()))
        if not found:
            yield NoticeEvent("No face was found, so none was repaired.")
        elif len(found) > MAX_FACES:
            yield NoticeEvent(f"Of {len(found)} faces, the {MAX_FACES} largest are repaired.")
        faces = found[:MAX_FACES]
        job.progress.expect((len(faces) - 1) * self.work)
        size = photo.size
        for number, face in enumerate(faces):
            side = min(_CONTEXT * max(face.size), *size)
            box = face.resized((side, side), size)
            weights = _oval(face, box)
            yield from repaint_box(
                job, self._paint, photo, box, weights, match=rim_matched, part=number
            )
        return photo


def _oval(face: Box, box: Box) -> Floats:
    """The face's soft mask within the box."""
    y, x = np.ogrid[box.slices]
    across = (2 * x + 1 - face.left - face.right) / face.size[0]
    down = (2 * y + 1 - face.top - face.bottom) / face.size[1]
    inside = (np.hypot(across, down) <= _OVAL).astype(np.float32)
    return softened(inside, max(round(_EDGE * max(face.size)), 2))

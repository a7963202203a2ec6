"""Finds each face and redraws it at the model's own resolution."""

from pathlib import Path

import numpy as np

from calotype.arrays import Bytes, Floats
from calotype.events import NoticeEvent
from calotype.images.blending import Box, rim_matched, softened
from calotype.images.pixels import on_white, size_of
from calotype.jobs.operations.base import Operation
from calotype.jobs.operations.paint import Paint
from calotype.jobs.operations.regions import repaint_box
from calotype.jobs.operations.setup import Setup
from calotype.jobs.running import Events, Running
from calotype.models.tools.faces import find_faces, open_detector
from calotype.runtime import Stage

MAX_FACES = 32
_CONTEXT = 2  # the side of the part that the model sees, in faces
_OVAL = 1.15  # of the detector's box, which cuts the chin and the brow close
_EDGE = 0.125  # of the face's longer side


class RepairFaces(Operation):
    """One pass is planned, and repeated for as many faces as there turn out to be."""

    def __init__(self, setup: Setup, detector: Path) -> None:
        open_detector(detector)  # a damaged one is refused before any work
        self._detector, self.files = detector, {"parts": [detector]}
        native = setup.model.defaults.size
        self._paint = Paint(setup, (native, native), setup.request.face_strength, "face-")

    @property
    def work(self) -> float:
        return self._paint.work

    def stages(self) -> list[Stage]:
        return self._paint.stages()

    def run(self, job: Running, pixels: Bytes) -> Events[Bytes]:
        yield from job.begin("detect")
        with job.timed():
            found = find_faces(self._detector, on_white(pixels))
        if not found:
            yield NoticeEvent("No face was found, so none was repaired.")
        elif len(found) > MAX_FACES:
            yield NoticeEvent(f"Of {len(found)} faces, the {MAX_FACES} largest are repaired.")
        faces = found[:MAX_FACES]
        job.progress.expect((len(faces) - 1) * self.work)
        picture, size = pixels.copy(), size_of(pixels)
        for number, face in enumerate(faces):
            side = min(_CONTEXT * max(face.size), *size)
            box = face.resized((side, side), size)
            weights = _oval(face, box)
            yield from repaint_box(
                job, self._paint, picture, box, weights, match=rim_matched, part=number
            )
        return picture


def _oval(face: Box, box: Box) -> Floats:
    """The face's soft mask within the box."""
    y, x = np.ogrid[box.slices]
    across = (2 * x + 1 - face.left - face.right) / face.size[0]
    down = (2 * y + 1 - face.top - face.bottom) / face.size[1]
    inside = (np.hypot(across, down) <= _OVAL).astype(np.float32)
    return softened(inside, max(round(_EDGE * max(face.size)), 2))

"""Inpainting a mask or each face: crop, paint, match the colours, blend."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from calotype.events import NoticeEvent
from calotype.images import Photo
from calotype.images.blend import (
    Box,
    averaged,
    blend,
    part_of,
    rim_matched,
    softened,
    without_alpha,
)
from calotype.images.photo import strips
from calotype.images.pixels import Size, on_white, resized, size_of, to_bytes
from calotype.jobs.context import Events, JobContext, Operation
from calotype.jobs.sample import Patch, SamplingPass
from calotype.jobs.setup import Setup
from calotype.models.tools.faces import find_faces, open_detector
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats
from calotype.system.tasks import in_parallel

#: (painted, original, weights) -> painted, in colours that suit the original.
Matching = Callable[[Bytes, Bytes, Floats], Bytes]
_LARGE_PART = 1 << 20  # pixels; a larger one is matched at the size that it is painted at
_RAM_A_WEIGHT = 5  # a float, and at most a byte of the mask
MAX_FACES = 32
_RAM_A_PIXEL = 7  # the picture in sRGB, and Pillow's copy that is searched
_FACE_CONTEXT = 2  # the side of the part that the model sees, in faces
_OVAL = 1.15  # of the detector's box, which cuts the chin and the brow close
_FACE_EDGE = 0.125  # of the face's longer side


def repaint_box(
    job: JobContext,
    paint: SamplingPass,
    photo: Photo,
    box: Box,
    weights: Floats,
    *,
    match: Matching | None,
    part: int = 0,
    is_new: bool = False,
) -> Events[None]:
    """Changes the photo in place. `weights` cover the box.

    What `is_new` replaces the photo's values, and is opaque. Otherwise it adds detail to them.
    """
    crop = seen = part_of(photo, box)
    mask = weights
    if math.prod(box.size) > max(_LARGE_PART, math.prod(paint.size)):
        seen, mask = _reduced(crop, paint.size), averaged(weights, paint.size)
    amounts = np.empty(weights.shape, np.uint8)
    for strip in Box(0, 0, *box.size).strips():
        amounts[strip.slices] = to_bytes(weights[strip.slices])
    if is_new and job.request.decode_all:
        amounts[:] = 255
    del weights  # four times as large, and the model is about to need its own memory
    original = np.ascontiguousarray(without_alpha(seen.srgb()))
    painted = yield from paint.repaint(job, Patch(original, mask, box, photo.size), part)
    with job.timed():
        painted = resized(on_white(painted), seen.size)
        if match:
            painted = match(painted, original, mask)

        def mix(strip: Box) -> None:
            if amounts[strip.slices].any():
                new = _strip_of(painted, strip, box.size[1])
                into = part_of(crop, strip)
                blend(into, new, amounts[strip.slices], as_detail=not is_new, covers=is_new)

        in_parallel(mix, Box(0, 0, *box.size).strips())


def _reduced(photo: Photo, size: Size) -> Photo:
    """Narrowed strip by strip first, so that it is never copied whole."""
    strips = (part_of(photo, strip) for strip in Box(0, 0, *photo.size).strips())
    narrow = in_parallel(lambda each: each.resized((size[0], each.size[1])).values, strips)
    return photo.with_values(np.concatenate(narrow)).resized(size)


def _strip_of(painted: Bytes, strip: Box, height: int) -> Bytes:
    """Those rows of it, were it enlarged to the strip's width and that height."""
    if size_of(painted) == (strip.size[0], height):
        return painted[strip.slices]
    top, bottom = (edge * len(painted) / height for edge in (strip.top, strip.bottom))
    first = max(int(top) - 4, 0)  # Lanczos reaches three rows
    rows = Image.fromarray(painted[first : math.ceil(bottom) + 4])
    within = (0, top - first, rows.width, bottom - first)
    return np.asarray(rows.resize(strip.size, Image.Resampling.LANCZOS, within))


class Repaint(Operation):
    """Paints parts of its picture, all through one pass."""

    _paint: SamplingPass

    @property
    def work(self) -> float:
        return self._paint.work

    def stages(self) -> list[Stage]:
        return self._paint.stages()


class RepaintMask(Repaint):
    """`weights` gives the mask within the box, and is called only when the job runs.

    With `fills_gaps`, it also paints behind whatever is transparent there.
    """

    def __init__(
        self,
        paint: SamplingPass,
        box: Box,
        weights: Callable[[], Floats],
        *,
        match_colours: bool,
        fills_gaps: bool = False,
    ) -> None:
        self.notices = paint.notices
        self._paint, self._box, self._weights = paint, box, weights
        self._match = rim_matched if match_colours else None
        self._fills_gaps = fills_gaps

    def ram(self, bytes_a_pixel: int) -> int:
        return math.prod(self._box.size) * _RAM_A_WEIGHT

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from repaint_box(
            job, self._paint, photo, self._box, self._mask(photo), match=self._match, is_new=True
        )
        if photo.has_alpha and photo.values[..., -1].min() >= photo.white:
            return photo.with_values(photo.values[..., :-1].copy())
        return photo

    def _mask(self, photo: Photo) -> Floats:
        weights = self._weights()
        if self._fills_gaps:
            alpha = part_of(photo, self._box).values[..., -1]
            for rows in strips(alpha):
                np.maximum(weights[rows], 1 - alpha[rows] / photo.white, out=weights[rows])
        return weights


class RepairFaces(Repaint):
    """One pass is planned, and repeated for as many faces as there turn out to be."""

    def __init__(self, setup: Setup, detector: Path, size: Size) -> None:
        self._size = size
        open_detector(detector)  # a damaged one is refused before any work
        self._detector, self.files = detector, {"parts": [detector]}
        native = setup.model.defaults.size
        self._paint = SamplingPass(setup, (native, native), setup.request.face_strength, "face-")

    def ram(self, bytes_a_pixel: int) -> int:
        return self._size[0] * self._size[1] * _RAM_A_PIXEL

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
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
            side = min(_FACE_CONTEXT * max(face.size), *size)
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
    return softened(inside, max(round(_FACE_EDGE * max(face.size)), 2))

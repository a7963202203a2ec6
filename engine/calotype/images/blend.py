"""Putting a repainted part back into its picture so that no edge shows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calotype.images.photo import Photo, Values
from calotype.images.pixels import Size, has_alpha, size_of, to_floats
from calotype.system.arrays import Bytes, Floats

_TINT_CELLS = 16  # across a part: coarse enough to carry a tint and no detail
_RIM_CELLS = 128
_LEAST_CONTEXT = 32  # pixels around the masked part that the model sees too
_CONTEXT_SHARE = 0.25  # of the part's longer side
_DETAIL_CELLS = 512
_LONGEST_GUIDE, _GUIDE_FADE = 2048, 24  # pixels; it fades out in this part of its longer side
_STRIP_PIXELS = 1 << 18  # what is worked on at once, so that a large picture is never copied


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

    def moved(self, right: int, down: int) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def within(self, other: "Box") -> "Box | None":
        """The part that the two share."""
        common = Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return common if min(common.size) > 0 else None

    def strips(self, least: int = 1) -> Iterator["Box"]:
        """From the top down, each of at least that many rows but the last."""
        rows = max(_STRIP_PIXELS // self.size[0], least)
        for top in range(self.top, self.bottom, rows):
            yield self._replace(top=top, bottom=min(top + rows, self.bottom))

    def resized(self, size: Size, within: Size) -> "Box":
        """About the same centre, but moved and cut as far as it takes to stay within."""
        width, height = min(size[0], within[0]), min(size[1], within[1])
        left = min(max((self.left + self.right - width) // 2, 0), within[0] - width)
        top = min(max((self.top + self.bottom - height) // 2, 0), within[1] - height)
        return Box(left, top, left + width, top + height)

    def with_context(self, shape: Size, within: Size) -> "Box":
        """What a model sees to repaint it: with its surroundings, and grown to that shape."""
        box = self.padded(max(_LEAST_CONTEXT, round(_CONTEXT_SHARE * max(self.size))), within)
        scale = max(box.size[0] / shape[0], box.size[1] / shape[1])
        return box.resized((math.ceil(shape[0] * scale), math.ceil(shape[1] * scale)), within)


def covering(size: Size, box: Box, frame: Size) -> tuple[float, float, float, float]:
    """Where a box of the frame lies in a picture that is scaled and cropped to cover the frame."""
    scale = min(size[0] / frame[0], size[1] / frame[1])
    x, y = (size[0] - frame[0] * scale) / 2, (size[1] - frame[1] * scale) / 2
    left, top, right, bottom = np.clip(np.array(box) * scale + (x, y, x, y), 0, size * 2).tolist()
    return left, top, right, bottom


def lying_over(photo: Photo, place: Box, box: Box) -> Photo:
    """What shows in the box when a guiding picture covers that place.

    Past its own edges, these run on and fade into a blur, which gives neither a seam nor lines.
    """
    import cv2

    own = min(np.divide(photo.size, place.size))
    scale = min(own, _LONGEST_GUIDE / max(box.size))
    width, height = (max(round(side * scale / own), 1) for side in photo.size)
    corner = (box[:2] - np.add(place[:2], place[2:]) / 2) * scale + (width / 2, height / 2)
    across, down = (
        round(start) + np.arange(max(round(side * scale), 1))
        for start, side in zip(corner, box.size, strict=True)
    )
    columns, rows = across.clip(0, width - 1), down.clip(0, height - 1)
    values = photo.resized((width, height)).values[rows[:, None], columns]
    beyond = np.maximum(np.abs(across - columns), np.abs(down - rows)[:, None])
    if beyond.any():
        side, sharp = max(width, height), values.astype(np.float32)
        blur = cv2.blur(sharp, (side // 2 + 1,) * 2).reshape(sharp.shape)
        share = smooth_step(beyond * np.float32(_GUIDE_FADE / side))[..., None]
        values = _rounded(sharp + (blur - sharp) * share, photo)
    return photo.with_values(values)


def bounds(mask: Floats | Bytes) -> Box | None:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)


def softened(mask: Floats, width: int) -> Floats:
    """Gives the mask, in place, an edge that fades outwards. Further than `width`, it stays 0."""
    if width == 0 or (marked := bounds(mask)) is None:
        return mask
    import cv2

    size, strongest = size_of(mask), mask.max()
    inside = np.concatenate(  # as bits, since the mask changes meanwhile and may be large
        [np.packbits(mask[each.slices] >= strongest / 2, 1) for each in Box(0, 0, *size).strips()]
    )

    def inside_of(box: Box) -> Bytes:
        return np.unpackbits(inside[box.top : box.bottom], 1)[:, box.left : box.right]

    for strip in marked.padded(width, size).strips(4 * width):
        around = strip.padded(width + 1, size)
        if (near := bounds(inside_of(around))) is None:
            continue
        seen = near.moved(around.left, around.top).padded(width + 1, size).within(around)
        if seen and (part := seen.within(strip)):
            distance = cv2.distanceTransform(
                inside_of(seen) ^ np.uint8(1), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
            )[part.moved(-seen.left, -seen.top).slices]
            edge = smooth_step(np.asarray(1 - distance / (width + 1), np.float32))
            np.maximum(mask[part.slices], edge * strongest, out=mask[part.slices])
    return mask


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


def fill(photo: Photo, known: NDArray[np.bool_], keep: Box | None = None) -> None:
    """As `filled`, in place and on a coarse grid. Alpha stays, and so does all within `keep`."""
    size, white, colours = photo.size, np.float32(photo.white), _colours(photo)
    cells, planes = _cells(size, _DETAIL_CELLS), np.moveaxis(colours, 2, 0)
    sums = np.dstack([_averaged(plane * known, cells) for plane in planes]) / white
    share = _averaged(known * np.uint16(65535), cells) / np.float32(65535)  # half a float's room
    means = sums / np.maximum(share, np.float32(1e-6))
    guess = _rounded(filled(means, share[..., 0].astype(np.float32)) * white, photo)
    unknown = ~known
    if keep:
        unknown[keep.slices] = False
    for plane, coarse in zip(planes, np.moveaxis(guess, 2, 0), strict=True):
        np.copyto(plane, _interpolated(np.ascontiguousarray(coarse), size)[..., 0], where=unknown)


def opaque(photo: Photo) -> Photo:
    """Hidden colours, which would bleed into the edges, give way to their visible neighbours'."""
    if not photo.has_alpha:
        return photo
    colours = photo.with_values(_colours(photo).copy())
    fill(colours, photo.values[..., -1] > 0)
    return colours


def without_alpha(pixels: Bytes) -> Bytes:
    return opaque(Photo(pixels)).srgb() if has_alpha(pixels) else pixels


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


def blend(photo: Photo, painted: Bytes, amounts: Bytes, *, as_detail: bool, covers: bool) -> None:
    """Mixes sRGB pixels into the photo, in place. Where the amount is 0, its values stay exactly.

    `as_detail` adds only how they differ from the photo as a model sees it, so that what sRGB and
    8 bits cannot hold survives. With `covers` they are opaque; otherwise the photo's alpha stays.
    """
    colours = _colours(photo)
    own, share = colours.astype(np.float32), to_floats(amounts)[..., None]
    start = photo.from_srgb(photo.srgb())[..., : own.shape[2]] if as_detail else own
    change = photo.from_srgb(painted)[..., : own.shape[2]].astype(np.float32) - start
    if covers and photo.has_alpha:
        alpha = photo.values[..., -1:]
        covered: Floats = np.minimum(alpha / np.float32(photo.white) + share, np.float32(1))
        np.copyto(alpha, _rounded(covered * np.float32(photo.white), photo), where=share > 0)
        share /= np.maximum(covered, np.float32(1e-6))  # hidden colours have no part in it
    np.copyto(colours, _rounded(own + change * share, photo), where=share > 0)


def part_of(photo: Photo, box: Box) -> Photo:
    """A view, so what is blended into it changes the photo."""
    return photo.with_values(photo.values[box.slices])


def averaged(weights: Floats, size: Size) -> Floats:
    return _averaged(weights, size)[..., 0]


def _colours(photo: Photo) -> NDArray[Any]:
    return photo.values[..., :-1] if photo.has_alpha else photo.values


def _rounded(values: Floats, like: Photo) -> NDArray[Any]:
    if like.values.dtype.kind == "f":
        return values.astype(like.values.dtype)
    return np.asarray(np.rint(np.clip(values, 0, like.white)), like.values.dtype)


def _corrected(painted: Bytes, original: Bytes, trusted: Floats, across: int) -> Bytes:
    size = size_of(painted)
    difference = np.subtract(original, painted, dtype=np.float32)
    difference *= trusted[..., None]
    means, share = _known_means(difference, trusted, _cells(size, across))
    shifted: Floats = _interpolated(filled(means, np.minimum(4 * share, 1)), size)
    shifted += painted
    return np.rint(shifted.clip(0, 255, out=shifted), out=shifted).astype(np.uint8)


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

"""A network's coarse idea of an object, made a mask of any size with a clean edge, and cut out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.errors import Cancelled
from calotype.images.blend import Box, smooth_step
from calotype.images.photo import Photo
from calotype.images.pixels import Size, on_white, to_bytes, to_floats
from calotype.system.arrays import Bytes, Floats
from calotype.system.tasks import cancellation, in_parallel

_TILE = 384  # a large picture is worked on in such squares, and only where the edge passes
_THREADS = 6
_LARGEST_SPECK, _SPECKS_SHARE = 16, 0.003  # of one in cells, and of all together in the mask
_MOST_RESHAPING = 0.08  # of an object's area over its outline's length
_SOFTNESS = 1.6  # the fewest pixels over which an edge fades, where the colours do not tell
_WIDE_BLUR, _NARROW_BLUR = 91, 7
_FAINT = 3  # of 255: a matte's haze, which would keep the whole background alive
_Slices = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Selection:
    logits: Floats = field(repr=False)  # over the whole picture, and above 0 on the object
    is_matte: bool = False  # whether their sigmoid is the object's opacity
    points: tuple[tuple[float, float], ...] = ()  # that the user gave, as shares of each side

    @cached_property
    def _tidy(self) -> Floats:
        cells = np.reshape(self.points, (-1, 2)) * len(self.logits)
        return _without_specks(_to_the_border(self.logits), cells.astype(int))

    @property
    def is_empty(self) -> bool:
        return not (self.logits > 0).any()

    def outlines(self, size: Size) -> list[Floats]:
        """Closed lines of x and y, in a picture of that size. Quick enough to follow a pointer."""
        import cv2

        side = 1024
        inside = (cv2.resize(self._tidy, (side, side)) > 0).view(np.uint8)
        lines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1)
        return [((line[:, 0] + 0.5) * size / side).astype(np.float32) for line in lines]

    def mask(self, photo: Photo) -> Bytes:
        """[height, width], from 0 to 255 on the object."""
        import cv2

        size = photo.size
        if self.is_matte:
            opacity = 127.5 + 127.5 * np.tanh(self.logits / 2)
            levels = to_bytes(np.asarray((opacity - _FAINT) / (255 - 2 * _FAINT), np.float32))
            shrinks = max(size) < len(levels)
            how = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
            return np.asarray(cv2.resize(levels, size, interpolation=how), np.uint8)
        mask = np.empty(size[::-1], np.uint8)
        reach = self._doubt() * math.sqrt(math.prod(size)) / len(self.logits)

        def work(tile: Box, around: Box, inner: _Slices) -> None:
            logits = self._enlarged(size, around)
            if logits.min() > 0 or logits.max() <= 0:
                mask[tile.slices] = 255 * (logits[0, 0] > 0)
            else:
                colours = to_floats(on_white(photo.srgb(around)))
                mask[tile.slices] = to_bytes(_edge(logits, colours, reach)[inner])

        _by_tile(size, math.ceil(5 * reach) + 4, work)
        return mask

    def _doubt(self) -> float:
        """In cells, how far the colours may move the outline. A slight thing keeps its shape."""
        inside = self._tidy > 0
        outline = sum(np.count_nonzero(np.diff(inside, axis=axis)) for axis in (0, 1))
        return min(_MOST_RESHAPING * np.count_nonzero(inside) / max(outline, 1), 1.0)

    def _enlarged(self, size: Size, box: Box) -> Floats:
        x = self._tidy
        for axis, (part, length) in enumerate(zip(box.slices, size[::-1], strict=True)):
            count = x.shape[axis]
            places = (np.arange(part.start, part.stop) + 0.5) * count / length - 0.5
            places = places.clip(0, count - 1)
            before, after = (x.take(way(places).astype(int), axis) for way in (np.floor, np.ceil))
            x = before + (after - before) * np.expand_dims(places % 1, 1 - axis).astype(np.float32)
        return x


def _to_the_border(logits: Floats) -> Floats:
    """The network doubts its outermost cells, which would leave a line above a sky."""
    inner = np.pad(logits[1:-1, 1:-1], 1, mode="edge")
    return np.where((inner > 0) & (logits <= 0), inner, logits)


def _without_specks(logits: Floats, marked: NDArray[Any]) -> Floats:
    """Drops tiny islands and holes, but none at the `marked` x and y. Larger holes may be real."""
    import cv2

    inside = logits > 0
    allowed = _SPECKS_SHARE * np.count_nonzero(inside)
    for part in (inside, ~inside):
        _, labels, facts, _ = cv2.connectedComponentsWithStats(part.view(np.uint8))
        areas = facts[:, cv2.CC_STAT_AREA]
        order = np.argsort(areas, kind="stable")
        is_speck = areas <= _LARGEST_SPECK
        is_speck[order[areas[order].cumsum() > allowed]] = False
        is_speck[0] = is_speck[labels[marked[:, 1], marked[:, 0]]] = False
        if is_speck.any():
            logits = np.where(is_speck.take(labels.astype(int)), -logits, logits)
    return logits


def _edge(logits: Floats, colours: Floats, reach: float) -> Floats:
    """Opacity. Within `reach` of the outline, a pixel's colour says how much of it is the object.

    That counts as far as the colours on the two sides differ, beside how much each side varies.
    """
    import cv2

    inside = (logits > 0).view(np.uint8)
    inwards, outwards = (cv2.distanceTransform(m, cv2.DIST_L2, 5) for m in (inside, 1 - inside))
    depth = np.where(inside, inwards - 0.5, 0.5 - outwards)
    # Near the outline the logits place it between pixels.
    slope = np.hypot(*(cv2.Sobel(logits, -1, *way, scale=1 / 8) for way in ((1, 0), (0, 1))))
    depth = (logits / (slope + 1e-6)).clip(depth - 0.5, depth + 0.5)
    opacity = 0.5 + depth / max(_SOFTNESS, reach / 3)

    if not (near := np.abs(depth) < reach).any():
        return np.asarray(opacity, np.float32)
    step = max(int(reach / 2), 1)  # the sides' colours are wide averages, and need no more pixels
    window, cells = (
        (2 * math.ceil(3 * reach / step) + 3,) * 2,
        tuple(np.array(near.nonzero()) // step),
    )
    few, depths = colours[::step, ::step], depth[::step, ::step]
    powers = np.dstack([few, np.einsum("yxc,yxc->yx", few, few)])
    means, spread, known = [], np.float32(0.002), np.True_
    for sure in (depths > reach / 2, depths < -reach / 2):
        share = cv2.blur(sure.astype(np.float32), window)[cells]
        sums = cv2.blur(powers * sure[..., None], window)[cells] / (share[:, None] + 1e-6)
        means.append(sums[:, :3])
        spread = spread + (sums[:, 3] - (sums[:, :3] ** 2).sum(1)).clip(0)
        known = known * (share * 10).clip(0, 1)
    front, back = means
    contrast = ((front - back) ** 2).sum(1)
    mixed = (((colours[near] - back) * (front - back)).sum(1) / (contrast + 1e-6)).clip(0, 1)
    trust = known * smooth_step(contrast / (4 * spread))
    trust *= min(reach / _SOFTNESS, 1)
    by_colour = 0.5 + 1.2 * (mixed - 0.5) + 1.1 * depth[near] / reach
    opacity[near] = trust * by_colour.clip(0, 1) + (1 - trust) * opacity[near].clip(0, 1)
    return np.asarray(opacity, np.float32)


def cut_out(photo: Photo, mask: Bytes) -> Photo:
    """The photo in its own depth and space, with the mask as its alpha or multiplied into it.

    Opaque pixels stay exact, and soft ones lose the background's colour. Nothing survives under
    zero alpha, where it would come back when the picture is encoded.
    """
    source, count = photo.values, photo.values.shape[2] - photo.has_alpha
    values = np.zeros((*mask.shape, count + 1), source.dtype)
    white, is_whole = np.float32(photo.white), source.dtype.kind != "f"

    def work(tile: Box, around: Box, inner: _Slices) -> None:
        own, target = mask[tile.slices], values[tile.slices]
        if not own.any():
            return
        alpha = (
            own * (source[tile.slices][..., -1] if photo.has_alpha else white).astype("f4") / 255
        )
        target[..., -1] = np.rint(alpha) if is_whole else alpha
        np.copyto(target[..., :-1], source[tile.slices][..., :count], where=target[..., -1:] > 0)
        if (soft := (own < 255) & (target[..., -1] > 0)).any():
            seen = source[around.slices][..., :count].astype(np.float32)
            front = _foreground(seen, to_floats(mask[around.slices])[..., None])[inner][soft]
            target[soft, :-1] = np.rint(front.clip(0, white)) if is_whole else front.clip(0)

    _by_tile(photo.size, _WIDE_BLUR // 2 + _NARROW_BLUR, work)
    return photo.with_values(values)


def _foreground(colours: Floats, alpha: Floats) -> Floats:
    """Forte and Pitié, "Approximate Fast Foreground Colour Estimation" (2021)."""
    import cv2

    def blurred(values: Floats, side: int) -> Floats:
        return np.atleast_3d(np.asarray(cv2.blur(values, (side, side)), np.float32))

    front = back = colours
    for side in (_WIDE_BLUR, _NARROW_BLUR):
        share = blurred(alpha, side)
        front = blurred(front * alpha, side) / (share + 1e-5)
        back = blurred(back * (1 - alpha), side) / (1 - share + 1e-5)
        front += alpha * (colours - alpha * front - (1 - alpha) * back)
    return front


def _by_tile(size: Size, margin: int, work: Callable[[Box, Box, _Slices], None]) -> None:
    """`work` gets each tile, the same with its margin, and where the first lies in the second."""
    step, is_cancelled = max(_TILE, 4 * margin), cancellation()

    def at(corner: tuple[int, int]) -> None:
        if is_cancelled():
            raise Cancelled
        top, left = corner
        tile = Box(left, top, min(left + step, size[0]), min(top + step, size[1]))
        around = tile.padded(margin, size)
        work(tile, around, tile.moved(-around.left, -around.top).slices)

    in_parallel(at, product(range(0, size[1], step), range(0, size[0], step)), most=_THREADS)

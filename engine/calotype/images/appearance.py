"""What a picture seems to be, by its pixels: a texture that repeats, a drawing, a photograph."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calotype.images.pixels import has_alpha
from calotype.system.arrays import Bytes

_SAMPLE_SIDE = 128
_DARK, _PAPER, _PALE, _COLOURED = 40, 150, 200, 24  # of 255


@dataclass(frozen=True)
class Appearance:
    repeats: bool  # its opposite edges continue each other
    ink: Literal["pale", "dark"] | None  # if all that shows on a transparent ground is so
    is_cut_out: bool  # solid shapes on a transparent ground, unlike the strokes of a sketch
    is_drawing: bool  # lines on black or on white, as maps of edges and poses are
    paper: int  # the level of the ground, if it is dark lines on a pale one; otherwise 0
    is_grey: bool  # as a depth map is
    is_flat: bool  # patches of a few colours, as a map of segments is


def examine(pixels: Bytes) -> Appearance:
    step = math.ceil(max(pixels.shape[:2]) / _SAMPLE_SIDE)
    sample = pixels[::step, ::step].reshape(-1, pixels.shape[2])
    shown = sample[:, 3] > 127 if has_alpha(pixels) else np.ones(len(sample), bool)
    colours = np.ascontiguousarray(sample[shown, :3].T)  # numpy is slow along a short axis
    brightest, dimmest = colours.max(axis=0), colours.min(axis=0)
    dark, pale = brightest < _DARK, dimmest > _PALE
    codes = np.sort(np.dot((1 << 16, 1 << 8, 1), colours))
    ink: Literal["pale", "dark"] | None = None
    if not shown.all():
        ink = "pale" if pale.sum() >= 0.9 * len(pale) else "dark" if dark.all() else None
    ground = np.count_nonzero(~shown) + dark.sum() + pale.sum()
    is_cut_out = has_alpha(pixels) and _is_solid(pixels[::step, ::step, 3])
    has_ground = is_cut_out or not has_alpha(pixels)
    is_on_paper = has_ground and np.sum(dimmest > _PAPER) > 0.7 * len(dimmest)
    return Appearance(
        repeats=_repeats(pixels),
        ink=ink,
        is_cut_out=is_cut_out,
        is_drawing=bool(ground > 0.7 * len(sample)),
        paper=int(np.percentile(dimmest[dimmest > _PAPER], 10)) if is_on_paper else 0,
        is_grey=bool(np.sum(brightest - dimmest > _COLOURED) < 0.02 * len(sample)),
        is_flat=bool(np.count_nonzero(np.diff(codes)) < 64),
    )


def _is_solid(alpha: Bytes) -> bool:
    """Whether much of what shows lies well inside its outline."""
    shown, reach = alpha > alpha.max() // 2, math.ceil(max(alpha.shape) / 64)
    window = (2 * reach + 1,) * 2
    inside = sliding_window_view(np.pad(shown, reach, "edge"), window).all(axis=(2, 3))
    return bool(inside.sum() > shown.sum() / 3)


def _repeats(pixels: Bytes) -> bool:
    """Each edge is as like the opposite one as its own neighbour, which chance would not give."""
    if min(pixels.shape[:2]) < 8:
        return False
    across, by_chance = 0.0, 0.0
    for lines in (pixels, pixels.swapaxes(0, 1)):
        first, second, last_but_one, last = lines[[0, 1, -2, -1]].astype(np.float32)
        step = np.abs(first - last).mean()
        if step > np.abs(first - second).mean() + np.abs(last - last_but_one).mean():
            return False
        across += step
        by_chance += max(
            np.abs(first - np.roll(last, len(last) // parts, axis=0)).mean() for parts in (2, 3, 7)
        )
    return bool(by_chance > 2 * across + 4)

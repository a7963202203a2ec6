"""From coarse logits to a clean cut-out, on a disc whose true edge and colour are known."""

import numpy as np
import pytest

from calotype.images import Photo, Traits
from calotype.images.selection import Selection, cut_out

RED, GREEN = np.array([220, 30, 40]), np.array([20, 200, 60])
WIDTH, HEIGHT, RADIUS = 900, 600, 230


def depth(columns, rows):
    """Pixels inside the disc's edge, at the cells of a grid over the picture."""
    x, y = (np.arange(columns) + 0.5) * WIDTH / columns, (np.arange(rows) + 0.5) * HEIGHT / rows
    return (RADIUS - np.hypot(x - 430, y[:, None] - 310)).astype(np.float32)


def disc(softness):
    alpha = (0.5 + depth(WIDTH, HEIGHT) / softness).clip(0, 1)[..., None]
    return np.rint(alpha * RED + (1 - alpha) * GREEN).astype(np.uint8), alpha[..., 0]


def test_the_colours_bring_a_coarse_outline_to_the_true_edge():
    (pixels, alpha), too_large = disc(2), Selection(depth(128, 128) + 1.5)
    errors = [
        np.abs(too_large.mask(Photo(each)) / 255 - alpha).sum() / (2 * np.pi * RADIUS)
        for each in (pixels, np.zeros_like(pixels))
    ]
    assert errors[0] < 0.5 and errors[1] == pytest.approx(1.5, abs=0.1)  # in pixels


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_cut_out_keeps_its_own_values_and_none_of_the_background(dtype):
    pixels, alpha = disc(6)
    values = Photo(pixels).in_depth(dtype).values
    photo, mask = Photo(values, Traits(dpi=(300, 300))), np.rint(alpha * 255).astype(np.uint8)
    cut = cut_out(photo, mask)
    assert (cut.values.dtype, cut.traits) == (dtype, photo.traits)
    assert (cut.values[mask == 255, :3] == values[mask == 255]).all()
    assert not cut.values[mask == 0].any()
    assert (cut.srgb()[..., 3] == mask).all()
    assert (
        np.abs(cut.srgb()[mask > 30, :3] - RED).max() < 25 < np.abs(pixels[mask > 30] - RED).max()
    )


def test_what_was_transparent_stays_so():
    grey = np.dstack([np.full((4, 4), 90), np.tile([0, 100, 255, 255], (4, 1))]).astype(np.uint8)
    cut = cut_out(Photo(grey), np.tile(np.uint8([255, 255, 128, 0]), (4, 1)))
    assert cut.values[0].tolist() == [[0, 0], [90, 100], [90, 128], [0, 0]]


def test_specks_go_but_real_holes_and_marked_specks_stay():
    logits = depth(256, 256)
    logits[5, 5] = logits[5, 250] = 9
    logits[120, 120] = logits[140:150, 140:150] = -9
    selection = Selection(logits, points=((250.5 / 256, 5.5 / 256),))
    inside = selection.mask(Photo(np.zeros((256, 256, 3), np.uint8))) > 127
    assert (inside[5, 5], inside[5, 250], inside[120, 120], inside[145, 145]) == (0, 1, 1, 0)


def test_an_outline_follows_the_edge():
    (line,) = Selection(depth(256, 256)).outlines((WIDTH, HEIGHT))
    assert np.abs(np.hypot(*(line - (430, 310)).T) - RADIUS).max() < 1.5


def test_an_object_that_all_but_reaches_the_border_reaches_it():
    logits = np.full((64, 64), -8, np.float32)
    logits[1:20, 1:-1] = 8
    mask = Selection(logits).mask(Photo(np.full((640, 640, 3), 200, np.uint8)))
    assert (mask[:190] == 255).all() and not mask[210:].any()

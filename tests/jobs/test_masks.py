"""Masks as people make them, each read beside its picture."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from calotype import InputError
from calotype.images.masks import check_shape, read_mask
from calotype.request.picture_data import PictureData

SIZE = (192, 128)
HOLE = np.zeros(SIZE[::-1], bool)
HOLE[37:83, 61:131] = True
WHITE, BLACK, RED, BLUE = (255, 255, 255), (0, 0, 0), (255, 0, 0), (0, 0, 255)


def blotches(low=0, high=256, seed=0):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(low, high, (8, 12, 3), np.uint8))
    grain = rng.integers(-2, 3, (*SIZE[::-1], 1))
    return np.clip(coarse.resize(SIZE, Image.BICUBIC) + grain, 0, 255).astype(np.uint8)


def drawing():
    page = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(page).line([0, 110, 90, 40, 191, 120], "black", 3)
    return np.array(page)


PHOTO, LINES = blotches(), drawing()
PICTURES = {
    "photo": PHOTO,
    "grey": PHOTO[..., [0, 0, 0]],
    "pale": blotches(238, 250),
    "night": blotches(0, 20),
    "line art": LINES,
    "white page": np.full_like(PHOTO, 255),
}


def file(picture, kind="PNG", **how):
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(buffer := io.BytesIO(), kind, **how)
    return PictureData(buffer.getvalue(), "given")


def painted(ground, colour, where=HOLE):
    return np.where(where[..., None], colour, ground).astype(np.uint8)


def layer(colours, opaque):
    return np.dstack([np.broadcast_to(colours, PHOTO.shape), opaque * 255]).astype(np.uint8)


def labels():
    image = Image.fromarray((HOLE * (1 + (np.arange(SIZE[0]) > 100))).astype(np.uint8))
    image.putpalette([*BLACK, 128, 0, 0, 0, 64, 0])
    return image


def read(mask, picture=PHOTO):
    return read_mask(mask if isinstance(mask, PictureData) else file(mask), file(picture)).amounts


SPECKS = np.random.default_rng(0).random(HOLE.shape) < 0.02
MASKS = {
    "1-bit": HOLE,
    "0 and 1": HOLE.astype(np.uint8),
    "0 and 1 in 16 bits": HOLE.astype(np.uint16),
    "16 bits": HOLE.astype(np.uint16) * 65535,
    "0 and 1 as an array": PictureData.of(np.where(HOLE, 1, 0)),
    "red": painted(BLACK, RED),
    "blue": painted(BLACK, BLUE),
    "palette labels": labels(),
    "specks": np.maximum(HOLE * 255, SPECKS).astype(np.uint8),
    "haze": painted((3, 3, 3), (252, 252, 252)),
    "JPEG": file(painted(BLACK, WHITE), "JPEG", quality=95),
    "white strokes": layer(WHITE, HOLE),
    "red strokes": layer(RED, HOLE),
    "a red tint": layer(RED, HOLE * 0.4),
    "strokes of two colours": layer(painted(RED, BLUE, HOLE & (np.arange(192) > 99)), HOLE),
    "corrected strokes": layer(painted(BLACK, WHITE), HOLE | (np.arange(192) < 20)),
    "a hole in another picture": layer(blotches(seed=1), ~HOLE),
}


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_means_the_same_beside_any_picture(name, picture):
    assert np.array_equal(read(MASKS[name], PICTURES[picture]), HOLE * 255)


@pytest.mark.parametrize("name", PICTURES)
def test_an_erased_hole_is_the_mask(name):
    erased = layer(PICTURES[name], ~HOLE)
    assert np.array_equal(read(erased, PICTURES[name]), HOLE * 255)
    assert np.array_equal(read(erased, erased), HOLE * 255)


def test_an_array_of_one_channel_is_a_mask():
    assert np.array_equal(read(PictureData.of(HOLE[..., None] * 1.0), PHOTO), HOLE * 255)


def test_a_hole_erased_in_a_cut_out_leaves_its_background():
    shown = np.broadcast_to(np.arange(SIZE[0]) > 30, HOLE.shape)
    assert np.array_equal(read(layer(PHOTO, shown & ~HOLE), layer(PHOTO, shown)), HOLE * 255)


@pytest.mark.parametrize(
    ("name", "colour"),
    [("photo", WHITE), ("grey", WHITE), ("night", WHITE), ("photo", RED), ("line art", RED)],
)
@pytest.mark.parametrize("quality", [None, 90, 70])
def test_strokes_on_a_copy_are_the_mask(name, colour, quality):
    copy = painted(PICTURES[name], colour)
    found = read(file(copy, "JPEG", quality=quality) if quality else copy, PICTURES[name])
    wrong = np.count_nonzero(np.abs(found - HOLE * 255) > 24)
    assert wrong <= (0.04 * HOLE.sum() if quality else 0)
    assert not found[:30].any() and found[42:78, 66:126].min() > 230


def test_soft_edges_and_greys_stay_amounts():
    y, x = np.ogrid[-1:1:128j, -1:1:192j]
    soft = (np.exp(-8 * (x * x + y * y)) * 255).astype(np.uint8)
    for picture in PICTURES.values():
        for mask in (soft, 255 - soft, HOLE * np.uint8(100), ~HOLE * np.uint8(255)):
            assert np.array_equal(read(mask, picture), mask)


def test_a_sideways_mask_is_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(read(file(np.rot90(HOLE), exif=exif)), HOLE * 255)


def test_specks_alone_mark_nothing():
    assert not read(SPECKS.astype(np.uint8)).any()


@pytest.mark.parametrize(
    ("mask", "picture", "cause"),
    [
        (layer(BLACK, HOLE), PHOTO, "only black and transparent"),
        (layer(BLACK, HOLE & False), PHOTO, "wholly transparent"),
        (PHOTO, PHOTO, "nothing marked"),
        (painted(PHOTO, BLACK), PHOTO, "partly black"),
        (painted(PHOTO, blotches(seed=1)), PHOTO, "strokes of one colour"),
        (painted(LINES, WHITE), LINES, "white strokes are lost"),
        (painted(WHITE, RED), PHOTO, "neither marks on black nor a copy"),
        (blotches(seed=1), PHOTO, "neither marks on black nor a copy"),
        (layer(blotches(seed=1), HOLE), PHOTO, "either that piece or the rest"),
        (PHOTO[:, :128], PHOTO, "same shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_mask_is_refused_with_its_cause(mask, picture, cause):
    with pytest.raises(InputError, match=cause):
        read(mask, picture)


def test_a_mask_that_lies_on_its_side_is_told_why():
    with pytest.raises(InputError, match=r"^The mask is 128x192, .* turned upright"):
        check_shape(PictureData(b""), SIZE[::-1], PictureData(b""), SIZE)

"""What jobs keep of the picture that they are given, and the sizes that they choose for it."""

import tracemalloc
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from calotype import Control, Request
from calotype.images import Photo, Traits, encoded, load_image, load_photo
from calotype.images.blend import Box, lying_over
from calotype.jobs.controls import MakeMap
from calotype.jobs.sample import SamplingPass
from calotype.provenance import restore
from calotype.provenance.restoration import required_settings, restore_settings
from tests.support import flow_models
from tests.support.flow_cases import picture as waves
from tests.support.pictures import YUNET, drawn_face, images
from tests.tools import cases

ADOBE = imagecodecs.cms_profile("adobergb")
GREEN = (0, 65535, 0)  # which sRGB cannot hold


def spot(size, left, top, side):
    mask = np.zeros(size[::-1], np.uint8)
    mask[top : top + side, left : left + side] = 255
    return mask


@pytest.fixture
def camera(tmp_path):
    """Saves pixels as 16-bit Adobe RGB, with a green corner and detail finer than 8 bits."""

    def save(pixels):
        fine = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint16)
        values = pixels.astype(np.uint16) * 256 + fine
        values[:16, :16] = GREEN
        exif = Image.Exif()
        exif[0x010F] = "A maker"
        photo = Photo(values, Traits(ADOBE, (300, 300), exif.tobytes()))
        (tmp_path / "photo.png").write_bytes(b"".join(encoded(photo, ".png", {})))
        return tmp_path / "photo.png", values

    return save


@pytest.fixture
def made(engine, tmp_path):
    """The values of the file that a job writes, which must have the camera's traits."""

    def run(request):
        photo = load_photo(images(engine, request)[-1].save(tmp_path / "made.png"))
        assert (photo.values.dtype, photo.traits.profile) == (np.uint16, ADOBE)
        assert round(photo.traits.dpi[0]) == 300 and b"A maker" in photo.traits.exif
        return photo.values

    return run


@pytest.fixture
def shown(monkeypatch):
    """The size of each pass, and the pixels that it was given."""
    passes, repaint = [], SamplingPass.repaint

    def noted(self, job, patch, number=0):
        passes.append((self.size, patch.pixels.copy()))
        return repaint(self, job, patch, number)

    monkeypatch.setattr(SamplingPass, "repaint", noted)
    return passes


@pytest.mark.parametrize("only_masked", [False, True])
@pytest.mark.parametrize("size", [(96, 64), (1300, 900)])
def test_a_repair_leaves_every_other_value(job, camera, made, size, only_masked):
    (image, values), mask = camera(waves(*size)), spot(size, 50, 30, 20)
    result = made(job(image=image, mask=mask, only_masked=only_masked, count=2))
    kept = spot(size, 42, 22, 36) == 0
    assert np.array_equal(result[kept], values[kept])
    assert np.abs(result.astype(int) - values)[mask > 0].mean() > 1000


def test_extending_leaves_every_other_value(job, camera, made):
    image, values = camera(waves(64, 48))
    result = made(job(image=image, extend=(0, 0, 24, 0)))
    assert np.array_equal(result[:, :56], values[:, :56]) and result[:, 64:].mean() > 5000


def test_face_repair_leaves_every_other_value(job, camera, made):
    picture = Image.new("RGB", (700, 500), (110, 130, 150))
    picture.paste(drawn_face(200), (300, 100))
    image, values = camera(np.asarray(picture))
    result = made(job(image=image, strength=0, fix_faces=True, parts=[cases.trained(YUNET)]))
    moved = (result != values).any(axis=2)
    assert moved[180:220, 380:420].all() and not moved[:, :300].any()


@pytest.mark.parametrize("how", ["lanczos", "network", "redraw"])
def test_upscaling_keeps_a_wide_gamut_and_fine_steps(job, camera, made, monkeypatch, how):
    def unchanged(self, job, patch, number):
        yield from ()
        return patch.pixels

    monkeypatch.setattr(SamplingPass, "repaint", unchanged)
    image, _ = camera(waves(40, 32))
    upscaler = cases.file("compact", "tools") if how == "network" else "lanczos"
    redraw = 0.3 if how == "redraw" else None
    result = made(job(image=image, upscale=True, upscaler=upscaler, redraw=redraw))
    clipped = Photo(result, Traits(ADOBE))
    clipped = clipped.from_srgb(clipped.srgb())
    assert np.mean(clipped[4:24, 4:24, 0].astype(int) - result[4:24, 4:24, 0]) > 20_000
    assert np.mean(clipped[40:] != result[40:]) > 0.9


def test_a_large_photo_is_copied_less_than_three_times(engine, job, camera):
    size = (2000, 1500)
    image, values = camera(waves(*size))
    request = job(image=image, mask=spot(size, 900, 700, 100))
    forecast = engine.forecast(request)
    tracemalloc.start()
    try:
        images(engine, request)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values.nbytes < peak < 3 * values.nbytes
    assert 2 * values.nbytes <= forecast.picture_bytes <= 3 * values.nbytes


@pytest.mark.parametrize("only_masked", [False, True])
def test_an_erased_hole_is_filled_from_around_it_and_ends_opaque(engine, job, shown, only_masked):
    alpha = 255 - np.maximum(spot((64, 64), 24, 24, 16), spot((64, 64), 22, 22, 20) // 2)
    erased = np.dstack([np.where(alpha[..., None], (40, 90, 60), 255), alpha]).astype(np.uint8)
    (image,) = images(engine, job(image=erased, mask=erased, only_masked=only_masked))
    assert np.abs(shown[0][1].astype(int) - (40, 90, 60)).max() <= 1
    assert image.pixels.shape == (64, 64, 3) and (image.pixels[:12] == (40, 90, 60)).all()


def test_a_large_picture_is_repainted_only_where_it_is_masked(engine, job):
    def is_only_masked(own, **fields):
        request = job(image=waves(*own), **{"mask": spot(own, 8, 8, 16)} | fields)
        return engine.describe(request).request.only_masked

    assert is_only_masked((900, 600)) and is_only_masked((900, 600), mask=None, extend=(8, 0, 0, 0))
    assert not is_only_masked((90, 60))
    for choice in ({"only_masked": False}, {"size": (96, 64)}, {"seamless": True}):
        assert not is_only_masked((900, 600), **choice)


def test_a_smaller_mask_marks_the_same_part(engine, job):
    start, mask = waves(900, 600), spot((300, 200), 100, 50, 10)
    (image,) = images(engine, job(image=start, mask=mask, mask_blur=0))
    rows, columns = np.nonzero((image.pixels != start).any(axis=2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (149, 180, 299, 330)


@pytest.mark.parametrize("fields", [{}, {"mask": spot((30, 20), 4, 4, 8)}])
def test_a_small_picture_is_painted_at_the_models_area(engine, job, shown, fields):
    (image,) = images(engine, job(image=waves(30, 20), **fields))
    assert (shown[0][0], image.image.size) == ((80, 56), (30, 20))
    assert np.array_equal(images(engine, image.request)[0].pixels, image.pixels)
    assert engine.describe(job(image=waves(30, 20), hires=4)).size == (120, 80)


def test_a_control_gives_only_its_shape(engine):
    lines = np.zeros((400, 600), np.uint8)
    assert engine.describe(Request(controls=[("demo-edges", lines)])).size == (312, 208)


def test_kontext_edits_at_about_a_megapixel(engine, job):
    kontext = job(model=flow_models.model("flux1", base=True, suffix="-kontext"))
    request = replace(kontext, size=None, references=[waves(512, 384)])
    assert engine.describe(request).size == (1184, 880)


@pytest.mark.parametrize("ink", [0, 255])
def test_lines_on_transparency_are_white_on_black(engine, ink):
    lines = spot((32, 32), 8, 8, 16) - spot((32, 32), 9, 9, 14)
    layer = np.dstack([np.full((32, 32, 3), ink, np.uint8), lines])
    request = Request(controls=[("demo-edges", layer)], device="cpu")
    *_, seen = engine.control_map(request)
    assert np.array_equal(seen.pixels, np.dstack([lines] * 3))
    assert not any(
        "laid on" in each or "photo" in each for each in engine.describe(request).notices
    )


@pytest.mark.parametrize(("map", "is_told"), [("none", True), ("canny", False)])
def test_a_photograph_is_not_taken_for_a_map_in_silence(engine, map, is_told):
    notices = engine.describe(Request(controls=[Control("demo-edges", waves(64, 64), map)])).notices
    assert any("looks like a photograph" in each for each in notices) == is_told


@pytest.mark.parametrize(("network", "scale"), [(False, 4), (False, 1.5), (True, 2)])
def test_a_seamless_picture_stays_so_when_it_is_upscaled(engine, network, scale):
    y, x = np.ogrid[:48, :64]
    turn = 2 * np.pi * (3 * x / 64 + 2 * y / 48)
    tile = (128 + 100 * np.sin(turn[..., None] + np.arange(3))).astype(np.uint8)
    upscaler = cases.file("compact", "tools") if network else "lanczos"
    request = Request(image=tile, upscale=True, upscaler=upscaler, scale=scale, device="cpu")
    alone, among = (
        images(engine, replace(request, image=each))[0].pixels
        for each in (tile, np.tile(tile, (3, 3, 1))[:-9, :-9])
    )
    height, width, _ = alone.shape
    if scale != 1.5:  # at which the cut picture's own scale is rounded
        assert np.abs(among[height : 2 * height, width : 2 * width].astype(int) - alone).max() <= 1
    if not network:
        steps = np.abs(alone.astype(int) - np.roll(alone, 1, axis=1)).mean(axis=(0, 2))
        assert steps[0] == pytest.approx(steps[1:].mean(), rel=0.1)


def test_a_default_scale_shrinks_to_fit(engine):
    request = Request(image=waves(9000, 20), upscale=True, upscaler="lanczos")
    described = engine.describe(request)
    assert described.size == (16380, 36) and "The scale is 1.82" in described.notices[0]
    assert images(engine, replace(request, device="cpu"))[0].image.size == (16380, 36)
    assert engine.describe(Request(image=request.image, extend=(64, 0, 0, 0))).size == (9064, 20)


def test_an_old_record_says_what_will_differ(engine, job, camera, saved, tmp_path):
    mask = saved(spot((64, 48), 20, 20, 8) // 255, "mask.png")
    (image,) = images(engine, job(image=camera(waves(64, 48))[0], mask=mask))
    path = image.save(tmp_path / "made.png")
    assert restore(path).notices == ()
    settings = required_settings(path)
    old = restore_settings(replace(settings, request={**settings.request, "version": 2}))
    assert old.request.size == (64, 48)
    assert "keeps its own colours and depth; the mask mask.png is read beside" in old.notice


@pytest.mark.parametrize("fields", [{}, {"hires": 2}, {"size": (64, 64)}])
def test_a_redrawn_photo_keeps_its_profile_and_metadata(engine, job, camera, made, fields):
    path, _ = camera(waves(64, 48))
    values = made(job(image=path, **fields))
    plain = images(engine, job(image=load_image(path).pixels, **fields))[0].pixels
    assert np.abs(Photo(values, Traits(ADOBE)).srgb().astype(int) - plain).max() <= 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif"])
def test_pillow_saves_a_result_with_its_profile(tmp_path, name):
    Photo(waves(8, 8), Traits(ADOBE)).image().save(tmp_path / name)
    assert load_photo(tmp_path / name).traits.profile == ADOBE


@pytest.mark.parametrize("only_masked", [False, True])
def test_extending_a_cut_out_paints_all_around_it(engine, job, only_masked):
    cut = np.dstack([waves(64, 64), spot((64, 64), 8, 8, 48)])
    request = job(image=cut, extend=(32, 0, 0, 0), only_masked=only_masked)
    made = images(engine, request)[0].pixels
    assert made.shape == (64, 96, 3) and np.array_equal(made[8:56, 40:88], cut[8:56, 8:56, :3])
    assert "painted with the margins" in " ".join(engine.describe(request).notices)


def test_an_extended_sketch_is_laid_on_white(engine, job):
    lines = spot((64, 64), 8, 8, 48) - spot((64, 64), 9, 9, 46)
    sketch = np.dstack([np.zeros((64, 64, 3), np.uint8), lines])
    made = images(engine, job(image=sketch, extend=(32, 0, 0, 0)))[0].pixels
    assert np.array_equal(made[:, 44:], 255 - np.dstack([lines] * 3)[:, 12:])


def test_a_control_stays_over_the_picture_that_is_extended(engine, monkeypatch):
    maps, part = [], MakeMap.part
    monkeypatch.setattr(MakeMap, "part", lambda *x: maps.append(part(*x)) or maps[-1])
    square = np.dstack([spot((64, 64), 24, 24, 16)] * 3)
    controls, margins = [("demo-edges", square)], (64, 0, 0, 0)
    request = Request(image=waves(64, 64), extend=margins, controls=controls, size=(128, 64))
    images(engine, replace(request, steps=2, device="cpu"))
    assert np.array_equal(maps[0][:, 64:], square) and maps[0][:, :64].max() < 40


def test_pencil_on_paper_is_white_on_black(engine):
    lines = np.dstack([spot((32, 32), 8, 8, 16) - spot((32, 32), 9, 9, 14)] * 3)
    drawing = np.where(lines, 0, (236, 230, 215)).astype(np.uint8)
    request = Request(controls=[("demo-edges", drawing)], device="cpu")
    *_, seen = engine.control_map(request)
    assert np.array_equal(seen.pixels, lines)
    assert "is inverted" in " ".join(engine.describe(request).notices)


def test_a_grey_file_that_stays_grey_says_so(engine, job):
    scan = waves(64, 64)[..., 0].astype(np.uint16) * 257
    request = job(image=scan, mask=spot((64, 64), 8, 8, 16))
    assert images(engine, request)[0].photo.is_grey
    assert "painted in greys" in " ".join(engine.describe(request).notices)


def test_a_guide_that_was_cropped_to_its_place_shows_the_rest_beside_it():
    wide = Photo(waves(96, 64))
    seen = lying_over(wide, Box(0, 0, 32, 32), Box(-8, 0, 40, 32))
    assert np.array_equal(seen.values, wide.values)

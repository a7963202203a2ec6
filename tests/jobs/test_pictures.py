from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from calotype import InputError, MemoryEvent, NoticeEvent
from tests.support import flow_models, models
from tests.support.flow_cases import picture as waves
from tests.support.pictures import images


def hole(width, height):
    """A soft blot in the middle, and exact black around it."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return (np.clip(2 - 4 * np.hypot(x, y), 0, 1) * 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("asked", "used"), [((990, 316), "992x320"), ((20, 17), "24x16"), ((504, 520), None)]
)
def test_no_size_is_rounded_in_silence(engine, job, asked, used):
    notices = engine.describe(job(size=asked)).notices
    expected = "{}x{} becomes {}: this model needs multiples of 8.".format(*asked, used)
    assert notices == ((expected,) if used else ())


def test_the_notice_comes_before_the_picture(engine, job):
    events = list(engine.generate(job(size=(30, 20))))
    assert NoticeEvent("30x20 becomes 32x24: this model needs multiples of 8.") in events
    assert events[-1].pixels.shape == (24, 32, 3)
    assert events[-1].request.size == (32, 24)


def test_a_second_pass_beyond_the_largest_size_is_refused(engine, job):
    with pytest.raises(InputError, match="`hires` would take 2048x64 to 16384x512"):
        engine.describe(job(size=(2048, 64), hires=8))


def test_a_start_picture_gives_the_size_unless_it_is_far_too_large(engine, job, saved):
    assert engine.describe(job(image=saved(waves(80, 40), "small.png"))).size == (80, 40)
    photo = engine.describe(job(image=saved(waves(1600, 400), "photo.jpg")))
    assert photo.size == (128, 32)
    assert "1600x400 becomes 128x32" in photo.notices[0]


def test_cropping_and_the_paper_behind_a_sketch_are_stated(engine, job, saved):
    strokes = (np.eye(32, 64) + np.eye(32, 64, 1)).astype(np.uint8) * 255
    request = job(image=saved(np.dstack([waves(64, 32), strokes]), "sketch.png"), size=(32, 32))
    assert engine.describe(request).notices == (
        "The transparent parts of sketch.png are laid on white.",
        "sketch.png (64x32) is cropped to fit 32x32.",
    )
    assert images(engine, request)[0].pixels.shape == (32, 32, 3)


@pytest.mark.parametrize("changes", [{}, {"count": 2}, {"hires": 2}, {"size": (32, 32)}])
def test_a_redrawn_cut_out_keeps_its_outline(engine, job, saved, changes):
    alpha = hole(64, 32)
    cut_outs = (
        saved(
            np.dstack([np.where(alpha[..., None], waves(64, 32), hidden), alpha]), f"{hidden}.png"
        )
        for hidden in (0, 255)
    )
    first, second = (images(engine, job(image=each, **changes))[-1].pixels for each in cut_outs)
    wanted = ImageOps.fit(Image.fromarray(alpha), first.shape[1::-1], Image.Resampling.LANCZOS)
    assert np.array_equal(first[..., 3], wanted)
    assert np.array_equal(first, second), "hidden colours have no part in it"


def test_a_sideways_photo_is_used_upright(engine, job, saved, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(waves(48, 32))).save(tmp_path / "sideways.png", exif=exif)
    files = tmp_path / "sideways.png", saved(waves(48, 32), "upright.png")
    assert np.array_equal(*(images(engine, job(image=file))[0].pixels for file in files))


def test_strength_zero_runs_no_step(engine, job, saved):
    start = saved(waves(32, 32), "start.png")
    first, second = images(engine, job(image=start, strength=0, count=2))
    assert "denoise" not in first.seconds
    assert np.array_equal(first.pixels, second.pixels)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("ordinary", (48, 32)),
        ("ordinary", (900, 600)),
        ("nine-channel", (45, 30)),
        ("flow", (45, 30)),
    ],
)
def test_unmasked_pixels_stay_exact_at_the_pictures_own_size(engine, job, saved, kind, size):
    sd1 = models.checkpoint("sd1", inpainting=kind == "nine-channel")
    model = flow_models.model("z-image") if kind == "flow" else sd1
    start, mask = waves(*size), hole(*size)
    request = job(model=model, image=saved(start, "start.png"), mask=saved(mask, "mask.png"))
    chosen = size if kind == "flow" else None  # whose own area would take long
    (image,) = images(engine, replace(request, only_masked=False, size=chosen))
    assert np.array_equal(image.pixels[mask == 0], start[mask == 0])
    assert np.abs(image.pixels[mask == 255].astype(int) - start[mask == 255]).mean() > 10
    assert np.array_equal(images(engine, image.request)[0].pixels, image.pixels)
    assert replace(image.request, mask=None).mask_blur is None


def test_an_inpainting_model_also_paints_from_nothing(engine, job):
    events = list(engine.generate(job(model=models.checkpoint("sd1", inpainting=True), hires=1.5)))
    memory = [event for event in events if isinstance(event, MemoryEvent)][-1]
    assert list(memory.stage_peaks) == [stage.name for stage in memory.forecast.stages]
    assert events[-1].pixels.shape == (48, 48, 3)


def test_masks_that_cannot_be_meant(engine, job, saved):
    start = saved(waves(64, 32), "start.png")
    with pytest.raises(InputError, match=r"is 32x32, but start\.png is 64x32"):
        engine.describe(job(image=start, mask=saved(hole(32, 32), "square.png")))
    black = job(image=start, mask=saved(np.zeros((16, 32), np.uint8), "black.png"))
    assert "nothing is repainted" in engine.describe(black).notices[0]
    assert np.array_equal(images(engine, black)[0].pixels, waves(64, 32))


def test_only_klein_takes_references(engine, job, saved):
    references = [saved(waves(2048, 1100), "large.jpg")]
    with pytest.raises(InputError, match="cannot edit by instruction"):
        engine.describe(job(references=references))
    klein = job(model=flow_models.model("flux2-klein"), references=references)
    assert engine.describe(klein).size == (1392, 736)

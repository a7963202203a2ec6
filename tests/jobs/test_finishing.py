"""Upscaling, redrawing, repainting a part, extending and face repair, as whole jobs."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from calotype import Cancelled, InputError, MemoryEvent, NoticeEvent, Request, StepEvent
from calotype.images.blend import rim_matched
from calotype.jobs.sample import SamplingPass
from calotype.provenance import restore
from calotype.system.files import models_folder
from tests.jobs import files
from tests.support import flow_models, models
from tests.support.flow_cases import picture as waves
from tests.support.pictures import YUNET, drawn_face, images, psnr
from tests.tools import cases


@pytest.fixture(autouse=True)
def empty_library(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


@pytest.fixture
def upscaler():
    return cases.file("compact", "tools")


@pytest.fixture
def checked(engine, tmp_path):
    """Runs a job. Its forecast must hold, its progress end, and its PNG make it again."""

    def run(request):
        engine.unload()
        forecast = engine.forecast(request)
        *events, image = engine.generate(request)
        memory = [event for event in events if isinstance(event, MemoryEvent)][-1]
        assert memory.peak_bytes == pytest.approx(forecast.peak_bytes, rel=0.02)
        assert list(memory.stage_peaks) == [stage.name for stage in forecast.stages]
        fractions = [event.fraction for event in events if isinstance(event, StepEvent)]
        assert fractions == sorted(fractions) and fractions[-1] == 1
        restored = restore(image.save(tmp_path / "made.png"), onto=request)
        assert restored.notices == ()
        assert np.array_equal(images(engine, restored.request)[0].pixels, image.pixels)
        assert engine.describe(request).size == image.image.size
        return image.pixels

    return run


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, NoticeEvent))


def spot(size, left, top, side):
    mask = np.zeros(size[::-1], np.uint8)
    mask[top : top + side, left : left + side] = 255
    return mask


def changed(before, after):
    return (before != after).any(axis=2)


def test_upscaling_keeps_alpha_and_hides_what_was_hidden(checked, saved, upscaler, path_options):
    alpha, made = spot((24, 16), 4, 4, 8), []
    for hidden in (0, 255):
        cut_out = np.dstack([np.where(alpha[..., None], waves(24, 16), hidden), alpha])
        image = saved(cut_out.astype(np.uint8), "cut-out.png")
        made.append(checked(Request(image=image, upscale=True, upscaler=upscaler, **path_options)))
    assert np.array_equal(*made)
    assert np.array_equal(made[0][..., 3], Image.fromarray(alpha).resize((48, 32), Image.LANCZOS))


@pytest.mark.parametrize(
    ("scale", "rounds", "rest"), [(1.5, 1, False), (4, 2, False), (5, 2, True)]
)
def test_any_scale_is_reached(engine, upscaler, runs, scale, rounds, rest):
    fields = {"upscale": True, "upscaler": upscaler, "scale": scale, "device": "cpu"}
    events = list(engine.generate(Request(image=waves(12, 8), **fields)))
    assert (events[-1].image.size, len(runs)) == ((12 * scale, 8 * scale), rounds)
    assert ("Lanczos" in notices(events)) == rest


def test_lanczos_runs_until_an_upscaler_is_installed(engine, saved, upscaler, tmp_path):
    request = Request(image=saved(waves(24, 16), "a.png"), upscale=True, device="cpu")
    *events, plain = engine.generate(request)
    assert "No upscaler is installed" in notices(events)
    assert np.array_equal(plain.pixels, Image.open(request.image).resize((48, 32), Image.LANCZOS))
    files.copy(upscaler, models_folder() / "sharp.safetensors")
    *events, sharp = engine.generate(request)
    assert "sharp.safetensors" in notices(events) and psnr(sharp.pixels, plain.pixels) < 45
    again = restore(plain.save(tmp_path), onto=request).request
    assert np.array_equal(images(engine, again)[0].pixels, plain.pixels)


def test_a_plain_upscale_is_described_without_a_model(engine, upscaler, tmp_path):
    request = Request(image=waves(24, 16), upscale=True, model=tmp_path / "absent.safetensors")
    plain, sharp = (engine.describe(replace(request, upscaler=u)) for u in ("lanczos", upscaler))
    assert (plain.name, plain.family, plain.size) == ("lanczos", "upscaler", (48, 32))
    assert sharp.path == upscaler and "scale" in sharp.effective and "steps" not in sharp.effective
    with pytest.raises(InputError, match=r"absent\.safetensors"):
        engine.describe(replace(request, redraw=0.5))


def test_an_upscaler_serves_the_high_resolution_pass(checked, job, upscaler):
    assert psnr(checked(job(hires=1.5, upscaler=upscaler)), checked(job(hires=1.5))) < 45


def test_redrawing_runs_each_tile_and_can_be_stopped(checked, engine, job, saved):
    request = job(image=saved(waves(60, 35), "a.png"), upscale=True, redraw=0.5)
    plain = images(engine, replace(request, redraw=None))[0].pixels
    assert changed(plain, checked(request)).mean() > 0.99
    with pytest.raises(Cancelled):
        for event in engine.generate(request):
            if isinstance(event, StepEvent):
                engine.stop()


def test_tiles_that_disagree_leave_no_seam_and_no_gap(engine, job, monkeypatch):
    """Each tile is given stripes of its own depth, which no match of colours can even out."""

    def striped(self, job, patch, number):
        yield from ()
        rows = (np.arange(patch.box.top, patch.box.bottom) % 2 * 2 - 1)[:, None, None]
        return np.broadcast_to(128 + rows * (20 + number % 2 * 60), patch.pixels.shape).astype("u1")

    monkeypatch.setattr(SamplingPass, "repaint", striped)
    grey = np.full((300, 350, 3), 128, np.uint8)
    (image,) = images(engine, job(model=None, image=grey, upscale=True, redraw=0.3))
    depth = np.abs(np.diff(image.pixels[..., 0].astype(int), axis=0)) / 2
    assert (depth.min(), depth.max()) == pytest.approx((20, 80), abs=8)
    assert max(np.abs(np.diff(depth, axis=axis)).max() for axis in (0, 1)) < 60 / 4


@pytest.mark.parametrize("kind", ["ordinary", "nine-channel", "z-image", "flux1", "flux2-klein"])
def test_only_the_masked_part_is_painted_at_the_models_size(checked, job, saved, runs, kind):
    is_unet = kind in ("ordinary", "nine-channel")
    sd1 = models.checkpoint("sd1", inpainting=kind == "nine-channel")
    start, mask = waves(601, 400), spot((601, 400), 570, 100, 20)
    pictures = {"image": saved(start, "start.png"), "mask": saved(mask, "mask.png")}
    model = sd1 if is_unet else flow_models.model(kind)
    made = checked(job(model=model, only_masked=True, size=(64, 64), **pictures))
    rows, columns = np.nonzero(changed(start, made))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx(
        (92, 127, 562, 597), abs=2
    )
    assert min(rows.min() - 92, 127 - rows.max(), columns.min() - 562, 597 - columns.max()) >= 0
    gap = np.abs(made.astype(int) - start).mean(axis=2)
    assert gap[100:120, 570:590].mean() > 5 * gap[100:120, 562].mean()


def test_a_drift_of_colour_is_undone_inside_the_mask_too():
    original, kept = waves(96, 96) // 2 + 40, (spot((96, 96), 24, 24, 48) == 0).astype(np.float32)
    wanted = np.where(kept[..., None], original, original[::-1])
    drifted = (wanted + np.array([20, 10, -15])).astype(np.uint8)
    assert np.abs(rim_matched(drifted, original, 1 - kept).astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("only_masked", [False, True])
def test_extending_keeps_the_picture_away_from_the_new_edges(checked, job, saved, only_masked):
    start = waves(151, 40)
    made = checked(job(image=saved(start, "a.png"), extend=(30, 0, 0, 0), only_masked=only_masked))
    assert made.shape == (40, 181, 3)
    assert np.array_equal(made[:, 38:], start[:, 8:])
    assert changed(made[:, 30:34], start[:, :4]).mean() > 0.9 and made[:, :30].std(axis=1).min() > 0


def test_each_face_is_redrawn_and_nothing_else(checked, engine, job, saved):
    picture = Image.new("RGB", (500, 260), (110, 130, 150))
    for left in (10, 280):
        picture.paste(drawn_face(200), (left, 30))
    start, repair = np.asarray(picture), {"fix_faces": True, "parts": [cases.trained(YUNET)]}
    moved = changed(start, checked(job(image=saved(start, "faces.png"), strength=0, **repair)))
    assert moved[110:150, 90:130].all() and moved[110:150, 360:400].all()
    assert not moved[:45].any() and not moved[:, 190:300].any() and not moved[:, :40].any()

    *events, same = engine.generate(job(image=waves(301, 99), strength=0, **repair))
    assert np.array_equal(same.pixels, waves(301, 99)) and "No face" in notices(events)
    assert np.array_equal(images(engine, job(**repair))[0].pixels, images(engine, job())[0].pixels)


def test_a_picture_with_repaired_faces_can_be_made_without(engine, job, tmp_path):
    *_, repaired = engine.generate(job(fix_faces=True, parts=[cases.trained(YUNET)]))
    again = replace(restore(repaired.save(tmp_path), job()).request, fix_faces=False)
    *events, plain = engine.generate(again)
    assert np.array_equal(plain.pixels, repaired.pixels)  # which has no face
    assert f"{YUNET} is not used, since face repair is off." in notices(events)


def test_a_seamless_picture_has_no_edge_where_it_repeats(checked, job):
    def seam(**fields):
        made = checked(job(model=None, prompt="hills at noon", size=(64, 64), **fields)).astype(int)
        return np.abs(made[0] - made[-1]).mean()

    assert seam(seamless=True) < seam() / 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"upscale": True, "scale": 16}, "17600x640, past the limit of 16384"),
        ({"extend": (8000, 0, 8000, 0)}, "past the limit"),
        ({"extend": (0, 0, 0, 0)}, "adds nothing"),
        ({"mask": np.zeros((40, 1100), bool), "only_masked": True}, "all black"),
        ({"fix_faces": True}, "Face repair needs"),
        ({"upscale": True, "upscaler": "damaged"}, "damaged"),
    ],
)
def test_refusals_come_before_any_work(engine, job, runs, upscaler, tmp_path, fields, message):
    if fields.get("upscaler"):
        fields = fields | {"upscaler": tmp_path / "damaged.safetensors"}
        fields["upscaler"].write_bytes(upscaler.read_bytes()[:-100])
    with pytest.raises(InputError, match=message):
        images(engine, job(image=waves(1100, 40), **fields))
    assert not runs

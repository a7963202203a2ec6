"""Live painting, in the real window."""

import gc
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from PySide6.QtTest import QTest

from calotype import Engine, images, provenance
from calotype.jobs.job import PictureJob
from calotype.request.picture_data import located
from calotype.system.files import data_folder
from calotype_app.canvas import live
from calotype_app.canvas.raster import Raster
from calotype_app.editor.drop_overlay import Zone
from tests.app.cover import flat, place, state, stroke
from tests.app.driver import LEFT, photo, wait_until
from tests.app.test_regions import add_region
from tests.support import flow_models, models


@pytest.fixture
def jobs(monkeypatch):
    """The request of every job that the engine has begun to run."""
    begun, events = [], PictureJob.events

    def counted(job, *arguments):
        begun.append(job._workflow.request)
        return events(job, *arguments)

    monkeypatch.setattr(PictureJob, "events", counted)
    monkeypatch.setattr(live, "SLOW_SECONDS", 1e9)
    return begun


@pytest.fixture
def painting(app, jobs):
    app.session.draft.edit(parts=[models.tiny_vae()], seed=3)
    app.settle()
    app.click(app.window.stage.rail.live)
    app.settle()
    return app


def shown(app):
    return app.session.live.frame.value


def dab(app, x, y):
    QTest.mouseClick(app.window.canvas, LEFT, pos=place(app, x, y).toPoint())


def test_after_a_burst_the_last_frame_is_an_ordinary_job_and_then_nothing_runs(painting, jobs):
    app = painting
    assert app.window.stage.live.isVisible() and shown(app).request.image is None
    for number in range(30):
        dab(app, 2 * number, 60 - number)
        QTest.qWait(number % 3)
    app.settle()
    frame, count = shown(app), len(jobs)
    assert 1 < count < 30 and app.window.stage.live.view.image is frame.image
    quick = {"strength": 0.5, "fast_decode": True, "fast_encode": True}
    with Engine() as engine:
        *_, made = engine.generate(replace(app.request, image=flat(app), size=(64, 64), **quick))
    assert flat(app).shape[2] == 4 and np.array_equal(made.pixels, frame.picture.pixels)

    jobs.clear()
    app.command("E")
    app.session.bench.apply("Rename", lambda state: state.with_active(name="Sketch"))
    QTest.qWait(400)
    assert not jobs
    app.write("a dog")
    app.settle()
    assert jobs[-1].prompt == "a dog" and shown(app).request.prompt == "a dog"


def test_frames_skip_the_disk_and_keep_makes_a_layer_with_its_record(painting, tmp_path):
    app = painting
    stroke(app, (10, 10), (50, 50))
    add_region(app, "night", (4, 4), (4, 60))
    frame = shown(app)
    assert frame.request.regions and not app.pictures() and not app.queued()
    assert not list(data_folder().glob("kept-inputs*"))
    app.click(app.window.stage.live.keep)
    app.settle()
    assert np.array_equal(flat(app), frame.picture.pixels)
    file = tmp_path / "kept.png"
    fields = state(app).layer.fields
    file.write_bytes(b"".join(images.encoded(state(app).flattened(), ".png", fields)))
    with Engine() as engine:
        *_, again = engine.generate(replace(provenance.restore(file).request, device="cpu"))
    assert np.array_equal(again.pixels, frame.picture.pixels)


def test_it_gives_way_to_the_queue_and_stops_when_switched_off(painting, jobs):
    app = painting
    app.session.draft.edit(count=3, steps=6)
    app.press("Ctrl+Return")
    wait_until(lambda: app.session.runner.working.value)
    dab(app, 20, 20)
    assert app.window.stage.live.status.text() == "Waiting for the queue…"
    app.settle()
    assert [each.previews for each in jobs[-4:]] == [True] * 3 + [False]
    assert shown(app).request.image and len(app.session.candidates.offered.value) == 3

    app.session.draft.edit(steps=1000)
    wait_until(lambda: jobs[-1].steps == 1000)
    app.press("Ctrl+Alt+L")
    began, count = time.monotonic(), len(jobs)
    stroke(app, (30, 30))
    assert len(jobs) == count and shown(app) is None and time.monotonic() - began < 5
    assert not app.window.stage.live.isVisible() and app.error == ""


def test_a_slow_model_is_offered_few_steps_and_a_fault_is_not_tried_again(
    painting, jobs, monkeypatch
):
    app = painting
    monkeypatch.setattr(live, "SLOW_SECONDS", 1e-6)
    app.session.draft.edit(steps=12)
    app.settle()
    assert "too slow" in app.notice and "steps 10" in app.notice
    app.session.messages.notice.value.action.run()
    app.settle()
    assert shown(app).request.steps == 10

    count = len(jobs)
    app.write("<lora:absent:1>")
    app.settle()
    assert "absent" in app.window.stage.live.status.text() and len(jobs) == count
    app.command("Ctrl+W")
    assert not app.session.live.on.value


def test_a_selection_confines_it_and_an_editing_model_is_told_at_full_strength(app, jobs, tmp_path):
    app.drop(flow_models.model("flux2-klein"))
    app.session.draft.edit(steps=2, size=(64, 64))
    app.drop(photo(tmp_path / "start.png", (200, 128)), zone=Zone.CANVAS)
    app.command("Ctrl+Alt+L")
    request, before = shown(app).request, flat(app)
    assert (request.strength, request.references) == (0.5, ())  # or both steps would run
    seen = images.load_photo(located(request.image)).values
    assert abs(seen.mean() - before.mean()) < 2
    app.command("M")
    stroke(app, (20, 20), (40, 40))
    app.fill(app.window.stage.live.strength, 1)
    app.settle()
    assert shown(app).request.references == (shown(app).request.image,)
    app.command("Ctrl+Alt+K")
    changed = (flat(app) != before).any(axis=2)
    assert changed[30, 30] and not changed[:, 52:].any()


def test_memory_is_level_from_frame_to_frame(painting, jobs):
    """`benchmarks.live --frames 1000` watches longer."""
    app = painting
    app.window.hide()  # drawing it would double the time
    app.session.draft.edit(size=(16, 16), cfg=1)
    app.settle()
    document, plain = app.session.bench.document.value, state(app).for_paint()

    def held_after(count):
        for number in range(count):
            last, paint = shown(app), np.full((64, 64, 4), 1 + number % 255, np.uint8)
            document.preview(plain.with_active(raster=Raster.of(paint)))
            wait_until(lambda last=last: shown(app) is not last)
        jobs.clear()
        gc.collect()
        return len(gc.get_objects()), psutil.Process().memory_info().rss

    (objects, resident), (more_objects, more_resident) = held_after(40), held_after(200)
    assert more_objects - objects < 150 and more_resident - resident < 4 << 20

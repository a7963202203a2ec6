"""Selecting by click, and what one action then does: cut out, remove, replace."""

import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

import calotype
from calotype import images, library
from calotype.images.blend import Box
from calotype.runtime import Runtime
from calotype.system.tasks import cancellation
from calotype_app.canvas import edits, objects
from calotype_app.gallery.export import ExportOptions, export
from tests.app.driver import LEFT, NO_KEYS, wait_until
from tests.selection import cases
from tests.support import flow_models

SHIFT, ALT = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.AltModifier
WHOLE = Box(0, 0, *cases.SIZE)
ENCODING = "picture's features"


@pytest.fixture
def ran(monkeypatch):
    """The names of the graphs that have run."""
    names, run = [], Runtime.run
    monkeypatch.setattr(Runtime, "run", lambda r, g, i: names.append(g.name) or run(r, g, i))
    return names


@pytest.fixture
def shown(app, tmp_path):
    Image.fromarray(cases.photo()).save(tmp_path / "photo.png")
    app.drop(tmp_path / "photo.png")
    app.window.canvas.setFocus()
    return app


@pytest.fixture
def equipped(shown, tmp_path):
    (tmp_path / "networks").mkdir()
    for file in (cases.sam_file(), cases.birefnet_file()):
        shutil.copy(file, tmp_path / "networks")
    shown.drop(tmp_path / "networks")
    shown.window.canvas.setFocus()
    return shown


def place(app, x, y):
    return app.window.canvas.to_widget().map(QPointF(x + 0.5, y + 0.5)).toPoint()


def click(app, x, y, keys=NO_KEYS):
    QTest.mouseClick(app.window.canvas, LEFT, keys, place(app, x, y))
    app.settle()
    return selection(app)


def state(app):
    return app.session.bench.document.value.committed


def selection(app):
    return state(app).selection.read(WHOLE)[..., 0]


def expected(**marks):
    file = cases.sam_file() if marks else cases.birefnet_file()
    return np.array(calotype.select(cases.photo(), part=file, device="cpu", **marks))


def test_the_outline_follows_and_clicks_refine_on_one_encoding(equipped, ran):
    app, outlines = equipped, []
    app.command("W")
    for x in (20, 40):
        QTest.mouseMove(app.window.canvas, place(app, x, 60))
        app.settle()
        outlines.append(np.concatenate(app.session.objects.outlines))
    assert not np.array_equal(*outlines) and not state(app).selection

    first, more, fewer = click(app, 40, 60), click(app, 70, 3, SHIFT), click(app, 9, 9, ALT)
    app.command("N")
    assert len({each.tobytes() for each in (first, more, fewer, selection(app))}) == 4
    app.command("Ctrl+Z")
    app.command("Ctrl+Z")
    assert (click(app, 9, 9, ALT) == fewer).all()
    assert (click(app, -3, 40) == fewer).all()
    assert ran.count(ENCODING) == 1 and app.error == ""
    assert (first == expected(at=(40, 60))).all()


def test_what_the_device_recovered_from_is_told(equipped, monkeypatch):
    run, reset = Runtime.run, []

    def after_a_reset(runtime, graph, inputs):
        if graph.name == ENCODING:
            runtime.incidents.append("The GPU was reset.")
            reset.append(runtime)
        return run(runtime, graph, inputs)

    monkeypatch.setattr(Runtime, "run", after_a_reset)
    equipped.command("W")
    click(equipped, 40, 60)
    assert equipped.notice.count("The GPU was reset.") == 1
    assert [runtime.incidents for runtime in reset] == [[]]


def test_a_shift_click_adds_another_object_even_while_the_first_is_sought(equipped):
    app = equipped
    app.command("W")
    QTest.mouseClick(app.window.canvas, LEFT, NO_KEYS, place(app, 40, 60))
    both = click(app, 70, 3, SHIFT)
    assert (both == np.maximum(expected(at=(40, 60)), expected(at=(70, 3)))).all()


def test_a_box_selects_and_a_changed_picture_is_encoded_again(equipped, ran):
    app = equipped
    app.command("W")
    QTest.mousePress(app.window.canvas, LEFT, pos=place(app, 119, 79))
    QTest.mouseMove(app.window.canvas, place(app, 10, 5))
    QTest.mouseRelease(app.window.canvas, LEFT, pos=place(app, 10, 5))
    app.settle()
    boxed = selection(app)
    app.command("Alt+Backspace")
    assert ran.count(ENCODING) == 2
    assert (boxed == expected(box=(10, 5, 120, 80))).all()


def test_zoomed_in_only_what_is_in_sight_is_encoded(equipped, monkeypatch):
    monkeypatch.setattr(objects, "SEEN_SIDE", 16)
    app = equipped
    app.command("W")
    app.window.canvas.zoom_to(app.window.canvas.zoom * 6)
    found = click(app, 75, 45)
    assert found.any() and not found[:, :30].any() and not found[:, -30:].any()


def test_a_missing_network_is_offered_and_the_work_goes_on(shown, monkeypatch):
    def download(offer, *_):
        offer.files[0].destination.parent.mkdir(parents=True)
        file = cases.sam_file() if offer.name == "sam2-tiny" else cases.birefnet_file()
        shutil.copy(file, offer.files[0].destination)

    app = shown
    monkeypatch.setattr(library, "download", download, raising=False)
    app.command("W")
    assert "not installed" in app.notice and not click(app, 40, 60).any()
    app.session.objects.prepare(WHOLE)  # offers it again, which must not lose the click
    app.settle()
    app.click(app.window.notice.remedy)
    app.settle()
    assert (selection(app) == expected(at=(40, 60))).all()
    app.command("Shift+F4")
    app.click(app.window.notice.remedy)
    app.settle()
    assert state(app).layer.name == "Subject" and app.error == ""


def test_one_click_removes_the_background_and_the_png_is_transparent(equipped, tmp_path):
    app = equipped
    app.command("Shift+F4")
    app.command("Ctrl+W")
    export(app.session.viewer.path, images.Named(tmp_path / "out.png"), ExportOptions())
    cut = calotype.select(cases.photo(), part=cases.birefnet_file(), cut_out=True, device="cpu")
    with Image.open(tmp_path / "out.png") as written:
        assert (written.mode, written.tobytes()) == ("RGBA", cut.tobytes())


def test_stop_ends_the_work_and_changes_nothing(equipped, monkeypatch):
    def slowly(runtime, graph, inputs):
        started.set()
        while not cancellation()():
            threading.Event().wait(0.01)
        return run(runtime, graph, inputs)

    app, started, run = equipped, threading.Event(), Runtime.run
    bar = app.window.stage.selection_bar
    monkeypatch.setattr(Runtime, "run", slowly)
    app.press("Shift+F4")
    wait_until(lambda: started.is_set() and "MiB" in bar.status.text())
    app.click(bar.stop)
    app.settle()
    assert (len(state(app).layers), app.error, bar.isVisible()) == (1, "", False)


def test_a_cut_out_is_a_layer_above_the_untouched_picture(equipped):
    app = equipped
    app.command("W")
    mask = click(app, 40, 60)
    app.click(app.window.stage.selection_bar.buttons["Cut out"])
    app.settle()
    picture, cut = (state(app).space.read(each.raster, WHOLE).values for each in state(app).layers)
    assert (picture[..., :3] == cases.photo()).all() and (cut[..., 3] == mask).all()
    assert app.session.bench.tool.value == "move"


@pytest.mark.parametrize("family", ["sd1", "flux2-klein"])
def test_remove_hides_the_thing_from_the_model_and_replace_follows_the_prompt(
    app, tmp_path, family
):
    def asked(button):
        app.click(button)
        app.settle()
        assert app.error == ""
        seen = images.load_photo(jobs[-1].request.image).srgb()
        return jobs[-1].request, (seen[..., 0] > 200).any()

    if family != "sd1":
        app.drop(flow_models.model(family))
    pixels, thing, jobs = np.full((90, 150, 3), 60, np.uint8), Box(60, 30, 80, 50), []
    pixels[thing.padded(2, cases.SIZE).slices] = 255, 0, 0  # with a rim that the selection misses
    Image.fromarray(pixels).save(tmp_path / "thing.png")
    app.drop(tmp_path / "thing.png")
    app.window.canvas.setFocus()
    app.command("M")
    app.session.draft.edit(size=(64, 64), steps=1)
    app.session.bench.apply("Select", lambda x: replace(x, selection=edits.rectangle(thing)))
    app.session.runner.heard.connect(lambda job, _: jobs.append(job))
    stage = app.window.stage

    removal, shows_it = asked(stage.selection_bar.buttons["Remove"])
    assert "cat" not in removal.prompt and not shows_it
    again, shows_it = asked(stage.strip.again)
    assert (again.prompt, shows_it) == (removal.prompt, False) and again.seed != removal.seed
    app.click(stage.strip.dismiss)
    replacement, shows_it = asked(stage.selection_bar.buttons["Replace"])
    assert (replacement.prompt, shows_it) == ("a cat", family != "sd1")
    app.click(stage.strip.keep)
    result = state(app).flattened().values
    assert len(state(app).layers) == 2 and (result[:, :40] == 60).all()
    assert (result[thing.slices] != (255, 0, 0)).any()

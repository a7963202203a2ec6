"""Regions on the canvas, and those that a picture brings back."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from calotype import images, provenance
from calotype.request.picture_data import located
from calotype_app.canvas import openraster
from calotype_app.editor.drop_overlay import Zone
from calotype_app.gallery.info_panel import facts_of
from tests.app.cover import ask, state, stroke
from tests.app.driver import photo, pixels

ALT = Qt.KeyboardModifier.AltModifier


def add_region(app, prompt, *points):
    app.window.canvas.setFocus()
    app.command("R")
    tool = app.window.canvas.tool
    if state(app).region:
        app.click(tool.new)
    stroke(app, *points)
    assert tool.prompt.hasFocus()
    QTest.keyClicks(tool.prompt, prompt)
    app.command("Return")


def sent(app):
    """The requests of one click."""
    app.session.queue.paused.set(True)
    app.command("Ctrl+Return")
    requests = [job.request for job in app.session.queue.jobs.value]
    app.session.runner.cancel({job.id for job in app.session.queue.jobs.value})
    app.session.queue.paused.set(False)
    return requests


def area(region):
    return images.load_photo(located(region.mask)).values[..., 0] > 127


@pytest.fixture
def marked(app):
    """A blank document of 64², with a region along each side."""
    app.command("Ctrl+Alt+N")
    add_region(app, "night", (4, 4), (4, 60))
    add_region(app, "noon", (60, 4), (60, 60))
    return app


def test_regions_steer_a_blank_document_and_come_back_with_its_picture(marked, tmp_path):
    app, chips = marked, marked.window.composer.chips
    assert chips.texts() == ["night", "noon"]
    left, right = map(area, sent(app)[0].regions)
    assert left[32, 4] and right[32, 60] and not (left[:, 12:].any() or right[:, :52].any())
    ask(app)
    made, file = app.session.candidates.shown.value, tmp_path / "made.png"
    app.command("Return")
    kept = state(app).flattened()
    file.write_bytes(b"".join(images.encoded(kept, ".png", made.fields)))
    assert facts_of(provenance.read_settings(file))["Regions"].text == "night\nnoon"

    app.command("Ctrl+W")
    app.session.draft.restore(provenance.restore(file).request)
    app.settle()
    assert chips.texts()[:2] == ["night", "noon"]
    assert np.array_equal(pixels(app.generate()), kept.values)
    app.command("Ctrl+J")
    info = app.window.info
    assert (info.values["Regions"].text(), info.inputs["Regions"].count()) == ("night\nnoon", 2)
    QTest.keyClick(chips.buttons[0], Qt.Key.Key_Delete)
    assert [each.prompt for each in app.request.regions] == ["noon"]
    assert not np.array_equal(pixels(app.generate()), kept.values)


def test_regions_are_in_the_history_and_the_file(marked):
    app, chips = marked, marked.window.composer.chips
    app.click(chips.buttons[0])
    stroke(app, (4, 32), keys=ALT)
    assert not state(app).regions[0].raster.covers(4, 32)
    QTest.keyClick(chips.buttons[1], Qt.Key.Key_Delete)
    assert chips.texts() == ["night"]
    app.command("Ctrl+Z")
    before = state(app)
    app.session.bench.once_saved(lambda: None)
    app.settle()
    after = openraster.read(app.session.bench.file)[0].state
    assert [each.prompt for each in after.regions] == ["night", "noon"]
    for old, new in zip(before.regions, after.regions, strict=True):
        assert np.array_equal(old.raster.read(before.frame), new.raster.read(before.frame))
    for _ in range(2):  # the erasing, and all that was typed
        app.command("Ctrl+Z")
    assert chips.texts() == ["night", "Region 2"] and state(app).regions[0].raster.covers(4, 32)


def test_a_selection_gets_its_part_of_each_region(app, tmp_path):
    app.drop(photo(tmp_path / "wide.png", (400, 100)), zone=Zone.CANVAS)
    add_region(app, "{red|red} sky", (10, 10), (390, 10))
    add_region(app, "far away", (390, 90))
    app.command("M")
    stroke(app, (30, 30), (70, 70))
    ((region,),) = (each.regions for each in sent(app))
    assert region.prompt == "red sky" and area(region)[5].all() and not area(region)[60:].any()
    ask(app)


def test_a_region_needs_an_area_and_a_prompt_and_there_are_eight_at_most(app):
    app.command("Ctrl+Alt+N")
    add_region(app, "", (9, 9))
    assert not sent(app) and app.error.startswith("Region 1 has no prompt")
    tool = app.window.canvas.tool
    QTest.keyClicks(tool.prompt, "moon")
    app.click(tool.new)
    QTest.keyClicks(tool.prompt, "sun")
    assert not sent(app) and app.error.startswith("Region 2, “sun”, is empty")
    for _ in range(7):
        app.session.bench.document.value.activate_region(None)
        stroke(app, (30, 30))
    assert len(state(app).regions) == 8 and "at most 8 regions" in app.error

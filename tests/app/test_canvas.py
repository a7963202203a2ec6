"""Zoom and pan, start images, the mask brush and references."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from calotype import provenance
from calotype_app.editor.drop_overlay import Zone
from tests.app.driver import LEFT, NO_KEYS, photo, pixels
from tests.support import flow_models, models


def at(canvas, across, down):
    """A place on the widget, from fractions of the picture."""
    area = canvas.picture_rect()
    return (area.topLeft() + QPointF(area.width() * across, area.height() * down)).toPoint()


def drag(canvas, start, end, button=LEFT):
    QTest.mousePress(canvas, button, pos=start)
    QTest.mouseMove(canvas, end)
    QTest.mouseRelease(canvas, button, pos=end)


def painted(app):
    app.settle()
    return pixels(app.request.mask)[..., 0]


@pytest.fixture
def masking(app, tmp_path):
    app.drop(photo(tmp_path / "start.png", (96, 64)), zone=Zone.START)
    app.click(app.controls.start_image.paint)
    app.settle()
    return app


def test_zoom_keeps_the_point_under_the_pointer_and_dragging_pans(app, tmp_path):
    app.drop(photo(tmp_path / "large.png", (1500, 900)))
    canvas = app.window.canvas
    fitted, pointer = canvas.zoom, at(canvas, 0.4, 0.4)
    assert fitted < 1 and canvas.rect().contains(canvas.picture_rect().toRect())

    wheel = (QPoint(), QPoint(0, 6 * 120), Qt.MouseButton.NoButton, NO_KEYS)
    event = QWheelEvent(pointer, pointer, *wheel, Qt.ScrollPhase.NoScrollPhase, False)
    QApplication.sendEvent(canvas, event)
    assert canvas.zoom == pytest.approx(fitted * 1.25**6)
    assert (at(canvas, 0.4, 0.4) - pointer).manhattanLength() <= 4

    before = canvas.picture_rect().topLeft()
    drag(canvas, pointer, pointer + QPoint(30, -20))
    assert canvas.picture_rect().topLeft() - before == QPointF(30, -20)

    app.press("Ctrl+1")
    assert app.window.stage.picture_tools.zoom.text() == "100%"
    app.press("Ctrl+0")
    assert canvas.zoom == fitted


def test_strength_decides_how_much_is_redrawn(app, tmp_path):
    app.drop(photo(tmp_path / "start.png"), zone=Zone.START)
    results = {}
    for strength in (0, 1):
        app.fill(app.controls.start_image.strength.control, strength)
        results[strength] = [pixels(app.generate()) for _ in range(2)]
    assert np.array_equal(*results[0]) and not np.array_equal(*results[1])

    app.click(app.controls.start_image.source.remove)
    assert pixels(app.generate()).shape == (64, 64, 3)


@pytest.mark.parametrize("inpainting", [False, True], ids=["ordinary", "nine channels"])
def test_only_what_is_painted_changes(masking, inpainting):
    app, canvas = masking, masking.window.stage.mask_page.canvas
    app.drop(models.checkpoint("sd1", inpainting=inpainting))
    app.fill(app.controls.sampling.steps, 2)
    drag(canvas, at(canvas, 0.25, 0.3), at(canvas, 0.25, 0.7))
    made = app.generate()

    mask, changed = painted(app), (pixels(made) != pixels(app.request.image)).any(axis=2)
    assert mask[32, 24] == 255 and not mask[:, 48:].any()
    assert (
        app.request.only_masked and not changed[:, 48:].any() and changed[mask == 255].mean() > 0.95
    )
    assert app.session.viewer.path == made

    app.click(app.controls.start_image.source.remove)
    app.drop(made)
    assert np.array_equal(pixels(app.generate()), pixels(made))


@pytest.mark.parametrize(("inpainting", "strength"), [(False, 0.75), (True, 1)])
def test_strength_starts_where_the_command_line_does(masking, inpainting, strength):
    app, canvas, box = (
        masking,
        masking.window.stage.mask_page.canvas,
        masking.controls.start_image.strength.control.box,
    )
    app.drop(models.checkpoint("sd1", inpainting=inpainting))
    app.fill(app.controls.sampling.steps, 2)
    assert box.value() == 0.75
    drag(canvas, at(canvas, 0.25, 0.3), at(canvas, 0.25, 0.7))
    app.settle()
    assert box.value() == provenance.read_settings(app.generate()).strength == strength

    app.fill(box, 0.5)
    assert provenance.read_settings(app.generate()).strength == 0.5


def test_a_large_picture_keeps_its_size_whatever_the_part_is_painted_at(app, tmp_path):
    app.drop(photo(tmp_path / "large.jpg", (2048, 2048)), zone=Zone.START)
    app.command("Ctrl+M")
    canvas = app.window.stage.mask_page.canvas
    drag(canvas, at(canvas, 0.5, 0.5), at(canvas, 0.5, 0.52))
    app.fill(app.controls.sizes.width_box, 96)
    assert pixels(app.generate()).shape == (2048, 2048, 3)


def test_a_mask_switches_the_second_pass_off(masking):
    app, canvas = masking, masking.window.stage.mask_page.canvas
    app.click(app.controls.hires.switch)
    drag(canvas, at(canvas, 0.25, 0.3), at(canvas, 0.25, 0.7))
    assert app.error == "" and painted(app)[32, 24] == 255
    assert app.request.hires is None and not app.controls.hires.isVisible()


def test_the_mask_is_erased_inverted_undone_cleared_and_reopened(masking):
    app, canvas, tools = (
        masking,
        masking.window.stage.mask_page.canvas,
        masking.window.stage.mask_page.tools,
    )
    drag(canvas, at(canvas, 0.1, 0.5), at(canvas, 0.9, 0.5))
    stroke = painted(app)
    drag(canvas, at(canvas, 0.5, 0.1), at(canvas, 0.5, 0.9), Qt.MouseButton.RightButton)
    assert (painted(app)[32, 48], painted(app)[32, 20]) == (0, 255)

    app.press("Ctrl+Z")
    assert np.array_equal(painted(app), stroke)
    app.click(tools.invert)
    assert np.array_equal(painted(app), 255 - stroke)

    app.click(tools.done)
    app.settle()
    app.press("Ctrl+M")
    app.settle()
    app.click(tools.invert)
    assert np.array_equal(painted(app), stroke)
    masks = Path(app.request.mask).parent
    assert len(list(masks.iterdir())) == 1
    app.click(tools.clear)
    app.press("Esc")
    app.settle()
    assert app.request.mask is None and not tools.isVisible() and not any(masks.iterdir())


def test_undoing_other_settings_brings_back_a_mask_that_was_painted_over(masking):
    app, canvas = masking, masking.window.stage.mask_page.canvas
    drag(canvas, at(canvas, 0.1, 0.5), at(canvas, 0.9, 0.5))
    stroke = painted(app)
    app.session.editor.presets.save("usual")
    app.session.editor.presets.apply("usual")
    drag(canvas, at(canvas, 0.5, 0.1), at(canvas, 0.5, 0.9))
    assert not np.array_equal(painted(app), stroke)
    app.session.messages.undo()
    assert np.array_equal(painted(app), stroke)
    assert not canvas.isVisible()  # which would show the later stroke, and keep it with the next


def test_escape_leaves_the_mask_and_stops_no_job(masking):
    masking.window.commands.stop.setEnabled(True)  # as while a job runs
    masking.press("Esc")
    assert masking.session.editor.masking.painting.value is None


def test_a_queued_job_keeps_the_mask_that_it_was_given(masking):
    app, canvas = masking, masking.window.stage.mask_page.canvas
    app.press("Ctrl+P")
    drag(canvas, at(canvas, 0.2, 0.3), at(canvas, 0.2, 0.7))
    app.enqueue("left")
    app.press("Ctrl+M")
    app.settle()
    app.click(app.window.stage.mask_page.tools.invert)
    app.press("Ctrl+P")
    app.settle()
    assert np.array_equal(pixels(app.pictures()[0])[:, 60:], pixels(app.request.image)[:, 60:])


def test_a_photo_taken_sideways_is_painted_upright(app, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    app.drop(photo(tmp_path / "camera.jpg", (96, 64), exif=exif))
    app.press("Ctrl+M")
    app.settle()
    canvas = app.window.stage.mask_page.canvas
    drag(canvas, at(canvas, 0.3, 0.1), at(canvas, 0.7, 0.1))
    assert painted(app).shape == (96, 64) and painted(app)[9, 32] == 255
    assert pixels(app.generate()).shape == (96, 64, 3)


def test_klein_edits_by_instruction(app, tmp_path):
    app.drop(flow_models.model("flux2-klein"))
    for field, value in ((app.controls.sampling.steps, 1), (app.controls.sampling.seed, 1)):
        app.fill(field, value)
    app.fill(app.controls.sizes.width_box, 64)
    app.fill(app.controls.sizes.height_box, 64)
    without = pixels(app.generate())
    app.drop(photo(tmp_path / "a.png"), photo(tmp_path / "b.png", (32, 32)), zone=Zone.REFERENCE)
    assert len(app.controls.references.rows) == 2
    assert not np.array_equal(pixels(app.generate()), without)

    app.drop(models.checkpoint("sd1"))
    app.fill(app.controls.sampling.steps, 1)
    assert not app.controls.references.isVisible()
    app.generate()

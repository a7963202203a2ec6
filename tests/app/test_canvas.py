"""The canvas: zoom and pan, start images, the tools, the history and the candidates."""

import json
from dataclasses import replace

import numpy as np
import pytest
from imagecodecs import cms_profile
from PIL import Image
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QKeyEvent, QPointingDevice, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from calotype import Request, images
from calotype.images.blend import Box
from calotype.request import Control
from calotype_app.canvas import edits, guides
from calotype_app.canvas.generating import Scope
from calotype_app.canvas.intents import Intent
from calotype_app.canvas.view import KEY_PIXELS
from calotype_app.editor.drop_overlay import Zone
from tests.app.cover import ask, flat, make_cover, pen_stroke, place, state, stroke
from tests.app.driver import LEFT, NO_KEYS, photo, pixels, wait_until
from tests.support import flow_models, models
from tests.support.pictures import psnr


def at(canvas, across, down):
    """A place on the widget, from fractions of the picture."""
    area = canvas.picture_rect()
    return (area.topLeft() + QPointF(area.width() * across, area.height() * down)).toPoint()


def drag(canvas, start, end, button=LEFT):
    QTest.mousePress(canvas, button, pos=start)
    QTest.mouseMove(canvas, end)
    QTest.mouseRelease(canvas, button, pos=end)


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


@pytest.fixture
def editing(app, tmp_path):
    app.drop(photo(tmp_path / "start.png", (96, 64)), zone=Zone.CANVAS)
    return app


def selected(app):
    return state(app).selection.read(state(app).frame)[..., 0] > 127


def steps(app):
    history = app.session.bench.document.value.history
    return [history.text(number) for number in range(history.count())]


def on_screen(app, x, y):
    view = app.window.canvas
    wait_until(lambda: view.grab() and view.is_drawn)
    return view.grab().toImage().pixelColor(place(app, x, y).toPoint()).getRgb()[:3]


def test_a_book_cover_from_start_to_end(app, tmp_path):
    stages, button = make_cover(app, tmp_path), app.window.composer.generate
    assert next(stages) == "chosen" and len(app.listed()) == 8
    original = app.session.viewer.path
    kept, start = original.read_bytes(), pixels(original)

    def changes(name):
        before = flat(app) if app.session.bench.document.value else start
        assert next(stages) == name
        return (flat(app) != before).any(axis=2)

    changed = changes("first repair")
    assert changed[11, 13] and not changed[25:].any() and not changed[:, 29:].any()
    changed = changes("second repair")  # a stroke, Generate, an arrow and Enter
    assert changed[52, 13] and not changed[:37].any() and not changed[:, 27:].any()
    assert not changes("third repair undone").any() and button.text() == "Repaint the selection"
    assert changes("dab").any() and tuple(flat(app)[12, 50]) == app.session.bench.colour.value
    assert changes("sun")[12, 50] and "a sun" in state(app).layer.fields["parameters"]
    assert changes("pasted").any() and state(app).layer.raster.bounds == (14, 28, 32, 46)
    assert changes("blended")[37, 23] and button.text() == "Refine"
    square = flat(app)
    assert next(stages) == "extended" and button.text() == "Fill the empty part"
    assert next(stages) == "filled" and flat(app).shape == (96, 64, 3)
    assert np.array_equal(flat(app)[16 + 9 : 80 - 9], square[9:-9])

    document, end = app.session.bench.document.value, flat(app)
    assert steps(app)[:2] == ["Select by brush", "Keep “a cat”"] and len(document.candidates) == 12
    for _ in steps(app):
        app.press("Ctrl+Z")
    assert np.array_equal(flat(app), start)
    for _ in steps(app):
        app.press("Ctrl+Shift+Z")
    assert np.array_equal(flat(app), end)
    app.command("Ctrl+W")
    file = original.with_suffix(".ora")
    assert app.session.gallery.found.value.total == 9 and app.session.viewer.path == file

    app.command("V")
    assert app.session.bench.document.value is document  # with its history
    assert next(stages) == "upscaled" and app.window.canvas.image.size().toTuple() == (128, 192)
    assert app.window.canvas.comparison.split == 0  # the result shows whole
    assert next(stages) == "exported" and app.error == ""
    cover = images.load_photo(tmp_path / "cover.png")
    assert (cover.size, cover.traits.dpi) == ((1800, 2700), (300, 300))
    assert psnr(cover.resized((64, 96)).values, end) > 25
    assert original.read_bytes() == kept and np.array_equal(images.load_photo(file).values, end)


def test_a_tool_takes_the_picture_that_is_shown_and_not_its_original(app, tmp_path):
    app.drop(photo(tmp_path / "start.png"), zone=Zone.START)
    made = app.generate()
    app.command("Ctrl+M")
    assert np.array_equal(flat(app), pixels(made)) and not app.window.stage.strip.isVisible()
    view = app.window.canvas
    fitted = view.zoom
    for _ in range(8):
        app.press("Ctrl+=")
    corner, middle = view.picture_rect().topLeft(), view.rect().center()
    QTest.keyPress(view, Qt.Key.Key_Space)
    drag(view, middle, middle + QPoint(20, 10))
    QTest.keyRelease(view, Qt.Key.Key_Space)
    assert view.picture_rect().topLeft() - corner == QPointF(20, 10) and steps(app) == []
    app.press("Ctrl+0")
    app.command("Ctrl+W")
    assert view.zoom == fitted and not list(made.parent.glob("*.ora"))  # nothing has changed


def test_selections_add_subtract_invert_and_grow(editing):
    app, wanted = editing, np.zeros((64, 96), bool)
    app.command("M")
    stroke(app, (10, 10), (40, 30))
    stroke(app, (60, 40), (200, 50), keys=Qt.KeyboardModifier.ShiftModifier)
    stroke(app, (20, 0), (30, 20), keys=Qt.KeyboardModifier.AltModifier)
    wanted[10:30, 10:40] = wanted[40:50, 60:] = True
    wanted[:20, 20:30] = False
    assert np.array_equal(selected(app), wanted)
    app.command("Ctrl+Shift+I")
    assert np.array_equal(selected(app), ~wanted)
    app.command("Ctrl+Z")
    app.command("Ctrl+Alt+]")
    assert selected(app)[9, 15] and not selected(app)[8, 15]
    app.command("Ctrl+Alt+[")
    assert np.array_equal(selected(app)[25:], wanted[25:])

    app.command("Del")
    assert (
        np.array_equal(flat(app)[..., 3] == 0, selected(app)) and app.session.viewer.path.exists()
    )
    app.command("Ctrl+Shift+A")
    assert app.window.composer.generate.text() == "Fill the empty part"


def test_paint_has_pressure_opacity_and_a_picker_and_the_pens_other_end_erases(editing):
    app, start = editing, flat(editing)
    app.command("I")
    stroke(app, (5.5, 7.5))
    assert app.session.bench.colour.value == tuple(start[7, 5])
    app.command("B")
    app.fill(app.window.canvas.tool.size, 20)
    app.fill(app.window.canvas.tool.opacity, 50)
    pen_stroke(app, (15, 32, 0.1), (80, 32, 1), (15, 32, 0.1))
    alpha = state(app).layer.raster.read(state(app).frame, channels=4)[..., 3]
    assert alpha.max() == 128 and 3 * (alpha[:, 15] > 0).sum() < (alpha[:, 80] > 0).sum() <= 22
    assert np.abs(flat(app)[32, 70] - (start[32, 70] / 2 + start[7, 5] / 2)).max() <= 1
    pen_stroke(app, (40, 32, 1), (70, 32, 1), end=QPointingDevice.PointerType.Eraser)
    assert np.array_equal(flat(app)[32, 40:70], start[32, 40:70]) and steps(app) == [
        "Paint",
        "Erase",
    ]


def test_keys_alone_select_paint_and_move(editing):
    app, view, shift = editing, editing.window.canvas, Qt.KeyboardModifier.ShiftModifier
    app.command("M")
    for key in [Qt.Key.Key_Right, Qt.Key.Key_Down] * round(8 * view.zoom / KEY_PIXELS):
        QApplication.sendEvent(view, QKeyEvent(QEvent.Type.KeyPress, key, shift))
    QTest.keyRelease(view, Qt.Key.Key_Shift)
    assert state(app).selection.bounds == (48, 32, 56, 40)
    for keys in ("Alt+Backspace", "V", "Right", "Shift+Down"):
        app.command(keys)
    assert state(app).layer.raster.bounds == (49, 42, 57, 50)
    assert on_screen(app, 54, 47) == app.session.bench.colour.value
    app.command("F7")
    app.command("Space")
    assert on_screen(app, 54, 47) != app.session.bench.colour.value
    assert steps(app) == [
        "Select a rectangle",
        "Fill with colour",
        "Move the layer",
        "Hide the layer",
    ]


def test_candidates_are_tried_in_place_and_keep_their_own_rectangle(editing):
    app, view, candidates = editing, editing.window.canvas, editing.session.candidates
    app.session.draft.edit(seed=1)
    app.command("M")
    stroke(app, (60, 20), (80, 40))
    start = flat(app)
    app.press("Ctrl+P")
    app.command("Ctrl+Return")
    app.command("C")
    stroke(app, (0, 32), (30, 32))  # while the job waits
    app.command("H")
    seen = on_screen(app, 70, 30)
    app.command("Ctrl+P")
    (first,) = candidates.offered.value
    assert first.raster.bounds == (52, 12, 88, 48) and np.array_equal(flat(app), start[:, 30:])
    tried = on_screen(app, 70, 30)
    QTest.keyPress(view, Qt.Key.Key_Backslash)
    assert on_screen(app, 70, 30) == seen != tried
    QTest.keyRelease(view, Qt.Key.Key_Backslash)

    app.click(app.window.stage.strip.again)
    app.settle()
    assert len(candidates.offered.value) == 2 and on_screen(app, 70, 30) != tried
    app.command("Esc")
    assert on_screen(app, 70, 30) == seen and app.pictures() == []
    for keys in ("Ctrl+Alt+C", "Left", "Return"):
        app.command(keys)
    assert state(app).layer.raster is first.raster


@pytest.mark.parametrize("keeps", [True, False])
def test_a_command_does_not_pass_over_the_candidate_that_is_shown(editing, keeps):
    app, start = editing, flat(editing)
    ask(app)
    QApplication.clipboard().clear()
    app.command("Ctrl+C")
    assert "not part of the picture" in app.notice and QApplication.clipboard().image().isNull()
    if keeps:
        app.session.messages.notice.value.action.run()
        app.settle()
    else:
        app.command("Esc")
        assert app.notice == ""
        app.command("Ctrl+C")
    assert QApplication.clipboard().image().pixelColor(9, 9).toTuple()[:3] == (*flat(app)[9, 9],)
    assert np.array_equal(flat(app), start) != keeps


def test_stop_leaves_the_document_as_it_was(editing):
    app, start = editing, editing.session.bench.committed.value
    app.session.draft.edit(steps=1000)
    app.press("Ctrl+Return")
    wait_until(lambda: app.session.candidates.preview.value)
    app.command("Esc")
    assert state(app) is start and not app.window.canvas.is_staging and app.queued() == []


def test_a_blank_canvas_generates_and_a_control_is_cut_to_the_part(app, tmp_path):
    app.session.draft.edit(size=(256, 128))
    app.command("Ctrl+Alt+N")
    assert app.window.composer.generate.text() == "Generate"
    app.session.draft.edit(size=None)
    ask(app)
    app.command("Return")
    assert flat(app).shape == (128, 256, 3)

    guide = photo(tmp_path / "guide.png", (512, 256))
    part = replace(state(app), selection=edits.rectangle(Box(200, 50, 210, 60)))
    job = app.session.candidates.job(Scope.of(part), app.session.editor.forecaster.facts.value)
    draft = Request(controls=(Control("edges", guide), Control("style", guide, type="style")))
    (request,) = job.requests(part, [draft], print)
    cut = images.load_photo(request.controls[0].picture).values
    assert np.array_equal(cut, pixels(guide)[Box(*(2 * np.array(job.box))).slices])
    assert request.controls[1] == draft.controls[1]


def test_a_model_that_edits_takes_the_prompt_as_an_instruction(editing):
    app, start = editing, flat(editing)
    app.drop(flow_models.model("flux2-klein"))
    app.session.draft.edit(steps=1, size=(64, 64))
    app.settle()
    assert app.window.composer.generate.text() == "Edit by instruction"
    app.command("M")
    stroke(app, (10, 10), (30, 30))
    assert app.window.composer.generate.text() == "Edit the selection"
    assert app.session.editor.forecaster.forecast.value.verdict == "fits"
    ask(app)
    app.command("Return")
    record = json.loads(state(app).layer.fields["calotype"])["request"]
    assert record["strength"] == 1 and record["files"]["references"] == record["files"]["image"]
    changed = (flat(app) != start).any(axis=2)
    assert changed[10:30, 10:30].mean() > 0.9 and not changed[:, 39:].any()


def test_a_control_stays_in_place_when_the_canvas_is_extended(editing, launch, tmp_path):
    def given(app):
        facts = app.session.editor.forecaster.facts.value
        (control,) = guides.cut_to(state(app).frame, state(app), draft, facts).controls
        return images.load_photo(control.picture).values

    app, guide = editing, photo(tmp_path / "guide.png", (96, 64))
    app.session.draft.edit(controls=(Control("edges", guide),))
    draft = app.request
    app.session.bench.apply("Extend", lambda x: replace(x, frame=Box(-96, -64, 96, 64)))
    assert np.array_equal(given(app)[64:, 96:], pixels(guide))
    app.command("Ctrl+W")
    file, app = app.session.viewer.path, launch()
    app.drop(file)
    assert np.array_equal(given(app)[64:, 96:], pixels(guide))


def test_a_layer_is_flipped_and_turned_about_its_centre(editing):
    app, start = editing, flat(editing)
    mirror, upend, turn = app.window.stage.commands.turns
    results = start[:, ::-1], start[::-1, ::-1], np.rot90(start), start
    for action, result in zip((mirror, upend, turn, turn), results, strict=True):
        action.trigger()
        app.settle()
        assert np.array_equal(flat(app), result)


def test_the_selection_and_the_regions_turn_with_the_canvas(editing):
    corner = edits.rectangle(Box(0, 0, 10, 20))
    marked = replace(state(editing), selection=corner).with_region(raster=corner)
    turned = edits.turned(np.rot90, marked)
    for mask in turned.masks().values():
        assert np.array_equal(mask.read(turned.frame), np.rot90(corner.read(marked.frame)))


def test_a_large_picture_keeps_its_detail_when_its_layer_is_enlarged_again(editing, tmp_path):
    def scale(width):
        app.fill(app.window.canvas.tool.sides[0], width)
        app.settle()

    app, values = editing, np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    Image.fromarray(values).save(tmp_path / "large.png")
    app.session.bench.add_pictures([tmp_path / "large.png"])
    app.settle()
    scale(30)
    app.window.canvas.tool.nudge(1, 0, False)
    app.window.stage.commands.turns[0].trigger()
    app.settle()
    scale(300)
    raster = state(app).layer.raster
    assert np.array_equal(raster.read(raster.bounds, channels=4)[..., :3], values[:, ::-1])

    app.window.canvas.setFocus()
    app.command("E")
    stroke(app, (40, 30))
    app.command("V")
    scale(150)
    assert state(app).layer.raster.read(state(app).frame, channels=4)[..., 3].min() < 128


@pytest.mark.parametrize("box", [Box(10, 20, 30, 50), None])
def test_a_copy_is_pasted_in_its_place_with_its_own_values(app, tmp_path, box):
    values = np.random.default_rng(0).integers(0, 65536, (64, 96, 3), np.uint16)
    wide = images.Photo(values, images.Traits(cms_profile("adobergb")))
    app.drop(images.save_picture(wide, images.Named(tmp_path / "a.png"), {}).path, zone=Zone.CANVAS)
    app.session.bench.apply("Select", lambda x: replace(x, selection=edits.rectangle(box)))
    app.command("Ctrl+C")
    box = box or state(app).frame
    assert QApplication.clipboard().image().size().toTuple() == box.size
    app.command("Ctrl+V")
    _, pasted = state(app).layers
    assert pasted.raster.bounds == box
    assert np.array_equal(pasted.raster.read(box, "uint16", 4)[..., :3], values[box.slices])


def test_no_writer_fills_what_remove_is_to_leave_empty():
    draft = Request(prompt="a red fox", idea="fox", write_prompt=True)
    assert Intent.REMOVE.draft_for(draft, is_instructed=False) == Request(
        prompt="background scenery"
    )


def test_replacing_a_sky_leaves_what_stands_before_it(editing):
    def marked(box):
        chosen = replace(state(editing), selection=edits.rectangle(box))
        return Intent.REPLACE.state_for(chosen, is_instructed=False).selection.bounds

    sky, thing = Box(0, 0, 96, 20), Box(40, 30, 50, 40)
    assert marked(sky) == sky and marked(thing).size > thing.size


def test_a_grey_file_can_be_worked_on_in_colour(app, tmp_path):
    Image.new("L", (64, 48), 90).save(
        tmp_path / "scan.png", icc_profile=cms_profile("gray", gamma=2.2)
    )
    app.drop(tmp_path / "scan.png", zone=Zone.CANVAS)
    assert "painted in greys" in app.notice
    app.click(app.window.notice.remedy)
    app.settle()
    app.command("B")
    stroke(app, (20, 20))
    assert tuple(flat(app)[20, 20]) == app.session.bench.colour.value


def test_a_candidates_thumbnail_shows_it_in_its_place(editing):
    app = editing
    app.session.bench.apply("Extend", lambda x: replace(x, frame=Box(-16, 0, 112, 64)))
    ask(app)
    icon = app.window.stage.strip.list.item(0).icon().pixmap(64, 32).toImage()
    assert {icon.pixelColor(x, icon.height() // 2).alpha() for x in range(icon.width())} == {255}


def test_a_controls_thumbnail_is_cropped_as_the_canvas_crops_it(editing, tmp_path):
    app = editing
    app.session.draft.edit(controls=(Control("edges", photo(tmp_path / "guide.png", (96, 64))),))
    app.settle()
    (row,) = app.controls.control.rows
    whole = row.map.grab().toImage()
    app.command("M")
    stroke(app, (40, 20), (50, 30))
    assert selected(app).any() and row.map.grab().toImage() == whole


@pytest.mark.parametrize("tool", ["B", "E"])
def test_a_stroke_outside_the_selection_is_no_step_and_says_why(editing, tool):
    app, corner = editing, edits.rectangle(Box(0, 0, 10, 10))
    app.session.bench.apply("Select", lambda x: replace(x, selection=corner))
    app.command(tool)
    stroke(app, (60, 40), (80, 40))
    assert steps(app) == ["Select"] and len(state(app).layers) == 1
    assert "within the selection" in app.notice

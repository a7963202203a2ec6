"""The picture gets the window, nothing moves it, and all that steers a job is in sight."""

import os

import numpy as np
import psutil
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QFont
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel, QWidget

from calotype import demo, library, provenance
from calotype.system.files import output_folder
from calotype.system.units import memory_size
from calotype_app.core.widgets.dialogs import TiledView
from calotype_app.core.widgets.tiles import name_lines
from calotype_app.editor.drop_overlay import Zone
from calotype_app.gallery.lineage import stacked, stacks_of
from calotype_app.queue.memory_gauge import MemoryDetails
from calotype_app.queue.runner import JobProgress
from tests.app.driver import LEFT, photo, pixels, wait_until
from tests.support import models
from tests.tools import cases


def covered(app):
    """The share of the window that the picture takes."""
    app.settle()
    shown = app.window.canvas.picture_rect()
    return shown.width() * shown.height() / app.window.width() / app.window.height()


def redraw(app, picture):
    app.session.draft.edit(image=str(picture), size=(32, 32))
    made = app.generate()
    app.session.draft.set_start_image(None)
    return made


def test_the_panes_fold_away_and_stay_so(app, launch, tmp_path):
    app.window.resize(1366, 768)
    app.session.viewer.browse(photo(tmp_path / "wide.png", (1984, 1000)))
    unfolded = covered(app)
    for key in ("F2", "F3", "F4"):
        app.press(key)
    assert covered(app) > 0.8 > unfolded
    app = launch()
    assert not any(map(QWidget.isVisible, (app.controls, app.window.gallery, app.window.composer)))
    app.press("Ctrl+T")
    assert app.window.composer.prompt.hasFocus()
    app.press("Ctrl+F")
    assert app.window.gallery.search.hasFocus()


@pytest.mark.parametrize("back", ["F11", "Esc"])
def test_one_key_shows_the_picture_alone_on_grey(app, tmp_path, back):
    app.session.viewer.browse(photo(tmp_path / "wide.png", (1600, 900)))
    usual = covered(app)
    app.press("F11")
    assert covered(app) > 0.9
    assert app.window.grab().toImage().pixelColor(2, 300).name() == "#767676"
    app.press(back)
    assert covered(app) == usual


def test_messages_chips_and_details_do_not_move_the_picture(app, tmp_path):
    def place():
        app.settle()
        return app.window.canvas.mapTo(app.window, QPoint()), app.window.canvas.picture_rect()

    app.generate()
    before = place()
    app.session.messages.tell("A notice. " * 30)
    app.session.messages.complain("An error.")
    app.drop(photo(tmp_path / "a.png"), zone=Zone.CONTROL)
    for number in range(30):
        app.session.draft.add_lora(str(tmp_path / f"a long name {number}.safetensors"))
    app.press("Ctrl+J")
    assert place() == before and app.window.composer.chips.more.isVisible()


def test_only_good_news_goes_by_itself(app):
    messages, notice = app.session.messages, app.window.notice
    for text, goes in (("Moved a.png.", True), ("Restored. The LoRA was not found.", False)):
        messages.offer_undo(text, lambda: None)
        assert notice._fade.isActive() == goes


def test_chips_show_open_and_remove_what_steers_the_job(app, tmp_path):
    chips = app.window.composer.chips
    app.choose(app.controls.model.chooser, "Built-in demo")
    assert chips.texts() == []
    app.drop(photo(tmp_path / "a.png"), zone=Zone.CONTROL)
    app.drop(demo.lora_paths()[0])
    app.session.draft.edit(seamless=True)
    app.settle()
    assert chips.texts() == ["Edges", "sepia", "Seamless"]
    assert not any(each.image.isNull() for each in chips.buttons[:2])

    app.press("F2")
    app.click(chips.buttons[2])
    assert app.controls.advanced.seamless.control.hasFocus()
    QTest.mouseClick(chips.buttons[0], LEFT, pos=chips.buttons[0].cross().center())
    QTest.keyClick(chips.buttons[0], Qt.Key.Key_Delete)
    assert app.request.controls == app.request.loras == ()
    app.session.messages.undo()
    assert chips.texts() == ["sepia", "Seamless"]


def test_an_input_that_changes_on_disk_is_shown_anew(app, tmp_path):
    file = tmp_path / "start.png"
    Image.new("RGB", (32, 32), "red").save(file)
    app.session.draft.set_start_image(str(file))
    app.settle()
    (chip,) = app.window.composer.chips.buttons
    assert chip.image.pixelColor(0, 0).name() == "#ff0000"
    Image.new("RGB", (48, 32), "blue").save(file)
    wait_until(lambda: chip.image.pixelColor(0, 0).name() == "#0000ff")


def test_cannys_thresholds_change_the_map_and_are_shown_with_the_picture(app, tmp_path):
    app.choose(app.controls.model.chooser, "Built-in demo")
    app.session.draft.edit(steps=1, size=(64, 64))
    app.drop(given := photo(tmp_path / "a.png"), zone=Zone.CONTROL)
    (row,) = app.controls.control.rows
    usual = row.map.image
    app.fill(row.low, 600)
    app.settle()
    assert (app.request.controls[0].low, app.request.controls[0].high) == (600, 600)
    assert row.map.image != usual
    app.session.draft.edit(image=str(given))
    app.generate()
    app.command("Ctrl+J")
    info = app.window.info
    assert info.values["Controls"].text().startswith("demo-edges 1, Canny 600–600")
    assert [strip.count() for strip in info.inputs.values()] == [1, 1]
    app.choose(row.keep, "It is a map")
    assert app.error == "" and app.request.controls[0].map == "none"


def test_stacks_hold_every_generation_and_survive_a_circle():
    parents = {"c": "b", "b": "a", "x": "y", "y": "x", "e": "gone"}
    pictures = ["c", "e", "d", "b", "a", "x", "y"]
    stacks = stacks_of(pictures, parents)
    assert stacks["a"] == ["c", "b"]
    assert stacked(pictures, stacks, ())[:3] == ["a", "e", "d"]
    assert sorted(stacked(pictures, stacks, stacks)) == sorted(pictures)


def test_descendants_stack_under_their_original(app, launch):
    original = app.generate()
    child = redraw(app, original)
    grandchild = redraw(app, child)
    other = app.generate()
    family = [original.name, grandchild.name, child.name]
    assert app.listed() == [other.name, *family], "a new picture is never hidden"
    os.utime(original, (1, 1))

    app = launch()
    assert app.listed() == [other.name, original.name]
    assert len(app.search("cat")) == 4 and len(app.search("")) == 2
    grid = app.window.gallery.thumbnails
    count = grid.visualRect(grid.model().index(1, 0)).topLeft() + QPoint(15, 12)
    QTest.mouseClick(grid.viewport(), LEFT, pos=count)
    app.settle()
    assert app.listed()[1:] == family
    found = app.session.gallery.found.value
    assert [found.words[each].deed for each in found.pictures] == ["", "", "Redrawn", "Redrawn"]
    app.pick(2)
    app.command("Ctrl+Shift+G")
    assert app.session.viewer.path == original and len(app.listed()) == 2
    app.session.picture_files.move_to_new_board("kept")
    app.settle()
    assert app.pictures() == [other]


def test_a_new_picture_joins_the_open_board_and_takes_a_star(app):
    (output_folder() / "cover").mkdir(parents=True)
    app.session.gallery.refresh()
    app.settle()
    app.choose(app.window.gallery.board, "cover")
    app.search("nothing like it")
    app.click(app.window.composer.generate)
    app.settle()
    app.command("Ctrl+D")
    (name,) = app.search("")
    assert name.startswith("cover/") and len(app.session.gallery.found.value.stars) == 1


def test_a_thumbnail_has_its_pictures_shape(app):
    output_folder().mkdir(parents=True, exist_ok=True)
    photo(output_folder() / "tall.png", (200, 400))
    app.session.gallery.refresh()
    app.settle()
    (picture,) = app.session.gallery.found.value.pictures
    wait_until(lambda: app.session.thumbnails.get(picture, 128) is not None)
    assert app.session.thumbnails.get(picture, 128).size().toTuple() == (64, 128)


def test_upscale_takes_the_menus_choices(app, tmp_path):
    app.session.viewer.browse(photo(tmp_path / "a.png", (16, 16)))
    app.settle()
    app.command("Ctrl+Shift+B")
    assert "No upscaler" in app.notice
    (tmp_path / "models").mkdir()
    for name in ("4x-AnimeSharp", "4x-general"):
        (tmp_path / "models" / f"{name}.safetensors").write_bytes(
            cases.file("compact", "tools").read_bytes()
        )
    app.session.editor.library.add_folder(tmp_path / "models")
    app.settle()
    assert app.notice == "" and library.upscaler().stem == "4x-general"

    menus = [each.menu() for each in app.window.commands.pictures.enhancements if each.menu()]
    for menu, label in zip(menus, ("4x-AnimeSharp", "3×"), strict=False):
        menu.aboutToShow.emit()
        next(each for each in menu.actions() if each.text().startswith(label)).trigger()
    assert menus[1].title() == "Scale: 3×"
    app.session.viewer.browse(tmp_path / "a.png")
    app.settle()
    app.command("Ctrl+Shift+B")
    made = app.pictures()[-1]
    assert pixels(made).shape == (48, 48, 3)
    assert provenance.restore(made).request.upscaler.endswith("4x-AnimeSharp.safetensors")


def test_a_picture_is_shown_tiled(app, tmp_path):
    halves = np.zeros((64, 64, 3), np.uint8)
    halves[:, 32:] = 255
    Image.fromarray(halves).save(tmp_path / "a.png")
    app.session.viewer.browse(tmp_path / "a.png")
    app.settle()
    app.command("Ctrl+Shift+R")
    view = QApplication.activeModalWidget().findChild(TiledView)
    area, shown = view.picture_rect(), view.grab().toImage()
    across = (round(area.left() + area.width() * (n + 0.5) / 6) for n in range(6))
    assert [shown.pixelColor(x, view.height() // 2).red() for x in across] == [0, 255] * 3


def test_the_processors_forecast_counts_the_weights(app, monkeypatch):
    forecaster = app.session.editor.forecaster
    denoise = next(each for each in forecaster.forecast.value.stages if each.name == "denoise")
    assert 0 < denoise.from_files < models.checkpoint("sd1").stat().st_size
    free = denoise.peak + denoise.from_files - 1
    memory = psutil.virtual_memory()._replace(available=free)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr("calotype.runtime.runtime.Runtime._budget", lambda _: 2**30)
    forecaster.refresh()
    app.settle()
    assert "Streams" in app.controls.model.badge.text()


def test_a_job_that_fits_never_needs_more_than_its_cap(app):
    forecast = app.session.editor.forecaster.forecast
    app.session.draft.edit(memory=forecast.value.peak_bytes)
    app.settle()
    cap = memory_size(forecast.value.budget)
    assert app.controls.model.badge.text().endswith(f"Fits · {cap} of {cap}")


def test_last_job_is_of_the_chosen_model(app):
    def last_column():
        details = MemoryDetails(app.session, app.controls.model.badge)
        return "–" not in [label.text() for label in details.findChildren(QLabel)]

    app.generate()
    assert last_column()
    app.choose(app.controls.model.chooser, "Built-in demo")
    assert not last_column()


def test_the_bar_moves_while_no_step_is_reported(app):
    progress, bar = app.session.runner.progress, app.window.status.bar
    progress.set(JobProgress(1, "Upscaling"))
    assert bar.isVisible() and bar.maximum() == 0
    progress.update(step=(1, 2), fraction=0.5, seconds_left=1)
    assert bar.value() / bar.maximum() == 0.5
    progress.set(None)


@pytest.mark.parametrize(
    "name", ["dreamshaperXL_v21TurboDPMSDE", "夕焼け😀 and a long tail of words"]
)
def test_a_name_is_whole_on_two_lines(qapp, name):
    width = QLabel().fontMetrics().horizontalAdvance(name) * 2 // 3
    lines = name_lines(name, QFont(), width)
    assert len(lines) == 2 and "".join(lines) == name

"""The gallery, and what can be done with a finished picture."""

import os
import sys

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QContextMenuEvent, QDesktopServices, QDrag
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from calotype import images, provenance
from tests.app.driver import LEFT, pixels, wait_until


def put(folder, number, prompt):
    colour = np.full((32, 32, 3), number % 256, np.uint8)
    fields = provenance.text_fields(provenance.Settings(prompt=prompt, seed=number, steps=2))
    path = images.save_as(colour, folder / f"{number:05}.png", fields)
    os.utime(path, (number, number))
    return path


@pytest.fixture
def filled(app, launch):
    folder = app.session.output.folder.value
    for number, prompt in enumerate(["Red fox in snow", "a red\nboat", "富士山 in SNOW"], 1):
        put(folder, number, prompt)
    return launch()


def pick(app, position):
    view = app.window.gallery.thumbnails
    middle = view.visualRect(view.model().index(position, 0)).center()
    QTest.mouseClick(view.viewport(), LEFT, pos=middle)
    app.settle()


def test_the_newest_picture_opens_and_others_are_a_click_or_key_away(filled):
    app = filled
    assert app.session.viewer.path.name == "00003.png"
    pick(app, 1)
    assert "seed 2" in app.window.stage.picture_tools.caption.text()
    QTest.keyClick(app.window.gallery.thumbnails, Qt.Key.Key_Left)
    app.settle()
    assert app.window.canvas.image.pixelColor(0, 0).red() == 3


@pytest.mark.parametrize(
    ("query", "numbers"), [("snow", [3, 1]), ("SNOW red", [1]), ("富士", [3]), ("[", [])]
)
def test_search(filled, query, numbers):
    filled.window.gallery.search.setText(query)
    assert filled.window.gallery.thumbnails.model().stringList() == [f"{n:05}.png" for n in numbers]
    assert filled.window.gallery.count.text() == f"{len(numbers)} of 3"


def test_the_gallery_is_the_folder(filled):
    names, folder = filled.session.gallery.names, filled.session.output.folder.value
    (folder / "00001.png").unlink()
    (folder / "damaged.png").write_bytes(b"not a picture")
    (folder / "notes.txt").write_text("not listed")
    wait_until(lambda: names.value == ("damaged.png", "00003.png", "00002.png"))
    pick(filled, 0)
    assert "damaged.png" in filled.error
    assert filled.session.viewer.path == folder / "damaged.png", "or Del would take another"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_in_an_old_encoding_opens_like_any_other(filled):
    latin = filled.session.output.folder.value / os.fsdecode(b"caf\xe9.png")
    filled.pictures()[0].rename(latin)
    wait_until(lambda: latin.name in filled.session.gallery.names.value)
    pick(filled, 2)
    assert (filled.error, filled.session.viewer.path) == ("", latin)


def test_only_thumbnails_in_sight_are_made(app, launch):
    first = put(app.session.output.folder.value, 1, "x")
    for number in range(1000):
        first.with_name(f"copy-{number}.png").hardlink_to(first)
    gallery = launch().session.gallery
    wait_until(lambda: gallery.thumbnails_made.value >= 6)
    assert gallery.total.value == 1001 and gallery.thumbnails_made.value < 40


def test_browsing_is_not_interrupted_by_a_running_job(filled):
    app = filled
    app.fill(app.controls.sampling.steps, 8)
    app.enqueue("new")
    pick(app, 2)
    assert len(app.pictures()) == 4 and app.session.viewer.path.name == "00001.png"


def test_the_context_menu_is_for_the_picture_clicked_and_holds_nothing_up(filled):
    view, menu = filled.window.gallery.thumbnails, filled.window.commands.picture_menu
    place = view.visualRect(view.model().index(2, 0)).center()
    filled.enqueue("new")
    QTest.mouseClick(view.viewport(), Qt.MouseButton.RightButton, pos=place)
    event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, place, view.mapToGlobal(place))
    QApplication.sendEvent(view.viewport(), event)
    assert filled.session.viewer.path.name == "00001.png"
    filled.settle()
    assert menu.isVisible() and len(filled.pictures()) == 4
    menu.close()


@pytest.mark.parametrize("name", ["out.png", "out.jpg", "out"])
def test_export_keeps_the_settings(filled, tmp_path, name):
    filled.answer(tmp_path / name)
    filled.click(filled.window.stage.picture_tools.buttons["export"])
    filled.settle()
    (exported,) = tmp_path.glob("out.*")
    assert provenance.read_settings(exported).prompt == "富士山 in SNOW"


def test_export_without_metadata(app, tmp_path):
    app.write("secret words")
    made = app.generate()
    app.answer(tmp_path / "bare.png")
    app.press("Ctrl+Shift+S")
    app.settle()
    assert b"secret" in made.read_bytes() and b"secret" not in (tmp_path / "bare.png").read_bytes()
    assert np.array_equal(pixels(tmp_path / "bare.png"), pixels(made))


def test_copy_gives_the_pixels_and_the_file(filled):
    filled.click(filled.window.stage.picture_tools.buttons["copy"])
    clipboard = QApplication.clipboard()
    assert clipboard.image().pixelColor(0, 0).red() == 3
    assert clipboard.mimeData().urls()[0].toLocalFile() == str(filled.session.viewer.path)
    clipboard.clear()


@pytest.mark.parametrize("source", ["canvas", "gallery"])
def test_dragging_out_offers_a_copy_of_the_file(filled, monkeypatch, source):
    offered = []
    monkeypatch.setattr(
        QDrag, "exec", lambda drag, actions: offered.append((drag.mimeData().urls(), actions))
    )
    view = filled.window.gallery.thumbnails
    widget = filled.window.canvas if source == "canvas" else view.viewport()
    start = view.visualRect(view.currentIndex()).center()
    QTest.mousePress(widget, LEFT, pos=start)
    for distance in (1.3, 1.6):
        QTest.mouseMove(widget, start * distance)
    QTest.mouseRelease(widget, LEFT, pos=start)
    urls, actions = offered[0]
    assert [url.fileName() for url in urls] == ["00003.png"]
    assert actions == Qt.DropAction.CopyAction


def test_show_in_folder(filled, monkeypatch):
    opened = []
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toLocalFile()))
    filled.click(filled.window.stage.picture_tools.buttons["folder"])
    assert opened == [str(filled.session.output.folder.value)]


def test_a_trashed_picture_is_in_the_trash_and_the_next_is_shown(filled, tmp_path):
    (tmp_path / "share").mkdir(exist_ok=True)
    pick(filled, 1)
    filled.press("Del")
    filled.settle()
    assert filled.session.gallery.names.value == ("00003.png", "00001.png")
    assert filled.session.viewer.path.name == "00001.png"
    assert (tmp_path / "share/Trash/files/00002.png").exists()


def test_delete_elsewhere_trashes_nothing(filled):
    for field in (filled.window.composer.prompt, filled.controls.sampling.lock):
        field.setFocus()
        filled.press("Del")
    filled.settle()
    assert len(filled.pictures()) == 3

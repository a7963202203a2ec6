"""The gallery, and what can be done with finished pictures."""

import os
import shutil
import sys
import threading
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent, QDesktopServices, QDrag
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QInputDialog

from calotype import InputError, Request, provenance
from calotype.provenance import Resource
from calotype.system.files import cache_folder, output_folder
from calotype_app.core import moves as moving
from calotype_app.editor.drop_overlay import Zone
from calotype_app.gallery import gallery
from calotype_app.gallery import index as picture_index
from calotype_app.gallery.export_dialog import ExportDialog
from calotype_app.gallery.index import Filter, PictureIndex
from tests.app.driver import LEFT, photo, pixels, wait_until
from tests.app.homes import prepare_home
from tests.support import models
from tests.support.pictures import save_as

NOON = 1_700_050_000  # of 15 November 2023, in UTC
PICTURES = {
    1: {
        "prompt": "Red fox in snow",
        "model": Resource("Dream"),
        "loras": [Resource("Ink", "", 0.5)],
    },
    2: {"prompt": "a red\nboat of ink", "model": Resource("Dream")},
    3: {"prompt": "富士山 in SNOW", "model": Resource("Other"), "cfg": 4.5},
}


def put(folder, number, **settings):
    colour = np.full((32, 48, 3), number % 256, np.uint8)
    fields = provenance.text_fields(provenance.Settings(seed=number * 11, steps=2, **settings))
    path = save_as(colour, folder / f"{number:05}.png", fields)
    os.utime(path, (NOON + number, NOON + number))
    return path


def names(*numbers, board=""):
    return [f"{board}{number:05}.png" for number in numbers]


def found(index, **wanted):
    index.relist()
    while index.read_some():
        pass
    return list(index.search(Filter(**wanted)).rows)


@pytest.fixture
def folder(home, tmp_path):
    (tmp_path / "share").mkdir()
    for number, settings in PICTURES.items():
        put(output_folder(), number, **settings)
    return output_folder()


@pytest.fixture
def filled(folder, launch):
    prepare_home(Request(prompt="a cat", model=models.checkpoint("sd1"), steps=2, device="cpu"))
    return launch()


def new_board(app, name):
    app.press("Ctrl+B")
    dialog = app.window.findChild(QInputDialog)
    dialog.setTextValue(name)
    QTest.keyClick(dialog, Qt.Key.Key_Return)
    app.settle()


def export(app, place, keys="Ctrl+S", **fields):
    app.press(keys)
    dialog = app.window.findChild(ExportDialog)
    if "format" in fields:
        app.choose(dialog.format, fields.pop("format"))
    for name, value in fields.items():
        getattr(getattr(dialog, name), "box", getattr(dialog, name)).setValue(value)
    app.answer(place)
    app.click(dialog.export)
    app.settle()


def test_the_newest_picture_opens_and_others_are_a_click_or_key_away(filled):
    app, canvas = filled, filled.window.canvas
    assert app.session.viewer.path.name == "00003.png"
    assert app.window.gallery.day.text().endswith("November 2023")
    app.pick(1)
    assert "seed 22" in app.window.stage.picture_tools.caption.text()
    app.command("Left")
    assert canvas.image.pixelColor(0, 0).red() == 3
    canvas.setFocus()
    app.command("Right")
    app.command("Alt+Right")
    assert canvas.image.pixelColor(0, 0).red() == 1
    app.press("Ctrl+L")
    assert app.request.seed == 11, "the lock keeps the seed of the picture shown"

    grid = app.window.gallery.thumbnails
    medium = grid.gridSize().width()
    app.window.commands.thumbnails["small"].trigger()
    assert grid.gridSize().width() < medium


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("snow", [3, 1]),
        ("SNOW red", [1]),
        ("富士", [3]),
        ("[", []),
        ("ink", [2, 1]),
        ("lora:ink", [1]),
        ("model:dream", [2, 1]),
        ("seed:2", []),
        ("seed:22", [2]),
        ('"in snow" fox', [1]),
        ('"snow in"', []),
        (f"date:{date.fromtimestamp(NOON)}", [3, 2, 1]),
        ("date:2024", []),
    ],
)
def test_search(folder, query, numbers):
    assert found(PictureIndex(folder), query=query) == names(*numbers)


def test_an_upscaled_picture_is_no_preview_of_a_model(folder):
    put(folder, 4, model=Resource("Dream"), request={"upscale": True})
    index = PictureIndex(folder)
    assert found(index, query="model:dream") == names(4, 2, 1)
    assert index.latest["dream"].name == "00002.png"


def test_the_cache_spares_reading_and_can_be_lost(folder, monkeypatch):
    first = PictureIndex(folder)
    found(first)
    first.save_cache()
    assert first.latest["dream"].name == "00002.png" and first.latest["ink"].name == "00001.png"
    with monkeypatch.context() as patch:
        patch.delattr(picture_index, "settings_of")
        assert found(PictureIndex(folder), query="fox") == names(1)
    (cache_folder() / "gallery.sqlite").write_bytes(b"damaged" * 999)
    assert found(PictureIndex(folder), query="fox") == names(1)


def test_escape_clears_the_search_and_stops_nothing(filled):
    app = filled
    assert app.search("snow") == names(3, 1) and app.window.gallery.count.text() == "2 of 3"
    app.fill(app.controls.sampling.steps, 1000)
    app.enqueue("endless")
    app.press("Ctrl+F")
    app.press("Esc")
    assert app.window.gallery.search.text() == "" and app.queued() == ["endless"]


@pytest.mark.parametrize("polls", {gallery.POLLS_BOARDS, True})
def test_the_gallery_is_the_folder(polls, folder, monkeypatch, request):
    monkeypatch.setattr(gallery, "POLLS_BOARDS", polls)
    filled = request.getfixturevalue("filled")
    (folder / "00001.png").unlink()
    (folder / "damaged.png").write_bytes(b"not a picture")
    (folder / "notes.txt").write_text("not listed")
    wait_until(lambda: filled.listed() == ["damaged.png", *names(3, 2)])
    filled.pick(0)
    assert "damaged.png" in filled.error
    assert filled.session.viewer.path == folder / "damaged.png", "or Del would take another"
    filled.pick(1)
    assert filled.error == ""

    put(folder / "trips" / "2023", 4)
    wait_until(lambda: "trips/2023/00004.png" in filled.listed())
    filled.choose(filled.window.gallery.board, "trips/2023")
    assert filled.listed() == names(4, board="trips/2023/")
    put(folder / "trips" / "2023", 5)
    wait_until(lambda: filled.listed() == names(5, 4, board="trips/2023/"))
    filled.settle()
    (folder / "trips").rename(folder / "travels")
    wait_until(lambda: "travels/2023/00005.png" in filled.listed())
    filled.settle()
    shutil.rmtree(folder / "travels")
    wait_until(lambda: len(filled.listed()) == 3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_in_an_old_encoding_opens_like_any_other(filled, folder):
    latin = folder / os.fsdecode(b"caf\xe9.png")
    filled.pictures()[0].rename(latin)
    wait_until(lambda: latin.name in filled.listed())
    filled.pick(2)
    filled.command("Ctrl+D")
    assert (filled.error, filled.session.viewer.path) == ("", latin)
    assert found(PictureIndex(folder), starred=True) == [latin.name]


def test_only_thumbnails_in_sight_are_made(folder, launch, monkeypatch):
    for number in range(1000):
        (folder / f"copy-{number}.png").hardlink_to(folder / "00001.png")
    made, reduced = [], gallery.pictures.reduced
    monkeypatch.setattr(
        gallery.pictures, "reduced", lambda *a, **k: made.append(1) or reduced(*a, **k)
    )
    prepare_home(Request(device="cpu"))
    app = launch()
    wait_until(lambda: len(made) >= 6)
    assert len(app.listed()) == 1003 and len(made) < 40


def test_transparency_reaches_the_canvas_and_the_thumbnails(filled, folder):
    save_as(np.zeros((32, 32, 4), np.uint8), folder / "clear.png", {})
    wait_until(lambda: "clear.png" in filled.listed())
    filled.pick(0)
    grid, canvas = filled.window.gallery.thumbnails, filled.window.canvas
    for widget, middle in (
        (canvas, canvas.rect().center()),
        (grid.viewport(), grid.visualRect(grid.currentIndex()).center()),
    ):
        filled.settle()
        shot = widget.grab().toImage()
        greys = {shot.pixelColor(middle + QPoint(x, 0)).name() for x in range(16)}
        assert {"#b4b4b4", "#8e8e8e"} <= greys


def test_browsing_is_not_interrupted_by_a_running_job(filled):
    filled.press("Ctrl+P")
    filled.enqueue("new")
    filled.pick(2, 1)
    filled.command("Ctrl+P")
    assert len(filled.pictures()) == 4 and filled.session.viewer.path.name == "00002.png"
    assert [path.name for path in filled.session.picture_files.paths()] == names(2, 1)
    assert {index.row() for index in filled.window.gallery.thumbnails.selectedIndexes()} == {2, 3}


def test_the_context_menu_is_for_the_picture_clicked_and_holds_nothing_up(filled):
    view, menu = filled.window.gallery.thumbnails, filled.window.commands.pictures.menu
    place = view.visualRect(view.model().index(2, 0)).center()
    filled.enqueue("new")
    QTest.mouseClick(view.viewport(), Qt.MouseButton.RightButton, pos=place)
    event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, place, view.mapToGlobal(place))
    QApplication.sendEvent(view.viewport(), event)
    assert filled.session.viewer.path.name == "00001.png"
    filled.settle()
    assert menu.isVisible() and len(filled.pictures()) == 4
    menu.close()


def test_the_details_reuse_one_setting_and_show_what_two_pictures_differ_in(filled):
    app, info = filled, filled.window.info
    before = app.request
    app.command("Ctrl+J")
    assert (info.values["Prompt"].text(), info.values["CFG"].text()) == ("富士山 in SNOW", "4.5")
    app.click(info.reuse["CFG"])
    app.settle()
    assert (app.request.cfg, app.request.prompt, app.request.seed) == (4.5, "a cat", None)
    app.click(app.window.notice.remedy)
    app.click(info.reuse["Model"])
    app.settle()
    assert "'Other' was not found" in app.error and app.request == before

    app.pick(1, 2)
    app.click(app.window.gallery.tools["compare"])
    app.settle()
    assert set(info.values) == {"Prompt", "LoRAs", "Seed"}
    assert info.values["LoRAs"].text() == "Ink 0.5 | –"
    canvas = app.window.canvas
    shot, middle = canvas.grab().toImage(), canvas.height() // 2
    halves = [shot.pixelColor(canvas.width() * n // 4, middle).red() for n in (1, 3)]
    assert halves == [1, 2]

    app.click(app.window.stage.picture_tools.slider)
    centre = canvas.rect().center()
    for offset, red in ((40, 1), (-40, 2)):
        QTest.mouseClick(canvas, LEFT, pos=centre + QPoint(offset, 0))
        assert canvas.grab().toImage().pixelColor(centre).red() == red
    canvas.setFocus()
    app.press("Esc")
    assert canvas.before is None


def test_export_takes_a_format_size_quality_and_dpi_and_remembers_them(filled, tmp_path):
    app = filled
    export(app, tmp_path / "out", format="JPEG", long_side=24, dpi=300, quality=50)
    with Image.open(tmp_path / "out.jpg") as image:
        assert (image.size, image.info["dpi"]) == ((24, 16), (300, 300))
        assert image.quantization[0][0] == 16, "which is quality 50"
    assert provenance.read_settings(tmp_path / "out.jpg").prompt == "富士山 in SNOW"

    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "picture-1.jpg").write_text("the user's own")
    app.pick(0)
    app.press("Ctrl+A")
    export(app, tmp_path / "all", "Ctrl+Shift+S")
    made = sorted((tmp_path / "all").iterdir())
    assert len(made) == 4 and (tmp_path / "all" / "picture-1.jpg").read_text() == "the user's own"
    assert provenance.read_settings(tmp_path / "all" / "picture-2.jpg") is None

    app.pick(1)
    export(app, tmp_path / "large", format="PNG", long_side=120)
    assert pixels(tmp_path / "large.png").shape == (80, 120, 3)
    assert provenance.read_settings(tmp_path / "large.png").seed == 22
    assert len(app.pictures()) == 4, "it went through the upscaler"


def test_copy_drag_and_show_in_folder_hand_over_the_files(filled, folder, monkeypatch):
    filled.window.canvas.setFocus()
    filled.press("Ctrl+C")
    clipboard = QApplication.clipboard()
    assert clipboard.image().pixelColor(0, 0).red() == 3
    assert Path(clipboard.mimeData().urls()[0].toLocalFile()) == filled.session.viewer.path
    clipboard.clear()

    offered = []
    monkeypatch.setattr(
        QDrag, "exec", lambda drag, actions: offered.append((drag.mimeData().urls(), actions))
    )
    view = filled.window.gallery.thumbnails
    filled.pick(1, 0)
    for widget, expected in ((filled.window.canvas, names(3)), (view.viewport(), names(3, 2))):
        start = view.visualRect(view.currentIndex()).center()
        QTest.mousePress(widget, LEFT, pos=start)
        for distance in (1.3, 1.6):
            QTest.mouseMove(widget, start * distance)
        QTest.mouseRelease(widget, LEFT, pos=start)
        urls, actions = offered[-1]
        assert ([url.fileName() for url in urls], actions) == (expected, Qt.DropAction.CopyAction)

    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: offered.append(url.toLocalFile()))
    filled.press("Ctrl+E")
    assert Path(offered[-1]) == folder


def trash_record(trashed):
    """Where the system notes which folder the file came from."""
    if sys.platform == "win32":
        return trashed.with_name(f"$I{trashed.name[2:]}")
    return Path(os.environ["XDG_DATA_HOME"], "Trash", "info", "00002.png.trashinfo")


def test_the_trash_takes_a_picture_and_gives_it_back(filled, tmp_path, monkeypatch):
    app, moves, trash = filled, [], moving.trash
    monkeypatch.setattr(moving, "trash", lambda path: moves.append(trash(path)) or moves[-1])
    for field in (app.window.composer.prompt, app.controls.sampling.lock):
        field.setFocus()
        app.command("Del")
    assert len(app.pictures()) == 3, "Del elsewhere discards nothing"
    app.pick(1)
    app.command("Del")
    assert app.listed() == names(3, 1) and app.session.viewer.path.name == "00001.png"
    ((_, trashed),) = moves
    assert pixels(trashed)[0, 0, 0] == 2 and trash_record(trashed).exists()
    app.command("Ctrl+Z")
    assert app.listed() == names(3, 2, 1) and app.session.viewer.path.name == "00002.png"
    assert not trashed.exists() and not trash_record(trashed).exists()
    assert [path for path in (tmp_path / "share").rglob("*") if path.is_file()] == []


def test_a_picture_that_is_being_read_is_moved_and_trashed_all_the_same(folder):
    def while_read(path, work):
        with path.open("rb") as file:
            threading.Timer(0.3, file.close).start()
            work(path)

    target = folder / "best" / "00001.png"
    while_read(folder / "00001.png", lambda path: moving.move(path, target))
    while_read(folder / "00002.png", moving.trash)
    assert sorted(found(PictureIndex(folder))) == ["00003.png", "best/00001.png"]


def test_a_move_that_fails_leaves_no_copy(folder, monkeypatch):
    def copy_only(source, target):
        shutil.copy(source, target)
        raise PermissionError

    monkeypatch.setattr(shutil, "move", copy_only)
    with pytest.raises(PermissionError):
        moving.move(folder / "00001.png", folder / "a" / "00001.png")
    assert sorted(found(PictureIndex(folder))) == names(1, 2, 3)


def test_a_move_replaces_nothing_keeps_the_star_and_is_undone(filled, folder):
    app, other = filled, put(folder / "best", 3, prompt="of the same name")
    wait_until(lambda: len(app.listed()) == 4)
    app.pick(app.listed().index("00003.png"))
    app.command("Ctrl+D")
    new_board(app, "../outside")
    assert "A board is a folder" in app.error and len(app.pictures()) == 3
    new_board(app, "best")
    assert provenance.read_settings(other).prompt == "of the same name"
    assert app.session.viewer.path == folder / "best" / "00003-2.png"
    app.click(app.window.gallery.starred)
    app.settle()
    assert app.listed() == ["best/00003-2.png"]
    app.command("Ctrl+Z")
    assert app.listed() == names(3)


@pytest.mark.parametrize(
    "name",
    ["", ".hidden", "a/../b", "/a", "a/" * 8 + "b", "a\\b", "what?", "nul", "x" * 61, "a\nb"],
)
def test_a_board_has_a_name_that_every_system_takes(name):
    with pytest.raises(InputError):
        moving.board_named(name)


def test_a_slash_puts_a_board_inside_another_and_undo_leaves_neither(filled, folder):
    filled.pick(0)
    new_board(filled, "Book / Covers")
    assert filled.session.viewer.path.parent == folder / "Book" / "Covers"
    filled.command("Ctrl+Z")
    assert filled.session.viewer.path.parent == folder and not (folder / "Book").exists()


def test_the_details_are_never_those_of_the_picture_before(filled, tmp_path):
    app, info = filled, filled.window.info
    app.pick(0)
    app.command("Ctrl+J")
    assert "Prompt" in info.values
    app.drop(photo(tmp_path / "photo.png"), zone=Zone.CANVAS)
    assert "Prompt" not in info.values and "64 × 48" in info.values["File"].text()
    app.command("Ctrl+Alt+N")
    assert "File" not in info.values


def test_an_evening_with_forty_pictures(app, launch, tmp_path):
    (tmp_path / "share").mkdir()
    app.session.draft.edit(steps=1, cfg=1, size=(32, 32))
    (tmp_path / "ideas.txt").write_text("".join(f"idea {number}\n" for number in range(40)))
    app.drop(tmp_path / "ideas.txt")
    app.click(QApplication.activeModalWidget().start)
    app.settle()
    app.pick(0, 3, 10, 11, 39)
    app.click(app.window.gallery.tools["star"])
    app.pick(3, 10)
    app.command("Ctrl+K")
    assert "a cat, idea 29 | a cat, idea 36" in app.window.stage.picture_tools.caption.text()
    app.pick(3)
    app.command("Ctrl+N")
    app.command("Ctrl+Shift+B")
    assert pixels(app.session.viewer.path).shape == (64, 64, 3) and len(app.listed()) == 42

    app.click(app.window.gallery.starred)
    app.settle()
    app.pick(0)
    app.press("Ctrl+A")
    new_board(app, "Best of 40")
    app.click(app.window.gallery.starred)
    app.choose(app.window.gallery.board, "On no board")
    folder = app.session.output.folder.value
    before = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}
    app.pick(0)
    app.press("Ctrl+A")
    app.command("Del")
    assert app.listed() == [] and "37 pictures to the trash" in app.notice
    app.click(app.window.notice.remedy)
    app.settle()
    app.close()

    # This process lives on, and Windows does not delete the crash journal that it may hold there.
    shutil.rmtree(cache_folder(), ignore_errors=True)
    assert {path.name for path in cache_folder().glob("*")} <= {"gpus"}
    moved = folder.rename(tmp_path / "another disk")
    app = launch()
    app.answer(moved)
    app.window.commands.choose_output.trigger()
    app.settle()
    assert {path.relative_to(moved): path.read_bytes() for path in moved.rglob("*.png")} == before
    app.click(app.window.gallery.starred)
    starred = app.search("idea")
    assert len(starred) == 5 and all(name.startswith("Best of 40/") for name in starred)

"""Exports keep what they should, leak nothing, and replace only what the user named."""

import threading

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog

from calotype import InputError, Request, images, provenance
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import IconButton
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.batches import save_sheet
from calotype_app.editor.drop_overlay import Zone
from calotype_app.gallery.export import ExportOptions, export
from calotype_app.gallery.export_dialog import ExportDialog
from tests.app.driver import LEFT, photo, wait_until
from tests.app.homes import prepare_home
from tests.support.pictures import save_as

ADOBE = imagecodecs.cms_profile("adobergb")
ENLARGED = ExportOptions(long_side=32, keep_settings=False)


@pytest.fixture
def source(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "secret artist"
    iptc = b"\x1c\2\x78\0\x0esecret caption"
    traits = images.Traits(ADOBE, (240, 240), exif.tobytes(), b"<x>secret place</x>", iptc)
    photo = images.Photo(np.full((8, 12, 3), (1001, 65_000, 7), np.uint16), traits)
    fields = {"parameters": "secret cat\nSteps: 2", "workflow": '{"secret": 1}'}
    return images.save_picture(photo, images.Named(tmp_path / "source.png"), fields).path


@pytest.fixture
def paused(home, launch):
    prepare_home(Request(prompt="a cat", device="cpu"))
    app = launch()
    app.session.queue.paused.set(True)
    return app


def go_on(app):
    app.session.queue.paused.set(False)
    app.settle()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("side", [6, 12, 24])
def test_an_export_of_any_size_keeps_all(source, name, side):
    options = ExportOptions(long_side=side, use_upscaler=False)
    path = export(source, images.Named(source.with_name(name)), options).path
    made, given = images.load_photo(path), images.load_photo(source)
    assert (made.size[0], made.traits) == (side, given.traits)
    assert (made.values == given.values[0, 0]).all()
    assert images.all_fields(path) == images.all_fields(source)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif"])
def test_an_export_without_metadata_keeps_only_colour_and_dpi(source, name):
    target = images.Named(source.with_name(name))
    path = export(source, target, ExportOptions(keep_settings=False)).path
    assert b"secret" not in path.read_bytes().replace(b"\0", b"")
    assert images.load_photo(path).traits == images.Traits(ADOBE, (240, 240))


def test_settings_hidden_in_the_alpha_channel_are_left_out_too(tmp_path):
    bits = np.unpackbits(np.frombuffer(b"stealth_pngcomp secret cat".ljust(32), np.uint8))
    pixels = np.full((16, 16, 4), 255, np.uint8)
    pixels[..., 3] = 254 + bits.reshape(16, 16).T
    source, target = save_as(pixels, tmp_path / "a.png", {}), images.Named(tmp_path / "b.png")
    export(source, target, ExportOptions(keep_settings=False))
    assert (np.asarray(Image.open(target.path)) == 255).all()


def test_a_picture_is_not_exported_over_itself(source):
    with pytest.raises(InputError, match="is the original"):
        export(source, images.Named(source), ENLARGED)


def test_two_queued_exports_into_one_folder_are_two_files(paused, tmp_path):
    for shade in (10, 200):
        source = save_as(np.full((16, 16, 3), shade, np.uint8), tmp_path / f"{shade}.png", {})
        paused.session.exporter.export_into([source], tmp_path / "out", ENLARGED)
        paused.settle()
    go_on(paused)
    made = {path.name: Image.open(path).getpixel((31, 31))[0] for path in tmp_path.glob("out/*")}
    assert made == {"picture-1.png": 10, "picture-2.png": 200}


def test_a_queued_export_replaces_only_the_file_that_was_agreed_to(paused, source, tmp_path):
    agreed, later = tmp_path / "agreed.png", tmp_path / "later.png"
    agreed.write_text("old")
    for target in (agreed, later):
        paused.session.exporter.export_as(source, target, ENLARGED)
    paused.settle()
    later.write_text("the user's own")
    go_on(paused)
    assert later.read_text() == "the user's own"
    assert Image.open(agreed).width == Image.open(tmp_path / "later-2.png").width == 32


def test_an_export_follows_a_picture_that_is_moved_as_it_is_enlarged(home, launch, source):
    def move(*_):
        (source.parent / "board").mkdir(exist_ok=True)
        source.rename(source.parent / "board" / source.name)

    prepare_home(Request(prompt="a cat", device="cpu"))
    app, target, fields = launch(), source.with_name("large.png"), images.all_fields(source)
    app.session.runner.keeps = move
    app.session.exporter.export_as(source, target, ExportOptions(long_side=24))
    app.settle()
    assert app.error == "" and not source.exists()
    assert images.load_photo(target).size == (24, 16) and images.all_fields(target) == fields


def test_a_failed_export_is_told_though_others_go_to_the_queue(paused, source, tmp_path):
    (tmp_path / "bad.png").write_text("no picture")
    paused.session.exporter.export_into([tmp_path / "bad.png", source], tmp_path / "out", ENLARGED)
    paused.settle()
    assert "bad.png" in paused.error
    assert [job.notes["title"] for job in paused.session.queue.jobs.value] == ["Export picture.png"]


def test_closing_the_window_drops_no_export(paused, launch, source, tmp_path, monkeypatch):
    def once_closing():
        closing.wait()
        yield source

    closing, exporter = threading.Event(), paused.session.exporter
    finish = SerialWorker.finish
    monkeypatch.setattr(SerialWorker, "finish", lambda *given: closing.set() or finish(*given))
    exporter.export_into(once_closing(), tmp_path / "out", ExportOptions())
    exporter.export_as(source, tmp_path / "large.png", ENLARGED)
    paused.close()
    assert (tmp_path / "out/source.png").exists()
    go_on(launch())
    assert images.load_photo(tmp_path / "large.png").size == (32, 21)


def test_a_grids_sheet_finds_a_cell_that_has_moved(home, tmp_path):
    cell = save_as(np.full((16, 16, 3), 77, np.uint8), tmp_path / "cell.png", {})
    content = provenance.identify(cell)
    (tmp_path / "board").mkdir()
    cell.rename(tmp_path / "board" / "cell.png")
    sheet, blank = save_sheet(["a"], [""], {"0": str(cell)}, {"0": str(content)})
    assert blank == 0 and (np.asarray(Image.open(sheet)) == 77).sum() >= 16 * 16 * 3


@pytest.mark.parametrize(("crop_at", "first"), [(0, 0), (0.5, 20), (1, 40)])
def test_a_crop_at_the_pictures_own_scale_keeps_its_pixels(tmp_path, crop_at, first):
    given = np.random.default_rng(0).integers(0, 256, (30, 60, 3), np.uint8)
    options = ExportOptions(sizing="pixels", width=20, height=30, crop_at=crop_at)
    made = export(save_as(given, tmp_path / "a.png", {}), images.Named(tmp_path / "b.png"), options)
    assert (np.asarray(Image.open(made.path)) == given[:, first : first + 20]).all()


def test_a_book_cover_is_six_by_nine_inches(paused, tmp_path):
    halves = np.zeros((200, 400, 3), np.uint8)
    halves[:, 200:] = 255
    paused.session.viewer.browse(save_as(halves, tmp_path / "a.png", {}))
    paused.settle()
    paused.press("Ctrl+S")
    dialog = paused.window.findChild(ExportDialog)
    dialog.activateWindow()
    wait_until(dialog.isActiveWindow)
    for key in (Qt.Key.Key_Tab,) * 3 + (Qt.Key.Key_Space,):  # from the crop to Print size
        QTest.keyClick(dialog.focusWidget(), key)
    paused.choose(dialog.format, "TIFF")
    paused.choose(dialog.unit, "cm")
    assert dialog.outcome.text().startswith("2700 × 1800")  # turned as the picture is
    paused.click(dialog.print_width.parent().findChild(IconButton))
    assert dialog.outcome.text() == "1800 × 2700 pixels, 67% cropped, enlarged 13.5×"
    dialog.dpi.setValue(2400)
    assert not dialog.export.isEnabled() and "16,384" in dialog.outcome.text()
    dialog.dpi.setValue(300)
    middle = dialog.crop.rect().center()
    QTest.mousePress(dialog.crop, LEFT, pos=middle)
    QTest.mouseMove(dialog.crop, middle + QPoint(170, 0))
    QTest.mouseRelease(dialog.crop, LEFT)
    QTest.keyClick(dialog.crop, Qt.Key.Key_Left)
    paused.answer(tmp_path / "cover.tif")
    paused.click(dialog.export)
    paused.settle()
    go_on(paused)
    with Image.open(tmp_path / "cover.tif") as cover:
        assert (cover.size, cover.info["dpi"]) == ((1800, 2700), (300, 300))
        assert np.asarray(cover).min() == 255


@pytest.mark.parametrize("swaps", [False, True])
def test_the_paper_turns_with_each_of_several_pictures(paused, tmp_path, monkeypatch, swaps):
    for name, size in (("wide", (90, 60)), ("tall", (60, 90))):
        paused.session.output.folder.value.mkdir(exist_ok=True)
        photo(paused.session.output.folder.value / f"{name}.png", size)
    paused.session.gallery.refresh()
    paused.settle()
    paused.pick(0, 1)
    paused.session.exporter.options.set(ExportOptions(sizing="print", dpi=10))
    paused.press("Ctrl+S")
    dialog = paused.window.findChild(ExportDialog)
    if swaps:
        paused.click(dialog.print_width.parent().findChild(IconButton))
    assert dialog.turns.isVisible() and dialog.turns.isChecked() != swaps
    monkeypatch.setattr(dialogs, "choose_folder", lambda *_: tmp_path / "out")
    paused.click(dialog.export)
    paused.settle()
    go_on(paused)
    wide, tall = (images.load_photo(tmp_path / f"out/{x}.png").size for x in ("wide", "tall"))
    assert wide == tall if swaps else (wide, tall) == ((90, 60), (60, 90))


def test_an_enlarging_export_leaves_the_document_on_the_canvas(paused, source, tmp_path):
    paused.drop(source, zone=Zone.CANVAS)
    document = paused.session.bench.document.value
    paused.session.exporter.options.set(ENLARGED)
    paused.press("Ctrl+S")
    wait_until(lambda: QApplication.activeModalWidget())
    paused.answer(tmp_path / "large.png")
    paused.click(QApplication.activeModalWidget().export)
    paused.settle()
    go_on(paused)
    assert images.load_photo(tmp_path / "large.png").size == (32, 21)
    assert paused.session.bench.document.value is document


def test_the_wait_for_a_save_is_explained(paused, source):
    paused.drop(source, zone=Zone.CANVAS)
    paused.session.messages.notice.set(None)
    paused.session.bench.apply("Fade", lambda state: state.with_active(opacity=0.5))
    paused.session.bench.once_saved(lambda: None)
    assert paused.session.messages.notice.value.text == "Saving the document…"


@pytest.mark.parametrize("keys", ["Ctrl+S", "Ctrl+B", "Ctrl+Shift+R"])
def test_asking_again_while_a_document_is_saved_opens_one_dialog(paused, source, keys):
    paused.drop(source, zone=Zone.CANVAS)
    paused.session.bench.apply("Fade", lambda x: x.with_active(opacity=0.9))
    paused.session.bench.once_saved(lambda: None)  # only a file can go to a board
    paused.settle()
    gate = threading.Event()
    paused.session.bench.compute("Slow", lambda x: gate.wait() and x.with_active(opacity=0.5))
    for _ in range(2):
        paused.press(keys)
    gate.set()
    paused.settle()
    (dialog,) = (each for each in paused.window.findChildren(QDialog) if each.isVisible())
    dialog.reject()

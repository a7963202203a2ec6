"""Follows the manual's tutorial in the real window, off screen, and takes its pictures."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageQt
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget

sys.path.append(str(Path(__file__).resolve().parents[2]))  # the tests know how to work the window

from calotype import Request
from calotype_app.application import create_application
from calotype_app.gallery.export_dialog import ExportDialog
from tests.app.cover import ask, choose_from, stroke
from tests.app.driver import Driver
from tests.app.homes import prepare_home

PROMPT = "snowy mountains by a lake at sunset"
SEED = 11
WINDOW = (1366, 768)
SMALL_WIDTH = 900
SUN = (62, 58)  # in the first picture's pixels
REST_MS = 300  # for thumbnails and fades


def take(app: Driver, file: Path, width: int | None = None, part: QWidget | None = None) -> None:
    app.session.messages.clear()
    QTest.mouseMove(app.window.status, QPoint(1, 1))
    QTest.qWait(REST_MS)
    app.settle()
    picture = ImageQt.fromqpixmap((part or app.window).grab()).convert("RGB")
    if width:
        picture.thumbnail((width, width), Image.Resampling.LANCZOS)
    picture.save(file, quality=85, subsampling=0, optimize=True)


def generate(app: Driver, run: Callable[[], None]) -> None:
    """From a fixed seed, which the pictures then leave out, as the tutorial does."""
    app.session.draft.edit(seed=SEED)
    run()
    app.session.draft.edit(seed=None)


def follow(app: Driver, folder: Path, scratch: Path) -> None:
    view = app.window.canvas
    app.write(PROMPT)
    app.session.draft.edit(count=4)
    generate(app, lambda: app.command("Ctrl+Return"))
    app.pick(3)
    take(app, folder / "tutorial-first.jpg", SMALL_WIDTH)

    view.setFocus()
    app.command("C")
    choose_from(app, view.tool.extend_to, "3:2")
    take(app, folder / "tutorial-extend.jpg", SMALL_WIDTH)
    generate(app, lambda: ask(app))
    app.command("Return")

    x, y = SUN
    app.command("B")
    app.fill(view.tool.size, 34)
    stroke(app, (x, y), (x + 1, y))
    app.write(f"{PROMPT}, sun")
    app.fill(app.controls.start_image.canvas.strength, 0.6)
    generate(app, lambda: ask(app))
    app.command("Right")
    take(app, folder / "window.jpg")
    app.command("Return")

    app.command("Ctrl+S")
    dialog = app.window.findChild(ExportDialog)
    app.click(dialog.sizing.buttons["print"])
    app.choose(dialog.paper, "4 × 6")
    take(app, folder / "tutorial-print.jpg", part=dialog)
    app.answer(scratch / "print.png")
    app.click(dialog.export)
    app.settle()
    with Image.open(scratch / "print.png") as printed:
        print(f"The print has {printed.size} pixels at {round(printed.info['dpi'][0])} DPI.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as docs/images")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(CALOTYPE_HOME=scratch, QT_QPA_PLATFORM="offscreen")
        create_application().setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
        prepare_home(Request(prompt="", device="cpu"), theme="dark")
        app = Driver()
        app.window.resize(*WINDOW)
        try:
            follow(app, folder, Path(scratch))
        finally:
            app.close()


if __name__ == "__main__":
    main()

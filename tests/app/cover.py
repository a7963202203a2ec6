"""A book cover from start to end, in the real window. As a program, it says what it has done."""

import hashlib
import sys
import time
from pathlib import Path

from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QImage, QInputDevice, QPointingDevice, QTabletEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMenu

from calotype import Request
from calotype_app.gallery.export_dialog import ExportDialog
from tests.app.driver import LEFT, NO_KEYS, Driver, photo, wait_until
from tests.app.homes import prepare_home

PAUSE_SECONDS = 0.3  # of a user, after each step


def place(app, x, y):
    """On the widget, from the document's pixels."""
    return app.window.canvas.to_widget().map(QPointF(x, y))


def stroke(app, *points, keys=NO_KEYS):
    view, places = app.window.canvas, [place(app, *each).toPoint() for each in points]
    QTest.mousePress(view, LEFT, keys, places[0])
    for each in places[1:]:
        QTest.mouseMove(view, each)
    QTest.mouseRelease(view, LEFT, keys, places[-1])
    app.settle()


def pen_stroke(app, *points, end=QPointingDevice.PointerType.Pen):
    """Each point is x, y and the pressure."""
    able = QInputDevice.Capability.Position | QInputDevice.Capability.Pressure
    pen = QPointingDevice("Pen", 1, QInputDevice.DeviceType.Stylus, end, able, 1, 2)
    kinds = [QEvent.Type.TabletPress, *[QEvent.Type.TabletMove] * len(points[1:])]
    for kind, (x, y, pressure) in zip(
        [*kinds, QEvent.Type.TabletRelease], [*points, points[-1]], strict=True
    ):
        at = place(app, x, y)
        event = QTabletEvent(kind, pen, at, at, pressure, 0, 0, 0, 0, 0, NO_KEYS, LEFT, LEFT)
        QApplication.sendEvent(app.window.canvas, event)
    app.settle()


def state(app):
    return app.session.bench.document.value.state


def flat(app):
    return state(app).flattened().values


def fingerprint(state):
    parts = state.flattened().values, state.selection.read(state.frame)
    return hashlib.sha256(b"".join(each.tobytes() for each in parts)).hexdigest()


def ask(app):
    app.command("Ctrl+Return")
    assert app.error == "" and app.window.stage.strip.isVisible()


def choose_from(app, button, text):
    app.click(button)
    menu = button.findChild(QMenu)
    action = next(each for each in menu.actions() if each.text() == text)
    QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(action).center())
    app.settle()


def make_cover(app, folder):
    """On a model whose pictures are 64². Yields the name of each stage as it ends."""
    view, draft = app.window.canvas, app.session.draft
    draft.edit(count=8)
    app.command("Ctrl+Return")
    app.pick(5)
    draft.edit(count=2)
    yield "chosen"

    app.command("Ctrl+M")
    stroke(app, (10, 10), (16, 12))
    ask(app)
    app.command("Del")
    app.command("Return")
    yield "first repair"
    stroke(app, (12, 50), (14, 54))
    ask(app)
    app.command("Right")
    app.command("Return")
    yield "second repair"
    app.command("L")
    stroke(app, (44, 44), (58, 46), (52, 58))
    ask(app)
    app.command("Return")
    app.command("Ctrl+Z")
    yield "third repair undone"
    app.command("Ctrl+Shift+A")

    app.command("B")
    app.fill(view.tool.size, 10)
    pen_stroke(app, (50, 12, 0.5), (50, 12, 1))
    yield "dab"
    app.command("M")
    stroke(app, (42, 4), (58, 20))
    app.write("a sun")
    app.fill(app.controls.start_image.canvas.strength, 0.5)
    ask(app)
    app.command("Return")
    yield "sun"

    QApplication.clipboard().setImage(QImage(str(photo(folder / "boat.png", (24, 24)))))
    app.command("Ctrl+V")
    QApplication.clipboard().clear()
    stroke(app, (32, 32), (26, 40))
    stroke(app, (38, 52), (32, 46))
    yield "pasted"
    app.click(view.tool.blend)
    app.settle()
    ask(app)
    app.click(app.window.stage.strip.keep)
    app.settle()
    yield "blended"

    app.command("C")
    choose_from(app, view.tool.extend_to, "2:3")
    yield "extended"
    ask(app)
    app.command("Return")
    yield "filled"

    app.command("Ctrl+Shift+B")
    yield "upscaled"
    app.command("Ctrl+S")
    dialog = app.window.findChild(ExportDialog)
    app.click(dialog.sizing.buttons["print"])
    app.answer(folder / "cover.png")
    app.click(dialog.export)
    app.settle()
    yield "exported"


def main(model, folder):
    """Prints when each state of the document came about, and its fingerprint."""

    def report():
        if state := app.session.bench.committed.value:
            print(time.time(), fingerprint(state), flush=True)

    def settle_and_pause():
        settle()
        until = time.monotonic() + PAUSE_SECONDS * bool(app.session.bench.document.value)
        wait_until(lambda: time.monotonic() >= until)

    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QApplication([])
    prepare_home(Request(prompt="a lake", model=model, steps=2, device="cpu"))
    app = Driver()
    settle, app.settle = app.settle, settle_and_pause
    app.session.bench.committed.changed.connect(report)
    list(make_cover(app, Path(folder)))
    time.sleep(10)  # it is about to be killed


if __name__ == "__main__":
    main(*sys.argv[1:])

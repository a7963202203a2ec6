"""Works the window as a user does: with the mouse, the keyboard, drops and file dialogs."""

import time
from pathlib import Path

import numpy as np
from PIL import Image
from PySide6.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDragMoveEvent, QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit

from calotype import provenance
from calotype_app.core.widgets.fold import Fold
from calotype_app.session import Session
from calotype_app.window import MainWindow

LEFT = Qt.MouseButton.LeftButton
NO_KEYS = Qt.KeyboardModifier.NoModifier
PATIENCE = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        time.sleep(0.002)


def pixels(path):
    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def photo(path, size=(64, 48), **options):
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noise).save(path, **options)
    return path


def send_drop(widget, data, position):
    """The events of a real drag, ending over `position`. Returns the drop."""
    common = (Qt.DropAction.CopyAction | Qt.DropAction.MoveAction, data, LEFT, NO_KEYS)
    QApplication.sendEvent(widget, QDragEnterEvent(QPoint(5, 5), *common))
    position = QPointF(position())
    QApplication.sendEvent(widget, QDragMoveEvent(position.toPoint(), *common))
    drop = QDropEvent(position, *common)
    QApplication.sendEvent(widget, drop)
    return drop


class Driver:
    def __init__(self):
        self.session = Session()
        self.window = MainWindow(self.session)
        self.controls = self.window.controls
        self.window.resize(1280, 720)
        self.window.show()
        assert QTest.qWaitForWindowActive(self.window)
        self.session.start()
        self.settle()

    def close(self):
        if self.window is not None:
            self.window.close()
            self.window.deleteLater()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            self.window = None

    @property
    def request(self):
        return self.session.draft.request.value

    @property
    def error(self):
        return self.window.error.text.text() if self.window.error.isVisible() else ""

    @property
    def notice(self):
        return self.window.notice.text.text() if self.window.notice.isVisible() else ""

    def settle(self):
        wait_until(lambda: QApplication.processEvents() or not self.session.busy)
        QApplication.processEvents()

    def unfold(self, widget):
        """Opens whatever has folded it away."""
        memory, composer = self.controls.model.memory, self.window.composer
        folds = [(fold.body, fold.header) for fold in self.window.findChildren(Fold)]
        for body, button in (*folds, (memory.body, memory.toggle)):
            if body.isHidden() and body.isAncestorOf(widget):
                self.click(button)
        if widget is composer.negative and not widget.isVisible():
            self.click(composer.avoid)

    def click(self, button):
        self.unfold(button)
        assert button.isVisible() and button.isEnabled()
        QTest.mouseClick(button, LEFT, pos=QPoint(10, button.height() // 2))

    def activate(self):
        """What a window manager does when a popup or dialog closes."""
        self.window.activateWindow()
        wait_until(lambda: QApplication.focusWindow() is self.window.windowHandle())

    def press(self, keys):
        self.activate()
        QTest.keySequence(QApplication.focusWidget() or self.window, QKeySequence(keys))

    def fill(self, field, value):
        field = getattr(field, "box", field)
        self.unfold(field)
        assert field.isVisible()
        self.activate()
        field.setFocus()
        field.selectAll()
        QTest.keyClick(field, Qt.Key.Key_Backspace)
        QTest.keyClicks(field, str(value))
        QTest.keyClick(field, Qt.Key.Key_Tab)

    def write(self, prompt):
        """Through the clipboard, which carries any text."""
        edit = self.window.composer.prompt
        QApplication.clipboard().setText(prompt)
        edit.setFocus()
        edit.selectAll()
        QTest.keySequence(edit, QKeySequence.StandardKey.Paste)

    def choose(self, choice, label):
        choice = getattr(choice, "control", choice)
        self.unfold(choice)
        assert choice.isVisible()
        index = choice.findText(label, Qt.MatchFlag.MatchStartsWith)
        assert index >= 0, [choice.itemText(each) for each in range(choice.count())]
        choice.showPopup()
        choice.view().setCurrentIndex(choice.model().index(index, 0))
        QTest.keyClick(choice.view(), Qt.Key.Key_Return)
        self.settle()

    def drop(self, *files, zone=None):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(file) for file in files])

        def position():
            if zone is None:
                return QPoint(60, 300)
            panel = self.window.overlay.zones[zone]
            assert panel.isVisible()
            return panel.mapTo(self.window, panel.rect().center())

        drop = send_drop(self.window, data, position)
        assert drop.isAccepted() and drop.dropAction() == Qt.DropAction.CopyAction
        self.settle()

    def answer(self, path):
        """Types `path` into the file dialog that is about to open."""

        def reply():
            dialog = QApplication.activeModalWidget()
            assert isinstance(dialog, QFileDialog)
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
            dialog.accept()

        QTimer.singleShot(0, reply)

    def pictures(self):
        return sorted(Path(self.session.output.folder.value).glob("*.png"))

    def listed(self):
        """The gallery's pictures, by their names in the output folder."""
        return list(self.session.gallery.found.value.rows)

    def pick(self, *rows):
        """Clicks a thumbnail, and any further ones with Ctrl."""
        grid = self.window.gallery.thumbnails
        for number, row in enumerate(rows):
            index = grid.model().index(row, 0)
            grid.scrollTo(index)
            keys = Qt.KeyboardModifier.ControlModifier if number else NO_KEYS
            QTest.mouseClick(grid.viewport(), LEFT, keys, grid.visualRect(index).center())
        grid.setFocus()
        self.settle()

    def command(self, keys):
        self.press(keys)
        self.settle()

    def search(self, query):
        self.window.gallery.search.setText(query)
        self.settle()
        return self.listed()

    def queued(self):
        return [job.request.prompt for job in self.session.queue.jobs.value]

    def prompts(self):
        return [provenance.read_settings(path).prompt for path in self.pictures()]

    def enqueue(self, *prompts):
        for prompt in prompts:
            self.write(prompt)
            self.click(self.window.composer.generate)

    def generate(self):
        """The one new picture."""
        before = set(self.pictures())
        self.click(self.window.composer.generate)
        self.settle()
        assert self.error == ""
        (made,) = set(self.pictures()) - before
        return made

    def wait_for_a_step(self):
        progress = self.session.runner.progress
        wait_until(lambda: progress.value and progress.value.step)

    def open_advanced(self):
        if not self.session.editor.advanced_open.value:
            self.click(self.controls.advanced.toggle)
        return self.controls.advanced

"""Starts the window."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QEventLoop, QObject, Qt, QTimer
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QApplication, QMessageBox

from calotype.system import log
from calotype.system.collector import Freezer
from calotype_app.core.settings import settings_store
from calotype_app.instance import Instance
from calotype_app.queue.unattended import Unattended
from calotype_app.session import Session
from calotype_app.window import MainWindow

# One repaint enters Python dozens of times, and each time waits this long for a busy worker.
SWITCH_INTERVAL_SECONDS = 0.0005
WAITING_MS = 500
DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def run_window(files: Sequence[Path] = ()) -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, DISPLAY_VARIABLES)):
        print(  # Qt would abort
            "calotype: there is no display to open the window on. "
            "`calotype --help` lists what works without one.",
            file=sys.stderr,
        )
        return 2
    application = create_application()
    instance = Instance()
    if not instance.claim():
        if instance.hand_over(list(files)):
            return 0
        QMessageBox.information(None, "Calotype", "Calotype is open already, but does not answer.")
        return 1
    log.start()
    window = open_window()
    Unattended(window, window.session.runner)
    instance.asked_to_open.connect(window.open_files)
    if files:
        QTimer.singleShot(0, lambda: window.open_files([file.absolute() for file in files]))
    sys.excepthook = lambda kind, error, trace: _report(window, error)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: window.close())
    try:
        return application.exec()
    finally:
        instance.release()


def create_application() -> QApplication:
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Calotype")
    application.setDesktopFileName("calotype")
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    return application


def open_window() -> MainWindow:
    wait_for_settings()
    session = Session()
    window = MainWindow(session)
    window.show()
    pause = _collect_in_pauses(window)
    gc.enable()
    session.draft.request.changed.connect(lambda *_: pause.start())
    session.viewer.browsed.connect(lambda *_: pause.start())
    QTimer.singleShot(0, session.start)
    return window


def wait_for_settings() -> None:
    """While another program holds the settings, a box says so and offers to give up."""
    box: QMessageBox | None = None

    def waiting(error: Exception) -> None:
        nonlocal box
        if box is None:
            buttons = QMessageBox.StandardButton.Cancel
            box = QMessageBox(QMessageBox.Icon.Information, "Calotype", str(error), buttons)
            box.setTextFormat(Qt.TextFormat.PlainText)
            box.show()
        pause = QEventLoop()
        QTimer.singleShot(WAITING_MS, pause.quit)
        pause.exec()
        if not box.isVisible():
            sys.exit(1)

    settings_store().wait(waiting)
    if box:
        box.hide()


def _report(window: MainWindow, error: BaseException) -> None:
    sys.__excepthook__(type(error), error, error.__traceback__)
    window.session.messages.fail(error)


def _collect_in_pauses(parent: QObject) -> QTimer:
    """Leaves full collections until nobody is watching. Any activity restarts the timer."""
    freezer, pointer = Freezer(), QCursor.pos()

    def thaw_if_unwatched() -> None:
        nonlocal pointer
        before, pointer = pointer, QCursor.pos()
        if before == pointer:
            freezer.thaw()

    pause = QTimer(parent, interval=5 * 60_000)
    pause.timeout.connect(thaw_if_unwatched)
    pause.start()
    return pause

"""Starts the window."""

import os
import signal
import sys
from contextlib import suppress

from PySide6.QtCore import QLockFile, QTimer
from PySide6.QtWidgets import QApplication, QMessageBox

from calotype import locations, log
from calotype_app.collector import Collector
from calotype_app.state.session import Session
from calotype_app.widgets.window import MainWindow

# One repaint enters Python dozens of times, and each time waits this long for a busy worker.
SWITCH_INTERVAL_SECONDS = 0.0005
DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def run_window() -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, DISPLAY_VARIABLES)):
        print(  # Qt would abort
            "calotype: there is no display to open the window on. "
            "`calotype --help` lists what works without one.",
            file=sys.stderr,
        )
        return 2
    application = create_application()
    lock = QLockFile(str(locations.data_folder() / "window.lock"))
    lock.setStaleLockTime(0)
    with suppress(OSError):  # the first thing to be saved there will say what is wrong
        locations.data_folder().mkdir(parents=True, exist_ok=True)
    if not lock.tryLock(0) and lock.error() == QLockFile.LockError.LockFailedError:
        # Two windows would each work through the same saved queue.
        QMessageBox.information(None, "Calotype", "Calotype is already open.")
        return 1
    log.start()
    window = open_window()
    sys.excepthook = lambda kind, error, trace: _report(window, error)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: window.close())
    return application.exec()


def create_application() -> QApplication:
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Calotype")
    application.setDesktopFileName("calotype")
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    return application


def open_window() -> MainWindow:
    session = Session()
    window = MainWindow(session)
    window.show()
    collector = Collector(window)
    session.draft.request.changed.connect(collector.note_activity)
    session.viewer.browsed.connect(collector.note_activity)
    QTimer.singleShot(0, session.start)
    return window


def _report(window: MainWindow, error: BaseException) -> None:
    sys.__excepthook__(type(error), error, error.__traceback__)
    window.session.messages.fail(error)

"""For a queue that runs while the user is away: no sleep meanwhile, and a word at the end."""

import shutil
from contextlib import ExitStack

from PySide6.QtCore import QObject, QProcess
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from calotype.system.awake import awake
from calotype_app.queue.runner import Runner

WORTH_A_WORD_SECONDS = 30


class Unattended(QObject):
    def __init__(self, window: QWidget, runner: Runner) -> None:
        super().__init__(window)
        self._window, self._runner = window, runner
        self._awake = ExitStack()
        self._tray: QSystemTrayIcon | None = None
        runner.working.changed.connect(self._follow)

    def _follow(self) -> None:
        working, run = self._runner.working.value, self._runner.last_run.value
        self._awake.close()
        if working:
            self._awake.enter_context(awake("Pictures are being made"))
        was_long = run is not None and run.seconds >= WORTH_A_WORD_SECONDS
        if not working and run and was_long and not self._window.isActiveWindow():
            self._notify(f"{run.summary}.")

    def _notify(self, text: str) -> None:
        QApplication.alert(self._window)
        if shutil.which("notify-send"):
            QProcess.startDetached("notify-send", ["--app-name=Calotype", "Calotype", text])
        elif QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(self._window.windowIcon(), self)
            self._tray.show()
            self._tray.showMessage("Calotype", text)

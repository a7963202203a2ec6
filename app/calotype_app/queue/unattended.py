"""For a queue that runs while the user is away: no sleep meanwhile, and a word at the end."""

import ctypes
import shutil
import subprocess
import sys

from PySide6.QtCore import QObject, QProcess
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from calotype_app.queue.runner import Runner

WORTH_A_WORD_SECONDS = 30
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1  # for Windows' SetThreadExecutionState


class Unattended(QObject):
    """The screen may still turn off."""

    def __init__(self, window: QWidget, runner: Runner) -> None:
        super().__init__(window)
        self._window, self._runner = window, runner
        self._inhibitor: subprocess.Popen[bytes] | None = None
        self._tray: QSystemTrayIcon | None = None
        runner.working.changed.connect(self._follow)

    def _follow(self) -> None:
        working, run = self._runner.working.value, self._runner.last_run.value
        self._stay_awake(working)
        was_long = run is not None and run.seconds >= WORTH_A_WORD_SECONDS
        if not working and run and was_long and not self._window.isActiveWindow():
            self._notify(f"{run.summary}.")

    def _stay_awake(self, wanted: bool) -> None:
        if sys.platform == "win32":
            ctypes.windll.kernel32.SetThreadExecutionState(_CONTINUOUS | wanted * _SYSTEM_REQUIRED)
        elif wanted and (command := _inhibiting_command()):
            # `cat` ends with its input, and so also when this process dies.
            self._inhibitor = subprocess.Popen(
                [*command, "cat"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        elif self._inhibitor and self._inhibitor.stdin:
            self._inhibitor.stdin.close()

    def _notify(self, text: str) -> None:
        QApplication.alert(self._window)
        if shutil.which("notify-send"):
            QProcess.startDetached("notify-send", ["--app-name=Calotype", "Calotype", text])
        elif QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(self._window.windowIcon(), self)
            self._tray.show()
            self._tray.showMessage("Calotype", text)


def _inhibiting_command() -> list[str] | None:
    commands = (
        ["caffeinate", "-i"],
        ["systemd-inhibit", "--what=sleep", "--who=Calotype", "--why=Pictures are being made"],
    )
    return next((command for command in commands if shutil.which(command[0])), None)

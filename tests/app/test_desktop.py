"""The window among other programs: a second start, sleep, notifications and small screens."""

import ctypes
import os
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QSystemTrayIcon, QTextBrowser

from calotype.system.files import data_folder
from calotype_app import launch
from calotype_app.instance import Instance
from calotype_app.queue import unattended
from tests.app.driver import photo, wait_until


def test_a_second_start_hands_its_file_to_the_open_window(app, tmp_path):
    instance = Instance()
    assert instance.claim()
    instance.asked_to_open.connect(app.window.open_files)
    photo(tmp_path / "día uno.png")
    second = subprocess.Popen([sys.executable, "-m", "calotype_app", "día uno.png"], cwd=tmp_path)
    wait_until(lambda: second.poll() is not None)
    app.settle()
    assert second.returncode == 0 and app.request.image == str(tmp_path / "día uno.png")
    if os.name == "posix":
        socket = Path((data_folder() / "window.address").read_text())
        assert stat.S_IMODE(socket.stat().st_mode) & 0o077 == 0
    instance.release()


@pytest.mark.parametrize(
    ("argument", "words"), [("absent.png", "absent.png does not exist"), ("generat", "generate")]
)
def test_a_missing_file_or_a_mistyped_command_opens_no_window(argument, words, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["calotype", argument])
    assert launch.main() == 2 and words in capsys.readouterr().err


def hear_programs(heard, monkeypatch):
    scripts = {"systemd-inhibit": "echo awake; /bin/cat; echo asleep", "notify-send": 'echo "$3"'}
    for name, script in scripts.items():
        heard.with_name(name).write_text(f"#!/bin/sh\nexec >> '{heard}'\n{script}\n")
        heard.with_name(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(heard.parent))


def hear_windows(heard, monkeypatch):
    def note(line):
        heard.write_text(f"{heard.read_text()}{line}\n")

    def set_state(flags, usual=ctypes.windll.kernel32.SetThreadExecutionState):
        assert usual(flags)
        note({0x80000001: "awake", 0x80000000: "asleep"}[flags])

    monkeypatch.setattr(ctypes.windll.kernel32, "SetThreadExecutionState", set_state)
    monkeypatch.setattr(QSystemTrayIcon, "isSystemTrayAvailable", lambda: True)
    monkeypatch.setattr(QSystemTrayIcon, "showMessage", lambda tray, title, text: note(text))


def test_the_computer_stays_awake_for_the_queue_and_then_says_so(app, tmp_path, monkeypatch):
    heard = tmp_path / "heard"
    heard.touch()
    (hear_programs if os.name == "posix" else hear_windows)(heard, monkeypatch)
    monkeypatch.setattr(unattended, "WORTH_A_WORD_SECONDS", 0)
    monkeypatch.setattr(app.window, "isActiveWindow", lambda: False)
    unattended.Unattended(app.window, app.session.runner)
    app.session.draft.edit(count=2)
    app.enqueue("night")
    wait_until(lambda: len(heard.read_text().splitlines()) == 3)
    finished, *rest = sorted(heard.read_text().splitlines())
    assert finished.startswith("Finished 2 pictures in") and rest == ["asleep", "awake"]


def test_help_has_the_manual_and_every_shortcut(app):
    app.press("F1")
    manual = app.window.findChild(QTextBrowser)
    assert manual.toPlainText().startswith("What do you want to do?")
    for link, heading in (
        ("command-line.md#samplers-and-schedules", "Samplers and schedules"),
        ("#where-pictures-go", "Where pictures go"),
    ):
        manual.setSource(QUrl(link))
        QApplication.processEvents()
        assert manual.cursorForPosition(QPoint(30, 28)).block().text() == heading
    manual.home()
    assert manual.toPlainText().startswith("What do you want to do?")
    manual.window().close()
    app.press("Ctrl+/")
    texts = {label.text() for label in QApplication.activeWindow().findChildren(QLabel)}
    assert {"Ctrl+B", "New board", "Ctrl+L", "Lock the seed"} <= texts


def test_the_status_bar_never_widens_the_window(app):
    device, status = app.session.memory.device, app.window.status
    device.set(replace(device.value, name="W" * 40))  # as a laptop's GPU in a wide font
    status.bar.show()
    wait_until(lambda: status.memory.device.width() >= status.memory.device.sizeHint().width())
    app.window.resize(944, 452)
    QApplication.processEvents()
    assert app.window.width() == 944 and status.memory.device.text() == "W" * 40


def test_it_fits_a_small_screen_and_tab_reaches_every_button(app):
    app.session.draft.edit(count=2)
    app.enqueue("two pictures")
    app.settle()
    app.press("Ctrl+P")
    app.enqueue("waiting")
    app.pick(0, 1)
    app.command("Ctrl+J")
    app.window.resize(944, 452)  # 1080p at scale 2, less a panel and the title bar
    app.settle()
    assert app.window.size().toTuple() == (944, 452)

    reached = set()
    while QApplication.focusWidget() not in reached:
        reached.add(QApplication.focusWidget())
        app.press("Tab")
    unreached = [
        button.accessibleName() or button.text()
        for button in app.window.findChildren(QAbstractButton)
        if button.isVisible()
        and button.isEnabled()
        and button not in reached
        and button.parent().focusPolicy() == Qt.FocusPolicy.NoFocus
    ]
    assert unreached == []
    assert {app.window.canvas, app.window.gallery.thumbnails, app.window.queue.jobs} <= reached


def test_the_program_ends_cleanly_after_copy(tmp_path):
    script = (
        "import pathlib, PySide6.QtWidgets as qt; from calotype_app.core.widgets import dialogs;"
        "app = qt.QApplication([]);"
        "dialogs.copy_picture(None, [pathlib.Path('a.png')])"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=100).returncode == 0

"""What holds for the window as a whole."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import pytest
from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QAction, QColor, QTextDocumentFragment
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
    QListView,
    QPlainTextEdit,
    QSlider,
    QWidget,
)

from calotype import demo
from calotype.request import OPTIONS
from calotype.system.collector import MANY_OBJECTS
from calotype_app import application
from calotype_app.application import _collect_in_pauses
from calotype_app.core.settings import Preferences, from_plain
from calotype_app.core.widgets import theme
from calotype_app.editor.section import OptionField
from tests.app.driver import photo
from tests.support import models

MARKUP = "<h1>R&D<img src=x>"
# Windows allows no < in a name, and 260 characters in a path.
NAME, LONG = ("R&D &lt;h1&gt;", "long" * 25) if sys.platform == "win32" else (MARKUP, "long" * 40)
CONTROLS = (
    QAbstractButton,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QListView,
    QPlainTextEdit,
    QSlider,
)


@pytest.fixture
def crowded(app, tmp_path):
    """Every optional control is showing, and whatever can hold a user's text holds markup."""
    lora = tmp_path / f"{NAME} {LONG}.safetensors"
    lora.write_bytes(demo.lora_paths()[0].read_bytes())
    app.drop(models.write_checkpoint(tmp_path / f"{NAME} model.safetensors", "sd1"), lora)
    app.drop(photo(tmp_path / f"{NAME}.png"))
    app.open_advanced()
    app.write(MARKUP)
    app.generate()
    app.click(app.controls.hires.switch)
    app.press("Ctrl+P")
    app.enqueue(MARKUP)
    app.drop(tmp_path / f"{NAME} missing.gguf")
    return app


def test_with_arguments_the_command_line_runs_without_qt():
    script = (
        "import sys; from calotype_app.launch import main; sys.argv += ['inspect', 'absent.png'];"
        "status = main(); assert 'PySide6' not in sys.modules; sys.exit(status)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2 and "absent.png" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_there_is_a_message_and_no_crash(monkeypatch, capsys):
    for name in application.DISPLAY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert application.run_window() == 2
    assert "no display" in capsys.readouterr().err


def test_a_crowded_window(crowded):
    window = crowded.window
    assert window.size().toTuple() == (1280, 720), "it fits a small screen"
    scroller = crowded.controls.scroller
    assert scroller.widget().width() == scroller.viewport().width(), "no long name widens the pane"

    assert NAME in crowded.error
    assert all(
        label.textFormat() == Qt.TextFormat.PlainText
        for label in window.findChildren(QLabel)
        if label.text()
    )
    assert {label.font().family() for label in window.findChildren(QLabel)} == {
        QApplication.font().family()
    }
    tips = [widget.toolTip() for widget in window.findChildren(QWidget)]
    tips.append(window.queue.jobs.item(0).toolTip())
    shown = [QTextDocumentFragment.fromHtml(tip).toPlainText() for tip in tips if "h1" in tip]
    assert len(shown) >= 4 and all(MARKUP in text or NAME in text for text in shown)

    unnamed = [
        control
        for control in window.findChildren(QWidget)
        if isinstance(control, CONTROLS)
        and control.isVisible()
        and not isinstance(control.parent(), CONTROLS)
        and not (control.accessibleName() or getattr(control, "text", str)())
    ]
    assert unnamed == []


def test_no_two_commands_share_a_shortcut(app):
    keys = [key.toString() for each in app.window.findChildren(QAction) for key in each.shortcuts()]
    assert len(keys) == len(set(keys)) > 20


def test_nothing_flashes_up_as_a_window_of_its_own(launch):
    shown = []

    class Spy(QObject):
        def eventFilter(self, watched, event):
            if event.type() == QEvent.Type.Show and watched.isWidgetType() and watched.isWindow():
                shown.append(type(watched).__name__)
            return False

    spy = Spy()
    QApplication.instance().installEventFilter(spy)
    try:
        launch().drop(demo.lora_paths()[0])
    finally:
        QApplication.instance().removeEventFilter(spy)
    assert shown == ["MainWindow"]


def test_the_window_opens_as_it_was_left(app, launch):
    app.drop(demo.lora_paths()[0], models.checkpoint("sdxl"))
    app.write("three\nlines\n夕焼け")
    app.fill(app.controls.sampling.seed, 77)
    app.choose(app.controls.model.memory.tiling, "Always")
    app.window.commands.themes["dark"].trigger()
    left = app.request

    app = launch()
    assert app.request == left and app.window.composer.prompt.toPlainText() == left.prompt
    assert app.controls.model.memory.tiling.isVisible() and theme.colours() is theme.DARK
    app.window.commands.themes["light"].trigger()
    assert app.window.grab().toImage().pixelColor(2, 100) == QColor(theme.LIGHT.panel)


def test_a_preference_of_the_wrong_type_costs_only_itself():
    read = from_plain(Preferences, {"theme": 3, "welcomed": True, "later": "addition"})
    assert read == replace(Preferences(), welcomed=True)


@pytest.mark.parametrize("colours", [theme.LIGHT, theme.DARK], ids=["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(colours):
    def luminance(name):
        channels = QColor(getattr(colours, name)).getRgbF()[:3]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    inks = ("text", "muted", "accent", "good", "warning", "danger")
    pairs = [(ink, paper) for ink in inks for paper in ("panel", "field")]
    pairs += [("muted", "backdrop"), ("accent", "accent_wash"), ("text", "danger_wash")]
    for pair in [*pairs, ("on_accent", "accent")]:
        darker, lighter = sorted(map(luminance, pair))
        assert lighter / darker >= 4.5, pair


def test_a_large_plan_is_kept_from_the_collector_and_its_cycles_go_later(qapp):
    class Node:
        pass

    owner, threshold = QObject(), gc.get_threshold()
    _collect_in_pauses(owner)
    try:
        frozen = gc.get_freeze_count()
        gc.disable()
        plan = [Node() for _ in range(2 * MANY_OBJECTS)]
        plan[0].cycle, node = plan, weakref.ref(plan[0])
        gc.enable()
        del plan
        gc.collect()
        assert gc.get_freeze_count() > frozen + MANY_OBJECTS and node()
        owner.findChild(QTimer).timeout.emit()
        assert node() is None
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*threshold)
        gc.unfreeze()


def test_a_declared_option_needs_one_line_for_its_control(app):
    for name, value in (("cfg_rescale", 0.7), ("rng", "cuda"), ("seamless", True)):
        field = OptionField(app.session, name, "Caption")
        app.controls.layout().addWidget(field)
        app.settle()
        if name == "rng":
            app.choose(field, OPTIONS[name].kind.labels[value])
        elif name == "seamless":
            app.click(field.control)
        else:
            app.fill(field.control, value)
        assert getattr(app.request, name) == value
    app.generate()
    app.command("Ctrl+J")
    assert app.window.info.values["CFG rescale"].text() == "0.7"


def test_the_window_is_built_before_the_engine_is_imported(home):
    script = (
        "import sys; from calotype_app import application as start;"
        "qt = start.create_application(); window = start.open_window();"
        "slow = {'calotype.runtime', 'calotype.jobs', 'fastapi'} & set(sys.modules);"
        "sys.exit(' '.join(slow) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_long_notice_can_be_read_whole(app):
    app.session.messages.tell("lost " * 200)
    app.session.messages.tell_also("and the last")
    app.click(app.window.notice.more)
    whole = QApplication.activeModalWidget().findChild(QPlainTextEdit).toPlainText()
    assert whole.split() == ["lost"] * 200 + ["and", "the", "last"]


def test_undoing_a_cleared_history_keeps_the_prompts_since(app):
    history = app.session.editor.history
    history.note("old")
    history.clear()
    history.note("new")
    app.session.messages.undo()
    assert history.prompts.value == ("new", "old")


def test_copying_the_settings_of_a_job_can_be_undone(app):
    app.press("Ctrl+P")
    app.enqueue("queued")
    app.settle()
    app.write("unfinished work")
    app.click(app.window.queue.edit)
    assert app.request.prompt == "queued"
    app.session.messages.undo()
    assert app.request.prompt == "unfinished work"

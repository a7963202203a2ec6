"""What the window says: the engine's messages, what Undo takes back, and the diagnostics."""

import logging

import pytest
from PySide6.QtWidgets import QApplication

from calotype import Control, Engine, InputError, Lora, Request
from calotype.system import log
from calotype_app.core.messages import explain, in_window_terms
from tests.app.driver import photo, wait_until
from tests.support import models


def objection(**settings):
    request = {"prompt": "", "model": models.checkpoint("sd1"), "device": "cpu", **settings}
    try:
        with Engine() as engine:
            return in_window_terms(engine.forecast(Request(**request)).advice)
    except InputError as error:
        return explain(error)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"device": 99}, "The device 99: there is no such GPU. Choose another under Advanced."),
        ({"memory": 1024}, "raise the memory cap or close"),
        ({"max_buffer": 4096, "size": (512, 512)}, "Raise the buffer limit or choose a "),
        ({"hires": 8, "size": (2048, 2048)}, "The high-resolution scale would take"),
        ({"references": ["a.png"] * 11}, "Pictures to edit: 11 are given."),
    ],
)
def test_no_message_sends_the_user_to_the_command_line(settings, words):
    message = objection(**settings)
    assert words in message
    assert "--" not in message and "`" not in message


def test_undo_names_what_it_takes_back(app):
    undo, presets = app.window.commands.undo, app.session.editor.presets
    presets.save("ink & wash")
    presets.save("oil")
    assert undo.text() == "Undo: Saved the preset oil"
    undo.trigger()
    assert app.notice == "Undone: Saved the preset oil." and presets.names() == ["ink & wash"]
    assert undo.text() == "Undo: Saved the preset ink && wash"
    undo.trigger()
    assert (undo.text(), undo.isEnabled()) == ("Undo", False)


def test_diagnostics_hold_no_prompt_and_no_file_name(app, tmp_path):
    def copied():
        QApplication.clipboard().clear()
        app.window.commands.copy_diagnostics.trigger()
        wait_until(QApplication.clipboard().text)
        return QApplication.clipboard().text()

    start, messages = photo(tmp_path / "00001-7-a-secret-wish.png"), app.session.messages
    app.session.draft.edit(prompt="a secret", negative="secret", image=start, sampler="heun")
    assert "Model family: sd1" in copied()
    controls = [Control("secret-net", start, map="canny")]
    app.session.draft.edit(mask=start, loras=[Lora("secret ink", 0.25)], controls=controls)
    log.start()
    try:
        logging.getLogger("calotype.gpu.device").warning("The GPU reported: a fault")
        try:
            try:
                (tmp_path / "a secret.png").read_bytes()
            except OSError as cause:
                raise ValueError("a prompt:\n  secret\nsecret: of lines") from cause
        except ValueError as error:
            messages.fail(error)
        report = copied()
        messages.complain("secret.png: it is gone.")
        assert "secret" not in report + copied() and tmp_path.name not in report
    finally:
        log.stop()
    for useful in ('"heun"', '"canny"', "0.25", "The GPU reported: a fault"):
        assert useful in report
    for in_the_log_too in ("\nFileNotFoundError", "\nValueError"):
        assert report.count(in_the_log_too) == 2
    assert "test_messages.py, line " in report

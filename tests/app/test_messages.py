"""What the window says: the engine's messages, what Undo takes back, and the diagnostics."""

import pytest

from calotype import Engine, InputError, Request
from calotype_app.state.messages import explain, in_window_terms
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

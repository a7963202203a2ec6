"""Improve and Describe, with language models that say a set text."""

import shutil
import threading

import pytest

import calotype
from calotype import library
from calotype_app.editor.drop_overlay import Zone
from tests.app.driver import photo, wait_until
from tests.support.language_models import saying

LONG, REFUSAL = "Snowy peaks glow at dawn", "I cannot help you"


@pytest.fixture
def install(home, tmp_path):
    def install(file):
        (folder := tmp_path / "encoders").mkdir()
        shutil.copy(file, folder)
        library.add_folder(folder)
        library.scan()

    return install


def test_improve_offers_a_download_then_writes_and_can_be_undone(app, install):
    tools, shown = app.window.composer.writing, []
    app.click(tools.improve)
    app.settle()
    assert "Improve needs Qwen3-4B" in app.notice
    assert app.session.messages.notice.value.action.label.startswith("Download")

    install(saying(LONG, sees=True))
    app.session.editor.writer.progress.watch(shown.append)
    app.press("Ctrl+Shift+P")
    app.settle()
    assert app.window.composer.prompt.toPlainText() == LONG
    assert "Snow" in shown
    assert tools.isHidden()
    app.generate()
    made = calotype.restore(app.pictures()[0]).request
    assert (made.prompt, made.idea) == (LONG, "a cat")
    app.session.messages.undo()
    assert (app.request.prompt, app.request.idea) == ("a cat", "")

    tools.for_each.trigger()
    app.generate()
    assert app.request.prompt == "a cat"
    assert [calotype.restore(each).request.prompt for each in app.pictures()] == [LONG] * 2


def test_a_refusal_leaves_the_prompt(app, install):
    install(saying(REFUSAL))
    app.click(app.window.composer.writing.improve)
    app.settle()
    assert app.window.composer.prompt.toPlainText() == "a cat"
    assert "declined" in app.notice


def test_stop_and_typing_meanwhile_both_keep_the_users_words(app, install):
    install(saying(LONG, sees=True))
    writer, worker = app.session.editor.writer, app.session._services.engine_worker
    for meanwhile in (
        app.window.commands.stop.trigger,
        lambda: app.session.draft.edit(prompt="a dog"),
    ):
        worker.submit((gate := threading.Event()).wait)
        writer.improve()
        meanwhile()
        gate.set()
        wait_until(lambda: not worker.busy)
        assert app.request.prompt != LONG
    app.session.messages.notice.value.action.run()
    assert app.request.prompt == LONG


def test_a_dropped_picture_is_described(app, install, tmp_path):
    install(saying(LONG, sees=True))
    said = []
    app.session.messages.notice.changed.connect(lambda: said.append(app.notice))
    app.drop(photo(tmp_path / "photo.jpg"), photo(tmp_path / "b.png"), zone=Zone.DESCRIBE)
    assert any("only photo.jpg is used" in each for each in said)
    app.settle()
    assert (app.request.prompt, app.request.image) == (LONG, None)

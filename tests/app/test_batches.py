"""Prompt lists, wildcards and grids."""

import pytest
from PySide6.QtWidgets import QApplication

from calotype import provenance
from calotype_app.editor import batches
from tests.app.driver import pixels
from tests.jobs import files


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(batches, "PLAN_DELAY_MS", 0)


def dialog(app):
    app.settle()
    return QApplication.activeModalWidget()


def retype(app, field, text):
    field.setText(text)
    field.textEdited.emit(text)
    app.settle()


def test_a_list_is_counted_and_timed_before_it_runs(app, tmp_path):
    (tmp_path / "wildcards").mkdir()
    (tmp_path / "wildcards" / "tree.txt").write_text("oak\n")
    (tmp_path / "ideas.txt").write_text("a <b>fox</b>\r\n\r\nan __tree__\r\n", "utf-16")
    app.write("a {red|red} cat")
    assert app.window.composer.wildcards.isVisible()
    app.generate()
    app.drop(tmp_path / "ideas.txt")
    assert dialog(app).summary.text().startswith("2 pictures, in about ")
    app.click(dialog(app).start)
    app.settle()
    assert app.prompts() == ["a red cat", "a <b>fox</b>", "an oak"]

    app.write("one\ntwo\nthree")
    app.click(app.window.notice.remedy)
    assert dialog(app).summary.text().startswith("3 pictures")
    assert app.request.prompt == "a {red|red} cat"
    dialog(app).reject()


def test_a_grid_refuses_bad_values_and_gets_its_sheet_after_a_restart(app, launch, tmp_path):
    app.drop(files.write_lora(tmp_path / "a=b.safetensors"))
    app.press("Ctrl+G")
    grid = dialog(app)
    app.choose(grid.across.option, "Strength of a=b")
    app.choose(grid.down.option, "Seed")
    for values, refusal in (("1, x", "not a whole number"), ("1," * 3333 + "1", "10,002 pictures")):
        retype(app, grid.down.values, values)
        assert refusal in grid.summary.text() and not grid.start.isEnabled()
    app.choose(grid.down.option, "Model")
    retype(app, grid.down.values, "mistyped")
    assert "mistyped" in grid.summary.text() and not grid.start.isEnabled()
    app.choose(grid.down.option, "CFG")
    retype(app, grid.down.values, "2, 4")
    assert grid.summary.text().startswith("6 pictures on a sheet of 3 × 2")
    app.session.runner.saved.connect(lambda *_: app.session.queue.paused.set(True))
    app.click(grid.start)
    app.settle()
    assert 0 < len(app.pictures()) < 6

    app = launch()
    app.click(app.window.notice.remedy)
    app.settle()
    *cells, sheet = app.pictures()
    made = [provenance.read_settings(cell) for cell in cells]
    assert [(each.cfg, [lora["strength"] for lora in each.request["loras"]]) for each in made] == [
        (cfg, [strength]) for cfg in (2, 4) for strength in (0, 0.5, 1)
    ]
    assert len({each.seed for each in made}) == 1 and app.session.viewer.path == sheet
    assert all(pixels(cell)[10].tobytes() in pixels(sheet).tobytes() for cell in cells)

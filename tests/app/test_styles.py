"""Styles, and the words that a list's lines share."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from calotype import Style, explore
from calotype_app.editor import batches
from calotype_app.editor.prompt_text import list_template


def open_styles(app):
    app.click(app.window.composer.styles)
    app.settle()
    return QApplication.activeModalWidget()


def item(dialog, name):
    return dialog.names.findItems(name, Qt.MatchFlag.MatchExactly)[0]


def test_a_style_is_written_used_edited_and_restored(app):
    app.write("hills")
    dialog = open_styles(app)
    app.click(dialog.new)
    dialog.name.setText("<b>Late</b>")
    dialog.prompt.setPlainText("{prompt} at {night|night}")
    assert "hills at {night|night}" in dialog.preview.text()
    app.click(dialog.done_button)
    app.settle()
    assert app.window.composer.chips.texts() == ["<b>Late</b>"]
    app.generate()
    assert app.prompts() == ["hills at night"]

    dialog = open_styles(app)
    dialog.prompt.setPlainText("{prompt} at noon")
    dialog.names.setCurrentItem(item(dialog, "Ink"))  # moving on saves it
    item(dialog, "Ink").setCheckState(Qt.CheckState.Checked)
    app.settle()
    assert dialog.name.text() == "Ink"
    assert explore.styled(app.request)[0].startswith("Pen and ink drawing of hills at noon")
    dialog.accept()

    app.drop(app.pictures()[0])
    app.settle()
    assert app.request.styles == (Style("<b>Late</b>", "{prompt} at night"),)
    dialog = open_styles(app)
    assert "earlier text" in dialog.preview.text()
    app.click(dialog.delete)
    app.settle()
    dialog.accept()
    assert app.request.styles == () and explore.all_styles().own == []
    app.session.messages.undo()
    app.settle()
    assert explore.all_styles().own == [Style("<b>Late</b>", "{prompt} at noon")]


def test_importing_says_what_is_left_out(app, tmp_path):
    (tmp_path / "styles.csv").write_text("name,prompt\nMine,a\nBad,b,c")
    dialog = open_styles(app)
    app.answer(tmp_path / "styles.csv")
    app.click(dialog.load)
    app.settle()
    assert item(dialog, "Mine") and "Added 1 style" in dialog.note.text()
    assert "Line 3" in dialog.note.text()
    dialog.accept()
    (tmp_path / "more.csv").write_text("name,prompt\nMore,a")
    app.drop(tmp_path / "more.csv")
    app.settle()
    assert [style.name for style in explore.all_styles().own] == ["Mine", "More"]


def test_a_list_keeps_the_prompts_words(app, monkeypatch):
    monkeypatch.setattr(batches, "PLAN_DELAY_MS", 0)
    app.write("sks")
    app.press("Ctrl+G")
    dialog = QApplication.activeModalWidget()
    dialog.prompts.setPlainText("# ideas\n{hills|dunes}")
    dialog.combinations.click()
    app.settle()
    app.click(dialog.start)
    app.settle()
    assert app.prompts() == ["sks, hills", "sks, dunes"]
    used = "Wet ink, a cat <lora:paper:0.5>"
    shared = list_template(used, ["wet ink", "paper", "at"], is_finished=True)
    assert shared == "wet ink, <lora:paper:0.5>"

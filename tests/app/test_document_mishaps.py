"""Documents among the older features: the queue, boards, stacks, and a broken output folder."""

import threading

import numpy as np
import pytest
from PIL import Image
from PySide6.QtWidgets import QStackedWidget

from calotype import demo, images, provenance
from calotype.request import Control
from calotype_app.editor.drop_overlay import Zone
from tests.app.cover import ask, flat, state, stroke
from tests.app.driver import photo, wait_until


def files(app):
    folder = app.session.output.folder.value
    return sorted(each.relative_to(folder).as_posix() for each in folder.rglob("[!.]*.*"))


def begin(app, picture):
    picture.parent.mkdir(parents=True, exist_ok=True)
    app.drop(photo(picture), zone=Zone.CANVAS)


def paint(app, x):
    app.command("B")
    stroke(app, (x, 10))
    return flat(app)


@pytest.mark.parametrize("renames", [False, True])
def test_a_job_finds_its_document_after_a_restart(app, launch, home, tmp_path, renames):
    begin(app, tmp_path / "a.png")
    app.session.queue.paused.set(True)
    app.session.draft.edit(count=2)
    app.command("Ctrl+Return")  # which changes nothing in the document
    app.close()
    name = "cover" if renames else "a"
    (home / "pictures/a.ora").rename(home / f"pictures/{name}.ora")

    app = launch()
    app.session.queue.paused.set(False)
    app.settle()
    assert app.notice == f"{name} has 2 new candidates."
    app.session.messages.notice.value.action.run()
    app.settle()
    assert len(app.session.candidates.offered.value) == 2
    app.command("Return")
    assert len(state(app).layers) == 2
    app.command("Ctrl+W")
    assert files(app) == [f"{name}.ora"]


def test_a_resumed_repair_is_previewed_only_in_its_selection(app, launch, home, tmp_path):
    begin(app, tmp_path / "a.png")
    app.command("M")
    stroke(app, (20, 20), (30, 30))
    app.session.queue.paused.set(True)
    app.session.draft.edit(steps=30)
    app.command("Ctrl+Return")
    app.close()

    app = launch()
    app.session.bench.open(home / "pictures/a.ora")
    app.settle()
    seen, preview = [], app.session.candidates.preview
    preview.changed.connect(lambda: preview.value and seen.append(preview.value.image))
    app.session.queue.paused.set(False)
    app.settle()
    assert seen[0].pixelColor(0, 0).alpha() == 0
    assert seen[0].pixelColor(seen[0].rect().center()).alpha() == 255
    assert preview.value is None


def test_a_document_stays_one_file_wherever_it_is_moved(app, home):
    begin(app, home / "pictures/covers/a.png")
    paint(app, 10)
    app.command("Ctrl+C")  # which saves it
    document = app.session.bench.document.value
    assert files(app) == ["covers/a.ora", "covers/a.png"]

    paint(app, 20)
    app.session.picture_files.move_to_new_board("done")
    app.settle()
    assert app.session.bench.document.value is document
    paint(app, 30)
    app.command("Ctrl+C")
    (home / "pictures/done/a.ora").rename(home / "pictures/final.ora")
    end = paint(app, 40)
    app.command("Ctrl+W")
    assert files(app) == ["covers/a.png", "final.ora"] and app.error == ""
    assert np.array_equal(images.load_photo(home / "pictures/final.ora").values, end)

    app.command("B")
    (home / "pictures/final.ora").unlink()
    app.command("Ctrl+W")
    assert np.array_equal(images.load_photo(app.session.viewer.path).values, end)


def test_a_document_stacks_under_its_original_and_stays_there(app, launch, home):
    def stacks():
        found = app.session.gallery.found.value.stacks
        return {cover.name: [each.name for each in under] for cover, under in found.items()}

    begin(app, home / "pictures/a.jpg")
    paint(app, 10)
    app.command("Ctrl+C")
    seen = []
    app.session.gallery.found.changed.connect(lambda: seen.append(stacks()))
    paint(app, 20)
    app.command("Ctrl+W")
    assert seen and all(each == {"a.jpg": ["a.ora"]} for each in seen)
    app = launch()
    assert stacks() == seen[0]


def test_a_document_keeps_its_open_stack_and_its_thumbnail_while_it_is_worked_on(
    app, launch, tmp_path
):
    def thumbnail():
        return app.session.thumbnails.get(app.session.gallery.found.value.by_name["a.ora"], 300)

    begin(app, tmp_path / "a.png")
    paint(app, 10)
    app.command("Ctrl+Shift+B")
    family = app.listed()
    assert len(family) == 2 and family[0] == "a.ora"
    app.pick(0)
    wait_until(thumbnail)
    paint(app, 20)
    app.command("Ctrl+C")
    assert app.listed() == family and thumbnail() is not None
    app.close()
    assert launch().listed() == ["a.ora"]


def test_a_broken_output_folder_traps_no_document(app, home, tmp_path):
    begin(app, tmp_path / "a.png")
    app.session.output.choose(photo(tmp_path / "no folder.png") / "pictures")
    end = paint(app, 10)
    app.command("Ctrl+C")
    assert "The document is safe in" in app.error
    assert np.array_equal(images.load_photo(app.session.viewer.path).values, end)

    app.session.output.choose(tmp_path / "new")
    app.settle()
    end = paint(app, 30)
    app.command("Ctrl+W")
    assert files(app) == ["a.ora"] and not list(app.session.output.unsaved.iterdir())
    assert np.array_equal(images.load_photo(tmp_path / "new/a.ora").values, end)


def test_a_command_on_the_picture_waits_for_an_edit(app, tmp_path):
    begin(app, tmp_path / "a.png")
    bench, gate, seen = app.session.bench, threading.Event(), []
    bench.compute("Slow", lambda x: gate.wait() and x)
    bench.apply("Hide", lambda x: x.with_active(visible=False))
    bench.once_saved(lambda: seen.append(images.load_photo(app.session.viewer.path).values.max()))
    gate.set()
    app.settle()
    assert seen == [0]


def test_a_repair_follows_a_lora_and_a_control_and_its_settings_return(app, tmp_path):
    def repaired(**changes):
        draft.edit(**changes)
        app.settle()
        ask(app)
        layer = app.session.candidates.shown.value
        return state(app).with_layer(layer).flattened().values

    draft, line = app.session.draft, np.zeros((48, 64, 3), np.uint8)
    line[20] = 255
    Image.fromarray(line).save(tmp_path / "line.png")
    draft.edit(model=None, size=(64, 64), seed=1)
    begin(app, tmp_path / "a.png")
    app.command("M")
    stroke(app, (10, 10), (30, 30))
    plain = repaired()
    steered = repaired(controls=[Control(demo.control_path(), tmp_path / "line.png")])
    draft.add_lora(str(demo.lora_paths()[0]), 1)
    both = repaired()
    assert (plain != steered).any() and (steered != both).any()
    assert np.array_equal(both[:, 40:], flat(app)[:, 40:])

    app.command("Return")
    before = app.request
    assert provenance.settings_in_fields(state(app).layer.fields).loras
    draft.edit(prompt="", loras=(), seed=None)
    app.window.stage.commands.reuse.trigger()
    app.settle()
    for name in ("prompt", "loras", "seed", "size", "controls", "image", "mask"):
        assert getattr(app.request, name) == getattr(before, name)
    assert app.notice == "Settings restored, with the seed locked."


def test_every_tools_options_fit_the_narrowest_window(app, tmp_path):
    begin(app, tmp_path / "a.png")
    bar = app.window.stage.document_bar
    for width, is_roomy in ((1400, True), (1, False), (1400, True)):
        app.window.resize(width, 720)
        for name in app.window.canvas.tools:
            app.session.bench.take(name)
            app.settle()
            page = bar.findChild(QStackedWidget).currentWidget()
            assert page.sizeHint().width() <= page.parentWidget().width(), name
            assert bar.export.isVisible() or not is_roomy


def test_a_refusal_goes_with_its_cause(app, tmp_path):
    begin(app, tmp_path / "a.png")
    app.command("R")
    stroke(app, (10, 10))
    app.command("Ctrl+Return")
    assert "Region 1 has no prompt" in app.error
    app.fill(app.window.canvas.tool.prompt, "night")
    assert app.error == ""


def test_an_upscale_that_waits_takes_the_document_as_it_was_last_saved(app, tmp_path):
    begin(app, tmp_path / "a.png")
    paint(app, 10)
    app.session.queue.paused.set(True)
    app.command("Ctrl+Shift+B")
    paint(app, 30)
    app.command("Ctrl+W")
    assert "take a as it is now" in app.notice
    app.session.queue.paused.set(False)
    app.settle()
    assert app.error == "" and len(app.pictures()) == 1


def test_a_star_right_after_the_first_stroke_goes_to_the_document(app):
    app.generate()
    app.pick(0)
    paint(app, 10)
    app.command("Ctrl+D")
    gallery = app.session.gallery
    assert gallery.found.value.stars == {gallery.picture_at(app.session.bench.file)}

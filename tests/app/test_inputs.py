"""Queued jobs, reuse and before-and-after follow their pictures."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtGui import QImage

from calotype import Request, demo, provenance
from calotype_app.queue import failures
from tests.app.driver import photo, pixels, wait_until
from tests.app.homes import prepare_home
from tests.support import models
from tests.tools import cases

QUICK = Request(prompt="a lake", steps=1, seed=1, size=(32, 32), device="cpu")


@pytest.fixture
def app(launch, monkeypatch):
    monkeypatch.setattr(failures, "POLL_MS", 20)
    prepare_home(replace(QUICK, model=models.checkpoint("sd1")))
    return launch()


def to_board(app, picture):
    app.pick(app.listed().index(picture.name))
    app.session.picture_files.move_to("best")
    app.settle()
    return picture.parent / "best" / picture.name


def queue_upscale(app):
    original = app.generate()
    app.press("Ctrl+P")
    app.command("Ctrl+Shift+B")
    return original


def test_a_queued_upscale_follows_its_picture_across_a_restart(app, launch):
    original = queue_upscale(app)
    on_board = to_board(app, original)
    app.close()
    os.utime(renamed := on_board.rename(on_board.with_name("renamed.png")), (5, 5))
    photo(original)  # another picture has taken its place
    app = launch()
    app.command("Ctrl+P")
    assert (app.error, app.queued()) == ("", [])
    (made,) = set(app.pictures()) - {original}
    assert provenance.restore(made).request.image == str(renamed)
    assert app.session.viewer.view.value.before.path == renamed


def test_a_queued_upscale_follows_a_renamed_output_folder(app):
    original = queue_upscale(app)
    folder = original.parent.rename(original.parent.with_name("renamed"))
    original.parent.mkdir()
    app.session.queue.paused.toggle()
    wait_until(lambda: not app.queued())
    (made,) = app.pictures()
    assert provenance.restore(made).request.image == str(folder / original.name)


def test_a_job_waits_while_its_picture_is_changed_and_runs_when_it_turns_up(app):
    original = queue_upscale(app)
    data = original.read_bytes()
    photo(original)
    app.command("Ctrl+P")
    assert "has changed" in app.error and "stays queued" in app.error
    original.with_name("backup.png").write_bytes(data)
    wait_until(lambda: not app.queued())
    assert pixels(next(original.parent.glob("*upscaled*"))).shape == (64, 64, 3)


@pytest.mark.parametrize("away", ["mask", "edges", "net", "upscaler"])
def test_a_job_waits_for_any_file_that_is_away(app, tmp_path, away):
    files = {name: tmp_path / f"{name}.png" for name in ("mask", "edges")}
    Image.fromarray(np.tri(32, dtype=bool)).save(files["mask"])
    photo(files["edges"], (32, 32))
    files["net"] = tmp_path / "net.safetensors"
    shutil.copy(demo.control_path(), files["net"])
    start, controls = photo(tmp_path / "start.png", (64, 64)), [(files["net"], files["edges"])]
    request = replace(QUICK, image=start, mask=files["mask"], controls=controls)
    if away == "upscaler":
        files[away] = tmp_path / "upscaler.safetensors"
        shutil.copy(cases.file("compact", "tools"), files[away])
        request = Request(image=start, upscale=True, upscaler=files[away], device="cpu")
    app.press("Ctrl+P")
    app.session.queue.add([request])
    app.settle()
    hidden = files[away].rename(tmp_path / ".away")
    app.command("Ctrl+P")
    assert "Waits for a file" in app.window.queue.jobs.item(0).text()
    hidden.rename(files[away])
    wait_until(lambda: not app.queued())
    assert len(app.pictures()) == 1


def test_a_painted_mask_travels_with_its_picture(app, tmp_path, monkeypatch):
    app.session.draft.set_start_image(str(app.generate()))
    painted = QImage(32, 32, QImage.Format.Format_Grayscale8)
    painted.fill(255)
    app.session.draft.edit(mask=app.session.editor.inputs.keep(painted), only_masked=True)
    made = app.generate()
    app.close()
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "other-home"))
    restored = provenance.restore(made)
    assert not restored.missing and pixels(restored.request.mask).min() == 255


def test_the_controls_reuse_and_before_and_after_follow_a_picture(app):
    original = app.generate()
    app.session.draft.set_start_image(str(original))
    redrawn = app.generate()
    on_board = to_board(app, original)
    assert app.request.image == str(on_board)

    app.session.draft.set_start_image(None)
    app.pick(app.listed().index(redrawn.name))
    app.command("Ctrl+R")
    assert app.request.image == str(on_board)
    app.command("Ctrl+K")
    assert app.session.viewer.view.value.before.path == on_board

    app.session.draft.set_start_image(None)
    on_board.unlink()
    app.command("Ctrl+R")
    assert app.request.image is None and "The start picture" in app.notice
    app.command("Ctrl+K")
    assert original.name in app.error


@pytest.mark.parametrize("named", ["tag", "loras", "upscaler"])
def test_a_job_waits_for_a_file_that_it_knows_only_by_name(app, launch, tmp_path, named):
    (folder := tmp_path / "models").mkdir()
    app.session.editor.library.add_folder(folder)
    source = cases.file("compact", "tools") if named == "upscaler" else demo.lora_paths()[0]
    changes = {
        "tag": {"prompt": "a lake <lora:mine:0.5>"},
        "loras": {"loras": [("mine", 0.5)]},
        "upscaler": {"hires": 2, "upscaler": "mine"},
    }
    app.session.queue.add([replace(QUICK, **changes[named])])
    app.settle()
    assert "'mine'" in app.error and "stays queued" in app.error
    assert app.session.queue.jobs.value[0].awaited_file
    if named == "tag":
        app = launch()
    shutil.copy(source, folder / "mine.safetensors")
    wait_until(lambda: not app.queued())
    assert len(app.pictures()) == 1


def test_the_controls_follow_a_picture_that_moved_while_the_window_was_closed(
    app, launch, tmp_path
):
    (tmp_path / "holiday" / "best").mkdir(parents=True)
    app.session.draft.set_start_image(str(start := photo(tmp_path / "holiday" / "IMG 1.jpg")))
    app.settle()
    app.close()
    moved = start.rename(start.parent / "best" / "lake.jpg")
    app = launch()
    assert app.request.image == str(moved)
    assert provenance.restore(app.generate()).request.image == str(moved)

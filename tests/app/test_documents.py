"""Documents on disk: what they keep, other programs' files, damaged ones, and kills."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import pyora
import pytest
from PIL import Image

from calotype import InputError, images, provenance
from calotype.images import Photo, Traits
from calotype.images.blend import Box
from calotype.request.picture_data import PictureData
from calotype_app.canvas import edits, openraster, saving
from calotype_app.canvas.document import BLENDS, Layer, Snapshot, Space, State
from calotype_app.canvas.raster import Raster
from calotype_app.core.settings import Preferences
from calotype_app.core.watched import Watched
from calotype_app.editor.drop_overlay import Zone
from calotype_app.queue.output import Output
from tests.app.cover import ask, fingerprint, flat, state, stroke
from tests.app.driver import photo, wait_until
from tests.support import models
from tests.support.system import IS_WINE

KILLS = 20
ADOBE = imagecodecs.cms_profile("adobergb")


def noise(seed, width, height, channels=4):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def layered():
    state = State(Space(), Box(-20, -10, 280, 70))
    state = state.with_layer(
        Layer("Ground", Raster.of(noise(0, 320, 99, 3), -30, -20, opaque=True))
    )
    for number, blend in enumerate(BLENDS, 1):
        raster = Raster.of(noise(number, 70, 50), 45 * number - 70, 5 * number - 20)
        state = state.with_layer(Layer(f"<{blend}> & é\0", raster, 1 - number / 10, blend=blend))
    return state.with_layer(Layer("Hidden", Raster.of(noise(9, 40, 40)), visible=False))


def written(path, snapshot):
    with path.open("wb") as file:
        openraster.write(snapshot, file)
    return path


def rewritten(path, changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | changes).items():
            if data is not None:
                archive.writestr(name, data)


def gap(state, image):
    return np.abs(state.flattened().values - np.array(image.convert("RGB"), int)).max()


def test_pyora_composites_our_layers_as_we_do(tmp_path):
    ours = layered()
    project = pyora.Project.load(written(tmp_path / "ours.ora", Snapshot(ours)))
    assert gap(ours, project.get_image_data(use_original=False)) <= 3  # it rounds at each layer
    assert gap(ours, project.get_image_data(use_original=True)) == 0
    assert "<src-over> & é" in [each.name for each in project.children]


@pytest.mark.parametrize("blend", ["svg:multiply", "svg:hue"])
def test_we_open_pyoras_file_and_never_change_it(app, tmp_path, blend):
    project, path = pyora.Project.new(90, 60), tmp_path / "theirs.ora"
    project.add_layer(Image.fromarray(noise(0, 90, 60, 3)).convert("RGBA"), "Ground")
    project.add_layer(
        Image.fromarray(noise(1, 30, 30)), "Group/Inner", offsets=(70, 5), opacity=0.6
    )
    project.add_layer(Image.fromarray(noise(2, 40, 20)), "Top", offsets=(5, 9), composite_op=blend)
    project.add_layer(Image.fromarray(noise(3, 90, 60)), "Hidden", visible=False)
    project.save(path)
    kept = path.read_bytes()
    app.drop(path)
    assert [each.name for each in state(app).layers[:4]] == ["Ground", "Inner", "Top", "Hidden"]
    assert gap(state(app), project.get_image_data(use_original=False)) <= 3
    assert ("the blend hue" in app.notice) == (blend == "svg:hue")
    app.command("B")
    stroke(app, (10, 10))
    app.command("Ctrl+W")
    assert path.read_bytes() == kept and app.listed() == ["theirs.ora"]


@pytest.mark.parametrize(("dtype", "name"), [(np.uint16, "a.png"), (np.float32, "a.tif")])
def test_a_photo_keeps_its_own_values_and_traits(app, launch, tmp_path, dtype, name):
    exif = Image.Exif()
    exif[0x013B] = "the artist"
    values = np.random.default_rng(0).random((64, 96, 3)) * (65535 if dtype == np.uint16 else 2)
    given = Photo(values.astype(dtype), Traits(ADOBE, (240, 240), exif.tobytes(), b"<x>here</x>"))
    given = images.load_photo(images.save_picture(given, images.Named(tmp_path / name), {}).path)
    app.drop(tmp_path / name, zone=Zone.CANVAS)
    app.command("B")
    stroke(app, (10, 10), (20, 10))
    assert np.abs(np.subtract(edits.colour_at(state(app), 15, 10), (250, 204, 21))).max() <= 1
    app.command("M")
    stroke(app, (10, 30), (20, 40))
    ask(app)
    app.command("Return")
    end = flat(app)

    app = launch()
    app.command("Ctrl+M")
    made = images.load_photo(app.session.viewer.path)
    assert np.array_equal(flat(app), end) and np.array_equal(made.values, end)
    assert made.traits == given.traits == state(app).space.traits and made.values.dtype == dtype
    assert np.array_equal(end[:, 29:], given.values[:, 29:]) and (end != given.values)[35, 15].any()


def test_a_document_keeps_its_star_and_prompt_and_is_a_picture_to_the_engine(app):
    app.generate()
    app.click(app.window.stage.rail.buttons["brush"])
    app.settle()
    stroke(app, (10, 10))
    app.command("Ctrl+W")
    app.command("Ctrl+D")
    app.command("B")
    stroke(app, (30, 30))
    end = flat(app)
    app.command("Ctrl+W")
    path, gallery = app.session.viewer.path, app.session.gallery
    assert gallery.is_starred(gallery.picture_at(path))
    settings = provenance.read_settings(path)
    assert (settings.prompt, settings.seed) == ("a cat", None)
    assert np.array_equal(images.load_image(PictureData(path.read_bytes())).pixels, end)


def test_a_file_that_another_program_has_saved_is_not_overwritten(app, tmp_path):
    app.drop(photo(tmp_path / "a.png"), zone=Zone.CANVAS)
    app.command("B")
    stroke(app, (10, 10))
    app.command("Ctrl+C")  # which saves it
    path = app.session.bench.file
    rewritten(path, {"calotype.json": None})
    kept = path.read_bytes()
    stroke(app, (30, 30))
    app.command("Ctrl+W")
    assert path.read_bytes() == kept and sorted(app.listed()) == ["a-2.ora", "a.ora"]


def stack(inside="", size='w="9" h="9"'):
    return {"stack.xml": f"<image {size}><stack>{inside}</stack></image>"}


def huge_png(side):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + side.to_bytes(4) * 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stack.xml": None}, "lacks 'stack.xml'"),
        ({"mimetype": "text/plain"}, "ZIP archive"),
        ({"stack.xml": "<image"}, "is damaged"),
        ({"calotype.json": "[1]"}, "is damaged"),
        ({"calotype.json": json.dumps({"version": 2})}, "later Calotype"),
        ({"data/selection.png": "nothing"}, "not a readable picture"),
        (stack(size='w="20000" h="9"'), "at most 16,384 pixels"),
        (stack(size='w="-1" h="9"'), "is damaged"),
        (stack('<layer src="gone.png"/>'), "lacks 'gone.png'"),
        (stack('<layer src="mergedimage.png" x="1e30"/>'), "is damaged"),
        (stack('<layer src="mergedimage.png"/>' * 257), "at most 256 layers"),
        (stack("<stack>" * 40 + "</stack>" * 40), "32 deep"),
        (stack('<layer src="a"/>') | {"a": huge_png(30_000)}, "A layer is at most"),
        (stack('<layer src="a"/>' * 9) | {"a": huge_png(16_000)}, "megapixels in all"),
    ],
)
def test_a_damaged_or_oversized_document_is_refused(tmp_path, changes, words):
    path = written(tmp_path / "a.ora", Snapshot(State(Space(), Box(0, 0, 9, 9))))
    rewritten(path, changes)
    with pytest.raises(InputError, match=words) as refusal:
        openraster.read(path)
    assert "a.ora" in str(refusal.value)


def test_a_document_that_is_cut_off_is_left_alone(app, tmp_path):
    path = written(tmp_path / "a.ora", Snapshot(layered()))
    path.write_bytes(cut := path.read_bytes()[:50_000])
    app.drop(path)
    assert "a.ora is damaged" in app.error and path.read_bytes() == cut
    with pytest.raises(InputError, match="is damaged"):
        images.load_image(path)


def output_in(folder):
    return Output(Watched(Preferences(output_folder=str(folder))), None, None)


def test_a_journal_changes_no_backup_and_no_later_work(home, tmp_path):
    def note(base):
        journal = saving.Journal(base)
        journal.note(replace(base, state=State(Space(), Box(0, 0, 9, 9))), tmp_path / "old.ora")
        return journal.path

    first, output = Snapshot(layered()), output_in(tmp_path)
    backup = written(tmp_path / "backup.ora", first)
    os.utime(backup, (1, 1))
    path, kept = written(tmp_path / "renamed.ora", first), backup.read_bytes()
    assert saving.recover(note(first), output) == path and backup.read_bytes() == kept

    away = Snapshot(layered())  # on a drive that is not plugged in
    with pytest.raises(InputError, match="cannot be recovered"):
        saving.recover(note(away), output)
    kept = written(tmp_path / "old.ora", away).read_bytes()
    (journal,) = saving.journal_folder().glob("*.sqlite")
    assert saving.recover(journal, output).name == "old-2.ora"
    assert (tmp_path / "old.ora").read_bytes() == kept


def test_a_journal_suits_any_version_of_its_file(home, tmp_path):
    first = Snapshot(layered())
    state, ground = first.state, first.state.layers[0]
    erased = edits.without(ground.raster, edits.rectangle(Box(-99, -99, 256, 256)), state.space)
    states = [
        state.with_layer(Layer("Ground", erased, id=ground.id)),
        State(state.space, state.frame, state.layers[1:3]),
        state.with_layer(Layer("New", Raster.of(noise(7, 9, 9)))),
    ]
    snapshots = [first, *(Snapshot(each, id=first.id) for each in states)]
    for on_disk in snapshots:
        path, journal = written(tmp_path / "a.ora", on_disk), saving.Journal(first)
        for each in snapshots[1:]:
            journal.note(each, tmp_path / "before it was moved.ora")
        assert saving.recover(journal.path, output_in(tmp_path)) == path
        assert not journal.path.exists()
        assert fingerprint(openraster.read(path)[0].state) == fingerprint(states[-1])


def test_a_kill_loses_two_seconds_at_most(home, launch, tmp_path):
    """One run serves for all moments: a frozen process has the files that a kill would leave."""

    def copy_files(source, target):
        for folder in ("pictures", "data/documents"):
            # The folders stay, since Windows keeps one that the window has watched.
            for file in filter(Path.is_file, list((target / folder).rglob("*"))):
                file.unlink()
            if (source / folder).exists():
                shutil.copytree(source / folder, target / folder, dirs_exist_ok=True)

    def seconds_lost(moment):
        (file,) = list((home / "pictures").glob("*.ora")) or [None]
        found = fingerprint(openraster.read(file)[0].state) if file else reports[0][1]
        past = [(float(at), each) for at, each in reports if float(at) <= moment]
        last = max(number for number, (_, each) in enumerate(past) if each == found)
        return moment - past[last + 1][0] if past[last + 1 :] else 0

    chance, lines, moments, losses = random.Random(0), [], [], []
    command = [sys.executable, "-m", "tests.app.cover", models.checkpoint("sd1"), tmp_path]
    with psutil.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            for number in range(KILLS):
                lines.append(run.stdout.readline())
                time.sleep(chance.uniform(0, 0.8))
                run.suspend()
                if IS_WINE:  # it does not say when a process has stopped
                    time.sleep(0.1)
                wait_until(lambda: IS_WINE or run.status() == psutil.STATUS_STOPPED)
                moments.append(time.time())
                copy_files(home, tmp_path / str(number))
                run.resume()
        finally:
            run.kill()
        killed = time.time()
        reports = [line.decode().split() for line in lines + run.stdout.readlines()]

    app = launch()
    losses.append(seconds_lost(killed))
    assert app.error == "" and not list(saving.journal_folder().glob("*.sqlite"))
    app.close()
    for number, moment in enumerate(moments):
        copy_files(tmp_path / str(number), home)
        for journal in saving.journal_folder().glob("*.sqlite"):
            saving.recover(journal, output_in(home / "pictures"))
        losses.append(seconds_lost(moment))
    print(f"Over {len(reports)} steps, seconds lost:", *(f"{each:.2f}" for each in losses))
    assert len(reports) >= KILLS and max(losses) <= 2


def test_a_document_states_no_size_but_its_own(app):
    app.generate()
    app.session.bench.take("move")
    app.settle()
    app.session.bench.apply("Extend", lambda x: replace(x, frame=Box(0, 0, 200, 64)))
    app.command("Ctrl+W")
    settings = provenance.read_settings(app.session.viewer.path)
    assert (settings.prompt, settings.size) == ("a cat", None)
    assert provenance.restore(app.session.viewer.path).request.size is None


def test_a_document_that_began_blank_states_what_was_generated_on_it(app):
    app.command("Ctrl+Alt+N")
    app.command("Ctrl+Return")
    app.command("Return")
    app.command("Ctrl+W")
    settings = provenance.read_settings(app.session.viewer.path)
    assert (settings.prompt, settings.size, settings.seed) == ("a cat", (64, 64), None)

"""What the second release wrote still opens whole, and its pictures can be made again."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Request, restore
from calotype.provenance import known_files
from tests.app.conftest import home, launch  # noqa: F401
from tests.app.driver import pixels
from tests.support.pictures import images, psnr

FILES = Path(__file__).with_name("files-2")
PICTURES = {path.stem: path.relative_to(FILES) for path in sorted(FILES.glob("pictures/**/*.png"))}
LEAST_PSNR = 60


@pytest.fixture(autouse=True)
def as_it_was_left(home, tmp_path, monkeypatch):  # noqa: F811
    """Its records have relative paths with Linux's slashes, and know a file by its time."""
    key_of = known_files.key_of
    monkeypatch.setattr(known_files, "key_of", lambda path, at: key_of(path.as_posix(), at))
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path, dirs_exist_ok=True))
    for path in tmp_path.rglob("*.png"):
        os.utime(path, (1_700_000_000, 1_700_000_000))


@pytest.fixture(scope="module")
def engine():
    with Engine() as engine:
        yield engine


def closeness(made, name):
    stored = pixels(FILES / PICTURES[name])
    assert made.shape == stored.shape
    return psnr(made, stored)


def documents(name):
    with closing(sqlite3.connect(f"{(FILES / name).as_uri()}?immutable=1", uri=True)) as database:
        return {key: json.loads(text) for key, text in database.execute("SELECT * FROM documents")}


def assert_whole(request, stored):
    """Options may have been added since, and a path may have become absolute."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items() if key != "version"}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return Path(value).absolute() if str(value).endswith(".png") else value

    found = request.to_dict() | {"old_prompt_rules": False}  # which none of them had on
    for control in found["controls"]:  # the thresholds that it then always had
        assert (control.pop("low"), control.pop("high")) == (100, 200)
    assert plain({name: found[name] for name in stored}) == plain(stored)


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_made_again(engine, name):
    restored = restore(PICTURES[name], Request(device="cpu"))
    assert restored.notices == ()
    assert closeness(images(engine, restored.request)[0].pixels, name) > LEAST_PSNR


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("varied", {"variation": None}),
        ("only-masked", {"mask_blur": 0}),
        ("controlled", {"controls": ()}),
        ("redrawn", {"redraw": 0.6}),
    ],
)
def test_another_request_would_be_noticed(engine, name, change):
    request = replace(restore(PICTURES[name]).request, device="cpu", **change)
    assert closeness(images(engine, request)[0].pixels, name) < LEAST_PSNR - 10


def test_the_windows_settings_queue_and_stars_open_whole(launch):  # noqa: F811
    settings, jobs = documents("home/config/window.sqlite"), documents("home/data/queue.sqlite")
    for _ in range(2):  # the second time from whatever the first has written
        app = launch()
        session, editor = app.session, app.session.editor
        assert app.error == ""
        assert_whole(app.request, settings["request"])
        chosen = session.preferences.value
        assert (chosen.theme, chosen.export_folder) == ("dark", "sent")
        assert editor.presets.names() == ["Café 猫"] and editor.advanced_open.value
        assert editor.history.prompts.value == ("an earlier prompt",)
        assert (session.draft.muted.value, session.draft.muted_controls.value) == ({"neon"}, {0})
        assert not session.draft.wildcards.value
        assert editor.batches.batch.value.axes[0] == ("cfg", "2,4")
        assert asdict(session.serving.options.value).items() >= settings["server"].items()
        assert asdict(session.exporter.options.value).items() >= settings["export"].items()
        assert session.runner.timings.seconds({session.queue.jobs.value[-1].workload: 2}) == 5

        assert [str(job.id) for job in session.queue.jobs.value] == sorted(jobs)
        for job in session.queue.jobs.value:
            stored = jobs[str(job.id)]
            assert_whole(job.request, stored["request"])
            assert (job.made, bool(job.failure)) == (stored["made"], bool(stored["failure"]))
            assert job.notes.get("title") == stored["notes"].get("title")

        listed = session.gallery.found.value.by_name.values()
        starred = {each.name for each in listed if session.gallery.is_starred(each)}
        assert (len(listed), starred) == (len(PICTURES), {"plain.png", "Best/redrawn.png"})
    editor.presets.apply("Café 猫")
    assert (app.error, app.request.steps) == ("", 4)


def test_the_queued_jobs_make_their_pictures_their_export_and_their_sheet(launch):  # noqa: F811
    app = launch()
    before = set(app.pictures())
    assert "took the size of a small start picture" in app.notice  # the first job's
    app.command("Ctrl+P")
    *made, sheet = sorted(set(app.pictures()) - before)
    assert (len(made), len(app.queued())) == (6, 1) and "grid" in sheet.name
    assert closeness(pixels(made[0]), "masked") < LEAST_PSNR
    for path, name in zip(made[1:], ("masked-large", "controlled"), strict=False):
        assert closeness(pixels(path), name) > LEAST_PSNR
    with Image.open("sent/large.jpg") as exported:
        assert (exported.size, np.round(exported.info["dpi"][0])) == ((96, 96), 300)

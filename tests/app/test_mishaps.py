"""No finished picture and no queued job is lost, whatever happens to the process or the disk."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from calotype import Cancelled, Engine, Request, StepEvent, images, provenance
from calotype.system.files import output_folder
from calotype_app.core.settings import settings_store
from calotype_app.queue import failures
from calotype_app.queue.jobs import queue_store
from calotype_app.queue.output import recover_unsaved
from tests.app.driver import PATIENCE, photo, pixels, wait_until
from tests.app.homes import prepare_home
from tests.support import models
from tests.support.pictures import picture

needs_limits = pytest.mark.skipif(os.name != "posix", reason="Windows has no RLIMIT_FSIZE")
needs_modes = pytest.mark.skipif(os.name != "posix", reason="Windows' folders have no file mode")

QUEUE_TWO_JOBS = """
from calotype_app.application import create_application
from tests.app.driver import Driver
application = create_application()
app = Driver()
app.enqueue("first")
app.fill(app.controls.sampling.count, 1)
app.enqueue("second")
application.exec()
"""


@contextmanager
def full_disk():
    """The kernel refuses every byte that this process tries to write to a file."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def permissions_apply():
    """Root writes anywhere, so it gives that up for this thread and the ones that it starts."""
    if os.geteuid() != 0:
        yield
        return
    libc, override = ctypes.CDLL(None), 1 << 1
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective, sets[0] = sets[0], sets[0] & ~override
    assert libc.capset(header, sets) == 0
    yield
    sets[0] = effective
    libc.capset(header, sets)


def test_killing_the_process_in_the_middle_of_a_job(launch):
    request = Request(prompt="", model=models.checkpoint("sd1"), steps=6, seed=10, device="cpu")
    prepare_home(replace(request, count=4))
    process = subprocess.Popen([sys.executable, "-c", QUEUE_TWO_JOBS])
    deadline = time.monotonic() + PATIENCE
    try:
        while len(list(output_folder().glob("*.png"))) < 2:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
    finally:
        process.kill()
        process.wait()

    survivors = sorted(output_folder().glob("*.png"))
    assert 2 <= len(survivors) < 4
    app = launch()
    assert "The queue goes on" in app.notice and app.queued() == []
    made = {(each.prompt, each.seed) for each in map(provenance.read_settings, app.pictures())}
    assert made == {("first", 10), ("first", 11), ("first", 12), ("first", 13), ("second", 10)}
    with Engine() as engine:
        expected = picture(engine, **vars(replace(request, prompt="first", seed=11)))
    assert np.array_equal(pixels(survivors[1]), expected)


@needs_limits
def test_a_full_disk_keeps_the_picture_and_the_jobs(app, launch):
    app.fill(app.controls.sampling.seed, 1)
    expected = pixels(app.generate())
    app.press("Ctrl+P")
    app.enqueue("a cat", "a dog")
    app.settle()
    with full_disk():
        app.press("Ctrl+P")
        app.settle()
        app.enqueue("a bird")
        app.settle()
    assert len(app.pictures()) == 1 and app.session.queue.paused.value
    on_disk = queue_store().load().values()
    assert sorted(job["request"]["prompt"] for job in on_disk) == ["a cat", "a dog"]

    steps, first_job = [], app.session.queue.jobs.value[0].id
    app.session.runner.progress.watch(lambda now: now and now.step and steps.append(now))
    app.press("Ctrl+P")
    app.press("Ctrl+P")
    app.settle()
    assert np.array_equal(pixels(app.pictures()[1]), expected)
    assert first_job not in {step.job_id for step in steps}, "it is saved, not made again"
    app = launch()
    assert [*app.prompts(), *app.queued()] == ["a cat", "a cat", "a dog", "a bird"]


@needs_modes
def test_a_read_only_output_folder(permissions_apply, app, launch, tmp_path):
    app.session.output.folder.value.mkdir(parents=True, exist_ok=True)
    app.session.output.folder.value.chmod(0o555)
    app.enqueue("one")
    app.settle()
    assert "Permission denied" in app.error and "The picture is safe" in app.error
    app.enqueue("two")
    app.settle()
    assert app.pictures() == [] and app.queued() == ["two"]

    app = launch()
    app.click(app.window.notice.remedy)
    app.settle()
    (tmp_path / "elsewhere").mkdir()
    app.answer(tmp_path / "elsewhere")
    app.click(app.window.error.remedy)
    app.settle()
    assert app.prompts() == ["one", "two"] and app.pictures()[0].parent.name == "elsewhere"
    assert app.error == "" and len(app.listed()) == 2


def test_damaged_settings_cost_no_job_and_no_picture(app, launch):
    app.generate()
    app.press("Ctrl+P")
    app.enqueue("waiting")
    app.close()
    settings_store().path.write_bytes(b"not a database" * 100)

    app = launch()
    assert "could not be read" in app.error
    app.click(app.window.notice.remedy)
    app.settle()
    assert app.prompts() == ["a cat", "waiting"]


@needs_modes
def test_a_read_only_unsaved_folder_is_copied_once(permissions_apply, app, launch):
    made, unsaved = app.generate(), app.session.output.unsaved
    unsaved.mkdir()
    made.rename(unsaved / made.name)
    unsaved.chmod(0o555)
    app = launch()
    app.enqueue("one", "two")
    app.settle()
    assert app.prompts() == ["a cat", "one", "two"]


def test_recovery_moves_the_very_bytes_of_pictures_that_only_say_the_same(tmp_path):
    unsaved, folder = tmp_path / "data" / "unsaved", tmp_path / "pictures"
    for place, shade in ((folder, 0), (unsaved, 1), (unsaved, 2)):
        deep = images.Photo(np.full((8, 8, 3), 1000 + shade, np.uint16))
        images.save_picture(deep, images.Numbered(place, "7 a cat"), {"parameters": "a cat"})
    before = [path.read_bytes() for place in (folder, unsaved) for path in sorted(place.iterdir())]
    assert recover_unsaved(unsaved, folder).name == "00003-7-a-cat.png"
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == before
    assert list(unsaved.iterdir()) == []


@pytest.mark.parametrize("output", ["data", "data/unsaved"])
def test_recovery_into_a_folder_around_it_does_not_take_a_picture_for_its_copy(tmp_path, output):
    (unsaved := tmp_path / "data" / "unsaved").mkdir(parents=True)
    before = photo(unsaved / "00001-7-a-cat.png").read_bytes()
    recover_unsaved(unsaved, tmp_path / output)
    assert [path.read_bytes() for path in (tmp_path / output).glob("*.png")] == [before]


def test_a_panic_in_a_worker_is_reported_and_the_next_job_runs(app, monkeypatch):
    class Panic(BaseException):
        pass

    def generate(engine, request, usual=Engine.generate):
        if request.prompt == "panic":
            raise Panic("in a driver")
        return usual(engine, request)

    monkeypatch.setattr(Engine, "generate", generate)
    app.press("Ctrl+P")
    app.enqueue("panic", "calm")
    app.press("Ctrl+P")
    app.settle()
    assert "Panic: in a driver" in app.error and app.prompts() == ["calm"]
    app.click(app.window.queue.cancel)
    assert app.error == "", "the error goes with its cause"


def test_an_outdated_forecast_is_dropped_and_closing_does_not_wait_for_one(app, monkeypatch):
    begun, dropped = [], []

    def endless(engine, request, cancelled):
        begun.append(request.steps)
        while not cancelled():
            time.sleep(0.002)
        dropped.append(request.steps)
        raise Cancelled

    monkeypatch.setattr(Engine, "forecast", endless)
    for steps in (3, 4):
        app.fill(app.controls.sampling.steps, steps)
        wait_until(lambda steps=steps: steps in begun)
    assert dropped == [3] and app.error == app.controls.model.note.text() == ""
    app.close()
    assert dropped == [3, 4]


def test_the_next_picture_is_made_while_the_last_is_saved(app, monkeypatch):
    next_began = threading.Event()

    def slow_save(*arguments, usual=images.save_picture):
        assert next_began.wait(PATIENCE)
        return usual(*arguments)

    def generate(engine, request, usual=Engine.generate):
        if request.seed == 6:
            next_began.set()
        return usual(engine, request)

    monkeypatch.setattr(images, "save_picture", slow_save)
    monkeypatch.setattr(Engine, "generate", generate)
    app.session.queue.add(replace(app.request, seed=seed) for seed in (5, 6, 7))  # not as a batch
    app.settle()
    assert [provenance.read_settings(path).seed for path in app.pictures()] == [5, 6, 7]
    assert app.window.status.text.text().startswith("Finished 3 pictures in")


def test_a_second_death_in_a_row_leaves_the_queue_paused(app, launch):
    app.press("Ctrl+P")
    app.enqueue("guilty")
    app.close()
    settings_store().save({"deaths": 2})
    app = launch()
    assert "ended unexpectedly" in app.notice and app.queued() == ["guilty"]
    app.click(app.window.notice.remedy)
    app.settle()
    assert app.prompts() == ["guilty"] and launch().notice == ""


def test_jobs_wait_for_a_model_that_has_gone_even_across_a_restart(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "POLL_MS", 20)
    (tmp_path / "drive").mkdir()
    model = models.write_checkpoint(tmp_path / "drive" / "model.safetensors", "sd1")
    prepare_home(Request(model=model, steps=1, device="cpu"))
    app = launch()
    app.press("Ctrl+P")
    app.enqueue("one", "two", "three")
    model.parent.rename(tmp_path / "unplugged")
    app.command("Ctrl+P")
    assert "stays queued" in app.error and app.queued() == ["one", "two", "three"]
    assert "Waits for a file" in app.window.queue.jobs.item(2).text()

    app = launch()
    (tmp_path / "unplugged").rename(model.parent)
    wait_until(lambda: not app.queued())
    assert sorted(app.prompts()) == ["one", "three", "two"] and app.error == ""


def test_a_job_whose_model_is_cut_short_runs_once_it_is_whole(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "POLL_MS", 20)
    model = models.write_checkpoint(tmp_path / "model.safetensors", "sd1")
    whole, generate = model.read_bytes(), Engine.generate

    def cutting(engine, request):
        monkeypatch.setattr(Engine, "generate", generate)
        for event in generate(engine, request):
            if isinstance(event, StepEvent):
                os.truncate(model, 100)
            yield event

    monkeypatch.setattr(Engine, "generate", cutting)
    prepare_home(Request(model=model, steps=1, device="cpu"))
    app = launch()
    app.enqueue("patient")
    app.settle()
    assert "model.safetensors" in app.error and "stays queued" in app.error
    model.write_bytes(whole)
    wait_until(app.pictures)

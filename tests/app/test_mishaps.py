"""No finished picture and no queued job is lost, whatever happens to the process or the disk."""

import ctypes
import errno
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from calotype import Engine, InputError, Request, locations, provenance
from calotype_app.state.store import RESERVE_BYTES, Store
from tests.app.driver import PATIENCE, pixels
from tests.app.homes import prepare_home
from tests.support import models
from tests.support.pictures import picture

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and permissions")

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
        while len(list(locations.output_folder().glob("*.png"))) < 2:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
    finally:
        process.kill()
        process.wait()

    app = launch()
    survivors = app.pictures()
    assert 2 <= len(survivors) < 4 and "2 jobs were unfinished" in app.notice
    app.click(app.window.notice.remedy)
    app.settle()
    made = {(each.prompt, each.seed) for each in map(provenance.read_settings, app.pictures())}
    assert made == {("first", 10), ("first", 11), ("first", 12), ("first", 13), ("second", 10)}
    with Engine() as engine:
        expected = picture(engine, **vars(replace(request, prompt="first", seed=11)))
    assert np.array_equal(pixels(survivors[1]), expected)


@posix_only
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
    assert app.window.canvas.image.pixelColor(3, 3).getRgb()[:3] == tuple(expected[3, 3])
    on_disk = json.loads((locations.data_folder() / "queue.json").read_text())
    assert [job["request"]["prompt"] for job in on_disk["jobs"]] == ["a cat", "a dog"]

    stages = []
    app.session.runner.progress.on_change(lambda now: now and stages.append(now.stage))
    app.press("Ctrl+P")
    app.press("Ctrl+P")
    app.settle()
    assert np.array_equal(pixels(app.pictures()[1]), expected)
    assert "Denoising" not in stages
    assert [job.request.prompt for job in launch().session.queue.jobs.value] == ["a dog", "a bird"]


@posix_only
def test_a_read_only_output_folder(permissions_apply, app, launch, tmp_path):
    app.session.output.value.mkdir(parents=True, exist_ok=True)
    app.session.output.value.chmod(0o555)
    app.enqueue("one", "two")
    app.settle()
    assert "Permission denied" in app.error and "The picture is safe" in app.error
    assert app.pictures() == [] and len(app.session.queue.jobs.value) == 1

    app = launch()
    app.click(app.window.notice.remedy)
    app.settle()
    (tmp_path / "elsewhere").mkdir()
    app.answer(tmp_path / "elsewhere")
    app.click(app.window.error.remedy)
    app.settle()
    assert app.prompts() == ["one", "two"] and app.pictures()[0].parent.name == "elsewhere"
    assert app.error == "" and len(app.session.gallery.names.value) == 2


DAMAGE = {
    "empty": b"",
    "cut off": b'{"version": 1, "prefer',
    "zeros": bytes(500),
    "another shape": b"[1, 2]",
    "wrong values": b'{"version": 1, "preferences": 3, "request": {}, "jobs": [{}]}',
    "too deep": b"[" * 100_000,
    "from the future": b'{"version": 2}',
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_put_aside_and_its_copy_is_used(tmp_path, damage):
    store = Store(tmp_path / "file.json")
    store.save({"preferences": {"theme": "dark"}})
    store.path.write_bytes(damage)
    assert store.load(lambda data: data["preferences"]["theme"]) == "dark"
    assert not store.lost
    assert (tmp_path / "file.json.unreadable").read_bytes() == damage


def test_damaged_settings_cost_no_job_and_no_picture(app, launch):
    app.generate()
    app.press("Ctrl+P")
    app.enqueue("waiting")
    app.close()
    for file in [
        *locations.config_folder().glob("window.*"),
        locations.data_folder() / "queue.json",
    ]:
        file.write_bytes(DAMAGE["cut off"])

    app = launch()
    assert "could not be read" in app.error
    app.click(app.window.notice.remedy)
    app.settle()
    assert app.prompts() == ["a cat", "waiting"]


def test_the_reserve_makes_room_for_the_queue(tmp_path, monkeypatch):
    store = Store(tmp_path / "queue.json")
    store.save({"jobs": []})
    capacity = sum(file.stat().st_size for file in tmp_path.iterdir())

    def fsync_on_a_small_disk(_):
        if sum(file.stat().st_size for file in tmp_path.iterdir()) > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync_on_a_small_disk)
    store.save({"jobs": ["new"] * 1000})
    with pytest.raises(InputError, match="No space left"):
        store.save({"jobs": "x" * RESERVE_BYTES})
    assert store.load(lambda data: data["jobs"]) == ["new"] * 1000

"""The settings and the queue on disk, and those that the first release left."""

import json
import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from calotype import InputError, Request
from calotype.system.files import config_folder, data_folder
from calotype_app import application
from calotype_app.core import store as stores
from calotype_app.core.settings import Preferences, settings_store
from calotype_app.core.store import RESERVE_BYTES, SqliteStore
from calotype_app.queue.jobs import queue_store
from calotype_app.session import Session
from tests.app.driver import pixels, wait_until

RELEASED = Path(__file__).parents[1] / "release" / "files"
NAMES = ("window.json", "queue.json")
LAYOUT = ("geometry", "panes")
OLD_REQUEST = {"version": 1, "prompt": "from long ago", "seed": 5, "count": 2, "device": "cpu"}
OLD_QUEUE = {"version": 1, "jobs": [{"request": OLD_REQUEST, "made": 1, "failure": ""}]}
DAMAGE = {
    "cut off": b'{"version": 1, "jo',
    "zeros": bytes(500),
    "another shape": b"[1, 2]",
    "too deep": b"[" * 100_000,
    "from the future": b'{"version": 2}',
}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())


def test_the_first_releases_files_open_whole_and_only_once(launch, tmp_path):
    settings, queue = (json.loads((RELEASED / name).read_bytes()) for name in NAMES)
    settings["preferences"]["output_folder"] = str(tmp_path / "made")
    for suffix in ("json", "copy"):
        write(config_folder() / f"window.{suffix}", settings)
        write(data_folder() / f"queue.{suffix}", queue)
    for _ in range(2):
        app = launch()
        jobs = app.session.queue.jobs.value
        assert [(job.request, job.made, job.failure) for job in jobs] == [
            (Request.from_dict(job["request"]), job["made"], job["failure"])
            for job in queue["jobs"]
        ]
        assert (
            app.request.to_dict().items()
            >= {
                name: value
                for name, value in Request.from_dict(settings["request"]).to_dict().items()
                if name != "precision"
            }.items()
        )
        assert (jobs[0].request.precision, app.request.precision) == ("exact", "auto")
        assert app.session.draft.muted.value == {"neon"} and app.session.editor.advanced_open.value
        assert app.session.preferences.value == Preferences(
            True, "dark", str(tmp_path / "made"), "/pictures/sent", **layout_of(app)
        )
    app.press("Ctrl+P")
    app.command("Ctrl+P")
    assert np.abs(pixels(app.pictures()[0]) - pixels(RELEASED / "plain.png").astype(int)).max() <= 2
    app.click(app.window.queue.clear)
    assert launch().queued() == []


def layout_of(app):
    return {name: getattr(app.session.preferences.value, name) for name in LAYOUT}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_old_file_is_put_aside_and_its_copy_is_used(home, damage):
    write(data_folder() / "queue.json", damage)
    write(data_folder() / "queue.copy", OLD_QUEUE)
    store = queue_store()
    assert [job["request"] for job in store.load().values()] == [OLD_REQUEST]
    assert store.put_aside == []
    assert (data_folder() / "queue.json.unreadable").read_bytes() == damage


def test_a_later_version_is_put_aside_untouched(tmp_path):
    store = SqliteStore(tmp_path / "file.sqlite")
    store.save({"name": 1})
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 2")
    later = store.path.read_bytes()
    assert store.load() == {}
    assert [path.read_bytes() for path in store.put_aside] == [later]


def test_any_text_comes_back(tmp_path):
    documents = {"a": "half \ud800 a pair, a \0 and 富士", "b": [2**64 - 1, None]}
    SqliteStore(tmp_path / "file.sqlite").save(documents)
    assert SqliteStore(tmp_path / "file.sqlite").load() == documents


def test_the_reserve_makes_room_and_what_is_refused_is_written_later(tmp_path, monkeypatch):
    store = SqliteStore(tmp_path / "queue.sqlite")
    store.save({"first": 1})
    capacity = sum(file.stat().st_size for file in tmp_path.iterdir())

    def on_a_small_disk(path, connect=sqlite3.connect, **options):
        room = capacity - sum(each.stat().st_size for each in tmp_path.glob("*.reserve"))
        database = connect(path, **options)
        database.execute(f"PRAGMA max_page_count = {room // 4096}")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", on_a_small_disk)
        store.save({"second": "x" * 100_000})
        with pytest.raises(InputError, match="disk is full"):
            store.save({"third": "x" * RESERVE_BYTES})
    assert list(store.load()) == ["first", "second"]
    store.save({"first": None})
    assert list(store.load()) == ["second", "third"]


def test_what_is_put_aside_replaces_nothing(tmp_path):
    store, damage = SqliteStore(tmp_path / "file.sqlite"), [b"first" * 200, b"second" * 200]
    for each in damage:
        store.path.write_bytes(each)
        assert store.load() == {}
    assert [path.read_bytes() for path in store.put_aside] == damage


def test_a_file_that_cannot_be_put_aside_is_not_written_to(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    store = SqliteStore(tmp_path / "file.sqlite")
    store.save({"kept": 1})
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("INSERT INTO documents VALUES ('damaged', '{')")
    before = store.path.read_bytes()
    monkeypatch.setattr(Path, "rename", refuse)
    assert store.load() == {}
    with pytest.raises(InputError, match="left as it is"):
        store.save({"kept": None})
    assert store.path.read_bytes() == before


@pytest.fixture
def held(monkeypatch):
    """As a backup or a database browser holds a file."""
    monkeypatch.setattr(stores, "BUSY_SECONDS", 0.02)

    @contextmanager
    def held(store):
        with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield other
        assert not list(store.path.parent.glob("*unreadable*"))

    return held


def test_a_busy_queue_is_waited_for_and_no_job_is_lost_or_doubled(app, launch, held):
    app.press("Ctrl+P")
    app.enqueue("before")
    app.close()
    with held(queue_store()):
        session = Session()
        session.start()
        session.queue.paused.set(True)
        session.queue.add([Request(prompt="meanwhile")])
        wait_until(lambda: session.messages.error.value)
        assert "queue.sqlite. Calotype waits" in session.messages.error.value.text
    wait_until(lambda: not session.busy)
    assert [job.request.prompt for job in session.queue.jobs.value] == ["before", "meanwhile"]
    assert session.messages.error.value is None
    session.close()
    assert launch().queued() == ["before", "meanwhile"]


def test_busy_settings_are_waited_for_at_the_start_and_later(app, held, monkeypatch):
    def release():
        said.append(QApplication.activeModalWidget().text())
        other.execute("ROLLBACK")

    app.close()
    said = []
    monkeypatch.setattr(application, "WAITING_MS", 20)
    with held(settings_store()) as other:
        QTimer.singleShot(0, release)
        application.wait_for_settings()
    session = Session()
    assert "window.sqlite. Calotype waits" in said[0]
    assert session.draft.request.value.prompt == "a cat"

    with held(settings_store()):
        session.draft.edit(prompt="a dog")
        wait_until(lambda: session.messages.error.value)
    wait_until(lambda: not session.messages.error.value)
    assert settings_store().load()["request"]["prompt"] == "a dog"
    session.close()

    with held(settings_store()), pytest.raises(SystemExit):
        QTimer.singleShot(0, lambda: QApplication.activeModalWidget().reject())
        application.wait_for_settings()


def test_a_busy_cache_counts_as_empty(tmp_path, held):
    store = SqliteStore(tmp_path / "cache.sqlite", reserve=False)
    store.save({"name": 1})
    with held(store):
        assert store.load() == {}
    assert store.load() == {"name": 1}


@pytest.mark.skipif(os.name != "posix", reason="Windows has no file modes")
def test_only_its_owner_can_read_the_servers_key(home):
    store = settings_store()
    store.save({"server": {"key": "secret"}})
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("DELETE FROM documents")
        journal = Path(f"{store.path}-journal")
        assert [file.stat().st_mode & 0o77 for file in (store.path, journal)] == [0, 0]

    released = [store.path, Path(f"{store.path}.unreadable"), journal]
    for file in released:
        file.touch()
        file.chmod(0o644)
    assert store.load() == {"server": {"key": "secret"}}
    assert [file.stat().st_mode & 0o77 for file in released] == [0, 0, 0]


def test_a_part_of_the_settings_that_cannot_be_read_is_kept(launch):
    later = {"version": 99, "prompt": "typed into a later Calotype"}
    settings_store().save({"request": later})
    app = launch()
    assert "starts afresh" in app.error
    app.session.draft.edit(prompt="new")
    app.close()
    stored = settings_store().load()
    assert stored["request"]["prompt"] == "new" and later in stored.values()

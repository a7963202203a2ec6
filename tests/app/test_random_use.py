"""Whatever a user does, and in whatever order, no file is lost and each picture can be remade."""

import hashlib
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image
from PySide6.QtWidgets import QApplication

from calotype import Engine, Request, read_settings, restore
from calotype.system.files import data_folder
from calotype_app.editor import forecaster
from calotype_app.gallery import gallery
from calotype_app.gallery.export import ExportOptions
from calotype_app.queue import failures
from calotype_app.session import Session
from tests.app.driver import photo, pixels, wait_until
from tests.app.homes import prepare_home
from tests.support import models
from tests.support.pictures import images

ANY = st.integers(0, 99)  # which picture, counted round
SIDE = 32


def content(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def pictures_in(*folders):
    found = (path for folder in folders for path in folder.rglob("*.*g"))
    return sorted((path for path in found if path.is_file()), key=lambda path: path.name)


class User(RuleBasedStateMachine):
    """Works the window's state as its widgets do, and its files as a file manager does."""

    def __init__(self, scratch, patch, engine):
        super().__init__()
        self.root, self.engine = Path(tempfile.mkdtemp(dir=scratch)), engine
        patch.setenv("CALOTYPE_HOME", str(self.root / "home"))
        patch.setenv("XDG_DATA_HOME", str(self.root / "share"))
        self.folder, self.away = self.root / "pictures", self.root / "unplugged"
        self.own, self.sent = self.root / "own", self.root / "sent"
        for each in (self.folder, self.own, self.sent):
            each.mkdir()
        self.photo = photo(self.own / "photo.jpg", (SIDE + 8, SIDE))
        self.mask = self.own / "mask.png"
        Image.linear_gradient("L").resize((SIDE + 8, SIDE)).save(self.mask)
        self.given = {path: content(path) for path in (self.photo, self.mask)}
        self.seen, self.prompts, self.exports, self.names = set(), [], 0, 0
        self.is_broken = False
        request = Request(model=models.checkpoint("sd1"), steps=2, device="cpu")
        prepare_home(request, output_folder=str(self.folder))
        self.start()

    def start(self):
        self.session = Session()
        self.session.runner.saved.connect(lambda _, path: self.seen.add(content(path)))
        self.session.start()
        self.settle()

    def settle(self):
        wait_until(lambda: QApplication.processEvents() or not self.session.busy)

    def chosen(self, number):
        made = pictures_in(self.folder)
        return made[number % len(made)]

    def order(self, **fields):
        self.prompts.append(f"picture {len(self.prompts)}")
        self.session.draft.edit(prompt=self.prompts[-1], seed=len(self.prompts), **fields)
        self.settle()
        self.session.editor.generate()

    @initialize(paused=st.sampled_from([True, False]))
    def begin(self, paused):
        self.generate()
        self.session.queue.paused.set(paused)

    @rule()
    def generate(self):
        self.session.draft.set_start_image(None)
        self.order(size=(SIDE, SIDE))
        self.settle()

    @rule()
    def repair_the_photo(self):
        self.session.editor.opener.start_from(self.photo)
        self.settle()
        self.session.draft.edit(mask=self.mask, only_masked=True)
        self.order(size=(SIDE, SIDE))
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule(number=ANY, x=st.integers(4, SIDE - 4))
    def repair(self, number, x):
        editor, picture = self.session.editor, self.chosen(number)
        editor.opener.start_from(picture)
        self.settle()
        mask = Image.new("L", pixels(picture).shape[1::-1])
        mask.paste(255, (x - 4, 4, x + 4, 20))
        self.session.draft.edit(mask=editor.inputs.keep(mask.toqimage().copy()), only_masked=True)
        self.order(size=(SIDE, SIDE))
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule(number=ANY)
    def upscale(self, number):
        self.session.finishing.upscale([self.chosen(number)])
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule(number=ANY, larger=st.booleans(), keep_settings=st.booleans())
    def export(self, number, larger, keep_settings):
        picture = self.chosen(number)
        side = max(pixels(picture).shape) + 8 if larger else 0
        options = ExportOptions(long_side=side, keep_settings=keep_settings)
        self.session.exporter.export_into([picture], self.sent, options)
        self.exports += 1
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule(number=ANY, board=st.sampled_from(["", "best", "later"]))
    def move(self, number, board):
        self.session.viewer.open(self.chosen(number))
        self.settle()
        self.session.picture_files.move_to(board)
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule(number=ANY)
    def rename(self, number):
        self.names += 1
        picture = self.chosen(number)
        os.utime(picture.rename(picture.with_stem(f"renamed {self.names}")))
        self.settle()

    @rule()
    def undo(self):
        self.session.messages.undo()
        self.settle()

    @rule()
    def pause_or_resume(self):
        self.session.queue.paused.toggle()
        self.settle()

    @precondition(lambda self: not self.is_broken)
    @rule()
    def break_the_output_folder(self):
        self.folder.rename(self.away)
        self.folder.write_text("in the way")
        self.is_broken = True
        self.settle()

    @precondition(lambda self: self.is_broken)
    @rule(elsewhere=st.booleans())
    def mend_it(self, elsewhere):
        self.folder.unlink()
        self.names += 1
        self.folder = self.away.rename(
            self.root / f"new {self.names}" if elsewhere else self.folder
        )
        self.is_broken = False
        self.session.output.choose(self.folder)
        self.settle()

    @rule()
    def restart(self):
        self.session.close()
        self.start()
        self.settle()

    @invariant()
    def no_file_is_lost_or_changed(self):
        self.settle()
        places = self.folder, self.away, self.sent, data_folder() / "unsaved"
        now = set(map(content, pictures_in(*places)))
        assert self.seen <= now
        self.seen = now
        assert {path: content(path) for path in self.given} == self.given

    def teardown(self):
        try:
            self.finish()
        finally:
            self.session.close()

    def finish(self):
        if self.is_broken:
            self.mend_it(elsewhere=False)
        queue = self.session.queue
        queue.paused.set(False)
        wait_until(lambda: all(job.failure and not job.awaited_file for job in queue.jobs.value))
        assert [job.failure for job in queue.jobs.value] == []
        self.no_file_is_lost_or_changed()
        made = pictures_in(self.folder)
        assert {read_settings(path).prompt for path in made} == set(self.prompts)
        assert len(pictures_in(self.sent)) == self.exports
        for path in made:
            restored = restore(path, Request(device="cpu"))
            assert restored.notices == (), path
            assert np.array_equal(images(self.engine, restored.request)[0].pixels, pixels(path))


@pytest.fixture
def new_user(qapp, tmp_path, monkeypatch):
    monkeypatch.setattr(forecaster, "FORECAST_DELAY_MS", 0)
    monkeypatch.setattr(gallery, "SETTLE_MS", 10)
    monkeypatch.setattr(failures, "POLL_MS", 50)
    with Engine() as engine:
        yield partial(User, tmp_path, monkeypatch, engine)


def test_random_use_loses_nothing(new_user):
    limits = settings(
        max_examples=int(os.environ.get("CALOTYPE_RANDOM_USERS", "5")),
        stateful_step_count=24,
        phases=[Phase.generate],  # shrinking would take minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(new_user, settings=limits)


def test_the_worst_order(new_user):
    """Every kind of job waits while its picture moves, and then meets a broken folder."""
    user = new_user()
    try:
        user.begin(paused=True)
        user.export(0, larger=True, keep_settings=False)
        user.export(0, larger=True, keep_settings=False)
        user.export(0, larger=False, keep_settings=True)
        user.undo()
        user.repair(0, x=10)
        user.upscale(0)
        user.repair_the_photo()
        user.move(0, "best")
        user.rename(0)
        user.restart()
        user.break_the_output_folder()
        user.pause_or_resume()
        user.no_file_is_lost_or_changed()
        user.mend_it(elsewhere=True)
    finally:
        user.teardown()

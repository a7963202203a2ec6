import re
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from calotype import Region, Request, demo, provenance
from calotype_app.core.phrases import differing
from calotype_app.core.store import SqliteStore
from calotype_app.queue.jobs import queue_store
from tests.app.driver import LEFT, send_drop, wait_until
from tests.support.models import checkpoint


def select(app, position):
    jobs = app.window.queue.jobs
    middle = jobs.visualRect(jobs.item(position).index()).center()
    QTest.mouseClick(jobs.viewport(), LEFT, pos=middle)


def test_jobs_are_paused_reordered_and_cancelled(app):
    panel = app.window.queue
    app.press("Ctrl+P")
    app.enqueue("one", "two", "three", "four")
    app.settle()
    assert app.pictures() == [] and "paused" in app.notice

    select(app, 2)
    app.click(panel.earlier)
    app.click(panel.earlier)
    select(app, 2)
    app.click(panel.cancel)
    app.click(panel.pause)
    app.settle()
    assert app.prompts() == ["three", "one", "four"]
    assert not panel.isVisible() and "paused" not in app.notice


def test_a_job_is_dragged_to_the_front(app):
    app.press("Ctrl+P")
    app.enqueue("one", "two", "three")
    app.settle()
    jobs = app.window.queue.jobs
    select(app, 2)
    data = jobs.rows.mimeData([jobs.item(2).index()])
    send_drop(jobs.viewport(), data, jobs.visualRect(jobs.item(0).index()).center)
    assert [jobs.item(row).text().split()[0] for row in range(3)] == ["three", "one", "two"]


def test_delete_in_the_queue_cancels_a_job_and_spares_the_picture(app):
    made = app.generate()
    app.press("Ctrl+P")
    app.enqueue("one", "two")
    app.settle()
    select(app, 0)
    QTest.keyClick(app.window.queue.jobs, Qt.Key.Key_Delete)
    app.settle()
    assert app.queued() == ["two"]
    assert made.exists()


def test_pausing_holds_a_job_between_its_pictures(app):
    app.fill(app.controls.sampling.count, 3)
    app.fill(app.controls.sampling.seed, 7)
    app.enqueue("many")
    app.press("Ctrl+P")
    app.settle()
    assert len(app.pictures()) == 1
    assert "picture 2 of 3" in app.window.queue.jobs.item(0).text()

    app.click(app.window.queue.pause)
    app.settle()
    assert [provenance.read_settings(path).seed for path in app.pictures()] == [7, 8, 9]


def test_pictures_that_are_denoised_together_are_all_saved(app, monkeypatch):
    monkeypatch.setattr("calotype.runtime.job_planner._BATCHING_RATE", 0)
    steps = []
    app.session.runner.heard.connect(lambda _, event: steps.append(getattr(event, "step", None)))
    app.session.draft.edit(model=checkpoint("sd1"), device="gpu", size=(64, 64), steps=2)
    app.session.draft.edit(count=3, seed=7)
    app.settle()
    runner, left = app.session.runner, []
    runner.timings.learn(app.request, app.request, 1000)
    runner.progress.watch(lambda now: now and now.step and left.append(runner.seconds_left()))
    app.enqueue("many")
    app.settle()
    assert [provenance.read_settings(path).seed for path in app.pictures()] == [7, 8, 9]
    assert (list(filter(None, steps)), app.queued()) == ([1, 2], [])
    assert left[-1] == 0  # no picture of the batch counts as still to come


def test_stopping_one_job_lets_the_next_run(app):
    app.fill(app.controls.sampling.steps, 1000)
    app.enqueue("endless")
    app.fill(app.controls.sampling.steps, 2)
    app.enqueue("quick")
    app.click(app.window.composer.stop)
    app.settle()
    assert app.prompts() == ["quick"]


def test_closing_the_window_keeps_the_running_job(app, launch):
    app.fill(app.controls.sampling.steps, 1000)
    app.enqueue("endless")
    app.wait_for_a_step()
    app = launch()
    assert app.queued() == ["endless"]
    assert "unfinished" in app.notice and app.session.runner.progress.value is None
    app.click(app.window.notice.remedy)
    wait_until(lambda: app.session.runner.progress.value)


def test_a_stopped_job_and_a_cleared_queue_come_back(app):
    app.fill(app.controls.sampling.steps, 1000)
    app.enqueue("endless")
    app.press("Ctrl+P")
    app.enqueue("two", "three")
    app.press("Esc")
    app.settle()
    assert app.queued() == ["two", "three"] and "Stopped the job" in app.notice
    app.click(app.window.queue.clear)
    assert app.queued() == [] and "Removed 2 jobs" in app.notice
    app.click(app.window.notice.remedy)
    app.window.queue.jobs.setFocus()
    app.press("Ctrl+Z")
    assert app.queued() == ["endless", "two", "three"]


def test_rows_show_what_differs_and_the_header_what_is_left(app):
    app.fill(app.controls.sampling.seed, 1)
    app.generate()
    app.press("Ctrl+P")
    opening = "a long opening that all share, "
    app.session.queue.add(
        replace(app.request, prompt=opening + animal, loras=[("fur.safetensors", strength)])
        for animal, strength in (("a cat", 0.25), ("a dog", 1))
    )
    panel = app.window.queue
    assert [panel.jobs.item(row).text() for row in (0, 1)] == ["…cat\nfur 0.25", "…dog\nfur 1"]
    assert re.fullmatch(r"Paused · 2 pictures · \d+ s", panel.status.text())


def test_rows_tell_regions_by_their_prompts():
    night = Request(regions=[Region("sky.png", "night. Stars")], negative="fog")
    assert differing(night, [Request()]) == ["negative prompt fog", "regions night. Stars"]
    assert differing(Request(), [night]) == ["negative prompt none", "regions none"]


def test_a_follow_up_of_the_demo_gives_the_controls_the_demo(app):
    app.press("Ctrl+P")
    app.session.queue.add([Request(model=demo.model_path(), seed=1)])
    app.click(app.window.queue.edit)
    assert (app.request.model, app.request.seed) == (None, 1)


def test_ten_thousand_jobs_are_kept_and_a_picture_writes_only_its_own(app, launch, monkeypatch):
    app.press("Ctrl+P")
    app.session.queue.add([replace(app.request, seed=1)] * 10_000)
    app.settle()
    written, save = [], SqliteStore.save
    monkeypatch.setattr(
        SqliteStore, "save", lambda *given: (written.append(given[1]), save(*given))
    )
    app.press("Ctrl+P")
    app.press("Ctrl+P")
    app.settle()
    assert len(app.pictures()) == 1 and max(map(len, written)) < 5
    assert len(queue_store().load()) == 9_999

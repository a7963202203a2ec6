import json

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from calotype import locations, provenance
from tests.app.driver import LEFT, send_drop, wait_until


def select(app, position):
    jobs = app.window.queue.jobs
    middle = jobs.visualItemRect(jobs.item(position)).center()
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
    assert not panel.isVisible() and app.notice == ""


def test_a_job_is_dragged_to_the_front(app):
    app.press("Ctrl+P")
    app.enqueue("one", "two", "three")
    app.settle()
    jobs = app.window.queue.jobs
    select(app, 2)
    data = jobs.mimeData([jobs.item(2)])
    send_drop(jobs.viewport(), data, jobs.visualItemRect(jobs.item(0)).center)
    assert [jobs.item(row).text().split()[0] for row in range(3)] == ["three", "one", "two"]


def test_delete_in_the_queue_cancels_a_job_and_spares_the_picture(app):
    made = app.generate()
    app.press("Ctrl+P")
    app.enqueue("one", "two")
    app.settle()
    select(app, 0)
    QTest.keyClick(app.window.queue.jobs, Qt.Key.Key_Delete)
    app.settle()
    assert [job.request.prompt for job in app.session.queue.jobs.value] == ["two"]
    assert made.exists()


def test_pausing_holds_a_job_between_its_pictures(app):
    app.fill(app.controls.sampling.count, 3)
    app.fill(app.controls.sampling.seed, 7)
    app.enqueue("many")
    app.click(app.window.queue.pause)
    app.settle()
    assert len(app.pictures()) == 1
    assert "picture 2 of 3" in app.window.queue.jobs.item(0).text()

    app.click(app.window.queue.pause)
    app.settle()
    assert [provenance.read_settings(path).seed for path in app.pictures()] == [7, 8, 9]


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
    assert [job.request.prompt for job in app.session.queue.jobs.value] == ["endless"]
    assert "unfinished" in app.notice and app.session.runner.progress.value is None
    app.click(app.window.notice.remedy)
    wait_until(lambda: app.session.runner.progress.value)


def test_the_first_version_of_the_queue_file_still_opens(app, launch):
    request = {"version": 1, "prompt": "from long ago", "seed": 5, "count": 2}
    saved = {"version": 1, "jobs": [{"request": request, "made": 1, "failure": ""}]}
    app.close()
    (locations.data_folder() / "queue.json").write_text(json.dumps(saved))
    assert launch().window.queue.jobs.item(0).text() == "from long ago\nWaiting · picture 2 of 3"

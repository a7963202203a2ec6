"""Controls, and extending the canvas."""

import numpy as np
from PIL import Image
from PySide6.QtCore import QMimeData, QPoint, QUrl

from calotype import provenance
from calotype.library import catalogue
from calotype_app.editor.drop_overlay import Zone
from tests.app.driver import pixels, send_drop, wait_until
from tests.support import flow_models, models
from tests.support.hub import mock_hub
from tests.tools import cases


def horizon(path):
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[32:] = 255
    Image.fromarray(picture).save(path)
    return path


def test_the_demo_follows_edges_and_a_running_job_goes_on(app, tmp_path):
    section = app.controls.control
    app.fill(app.controls.sampling.steps, 1000)
    app.enqueue("long")
    app.wait_for_a_step()
    app.session.draft.edit(model=None, steps=2, seed=1, size=(64, 64))
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(horizon(tmp_path / "horizon.png"))])
    app.controls.scroller.ensureWidgetVisible(section)
    send_drop(app.window, data, lambda: section.mapTo(app.window, QPoint(20, 10)))
    wait_until(lambda: section.rows and not section.rows[0].map.image.isNull())
    (row,) = section.rows
    lit = [y for y in range(64) if row.map.image.pixelColor(32, y).red()]
    assert lit in ([31], [32]) and row.file.currentText() == "demo-edges"
    step = app.session.runner.progress.value.step
    wait_until(lambda: app.session.runner.progress.value.step > step)
    app.session.runner.stop()
    app.settle()

    app.fill(row.end, 60)
    app.fill(row.start, 70)
    assert "below its end" in app.error and row.start.value() == 0
    steered = app.generate()
    app.click(row.switch)
    assert not np.array_equal(pixels(app.generate()), pixels(steered))
    app.choose(row.keep, "Keep its style")
    assert "knows no file" in app.error and row.keep.currentText() == "Keep its edges"
    app.click(row.remove)
    app.drop(steered, zone=Zone.SETTINGS)
    assert section.rows[0].end.value() == 60
    assert np.array_equal(pixels(app.generate()), pixels(steered))

    app.drop(models.checkpoint("sdxl"))
    (row,) = section.rows
    assert row.report.text().startswith("Not used.") and not row.switch.isEnabled()
    app.fill(app.controls.sampling.steps, 1)
    assert not provenance.read_settings(app.generate()).request["controls"]


def test_control_files_are_downloaded_or_dropped(app, tmp_path, monkeypatch):
    picture, section = horizon(tmp_path / "horizon.png"), app.controls.control
    app.drop(picture, zone=Zone.CONTROL)
    (row,) = section.rows
    app.click(app.window.composer.generate)
    assert "Edge ControlNet" in row.download.text.text() and app.queued() == []
    with mock_hub(monkeypatch) as hub:
        (file,) = catalogue.offer_named("sd15-canny").files
        hub.publish(file, cases.file("controlnet-sd1", "controls").read_bytes())
        app.click(row.download.button)
        app.settle()
    assert not row.download.isVisible()
    app.choose(row.keep, "It is a map")
    assert row.map.image.pixelColor(5, 60).red() == 255

    app.drop(picture, zone=Zone.CONTROL)
    app.choose(section.rows[1].keep, "Keep its depth")
    assert "Depth Anything" in section.rows[1].download.text.text()
    assert section.rows[1].map.image.isNull()
    app.drop(cases.file("depth", "tools"))
    assert not section.rows[1].map.image.isNull()
    app.drop(cases.file("ip-sd1", "controls"))
    assert section.rows[1].keep.currentText() == "Keep its style"
    app.drop(cases.file("encoder", "controls"))
    record = provenance.read_settings(app.generate()).request
    assert [(each["map"], each["type"]) for each in record["controls"]] == [
        ("none", None),
        ("none", "style"),
    ]


def test_an_editing_model_is_shown_the_map(app, tmp_path):
    app.drop(flow_models.model("flux2-klein"))
    app.fill(app.controls.sampling.steps, 1)
    app.drop(horizon(tmp_path / "horizon.png"), zone=Zone.CONTROL)
    (row,) = app.controls.control.rows
    assert row.file.currentText() == "As a reference" and not row.strength.isVisible()
    app.session.draft.edit(size=(64, 64))
    assert pixels(app.generate()).shape == (64, 64, 3) and "edge map" in app.notice


def test_the_map_that_is_shown_follows_the_controls_file(app, tmp_path):
    drawing = np.full((64, 64, 3), 255, np.uint8)
    drawing[31:33] = 0
    Image.fromarray(drawing).save(tmp_path / "drawing.png")
    app.session.draft.edit(model=None)
    app.drop(tmp_path / "drawing.png", zone=Zone.CONTROL)
    (row,) = app.controls.control.rows
    app.choose(row.keep, "It is a map")
    assert row.map.image.pixelColor(5, 5).red() == 0  # its ControlNet follows white lines on black
    app.drop(cases.file("ip-sd1", "controls"))
    assert row.map.image.pixelColor(5, 5).red() == 255

"""Zoom and pan, start images, the mask brush and references."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from calotype_app.editor.drop_overlay import Zone
from tests.app.driver import LEFT, NO_KEYS, photo, pixels
from tests.support import flow_models, models


def at(canvas, across, down):
    """A place on the widget, from fractions of the picture."""
    area = canvas.picture_rect()
    return (area.topLeft() + QPointF(area.width() * across, area.height() * down)).toPoint()


def drag(canvas, start, end, button=LEFT):
    QTest.mousePress(canvas, button, pos=start)
    QTest.mouseMove(canvas, end)
    QTest.mouseRelease(canvas, button, pos=end)


def test_zoom_keeps_the_point_under_the_pointer_and_dragging_pans(app, tmp_path):
    app.drop(photo(tmp_path / "large.png", (1500, 900)))
    canvas = app.window.canvas
    fitted, pointer = canvas.zoom, at(canvas, 0.4, 0.4)
    assert fitted < 1 and canvas.rect().contains(canvas.picture_rect().toRect())

    wheel = (QPoint(), QPoint(0, 6 * 120), Qt.MouseButton.NoButton, NO_KEYS)
    event = QWheelEvent(pointer, pointer, *wheel, Qt.ScrollPhase.NoScrollPhase, False)
    QApplication.sendEvent(canvas, event)
    assert canvas.zoom == pytest.approx(fitted * 1.25**6)
    assert (at(canvas, 0.4, 0.4) - pointer).manhattanLength() <= 4

    before = canvas.picture_rect().topLeft()
    drag(canvas, pointer, pointer + QPoint(30, -20))
    assert canvas.picture_rect().topLeft() - before == QPointF(30, -20)

    app.press("Ctrl+1")
    assert app.window.stage.picture_tools.zoom.text() == "100%"
    app.press("Ctrl+0")
    assert canvas.zoom == fitted


def test_strength_decides_how_much_is_redrawn(app, tmp_path):
    app.drop(photo(tmp_path / "start.png"), zone=Zone.START)
    results = {}
    for strength in (0, 1):
        app.fill(app.controls.start_image.strength.control, strength)
        results[strength] = [pixels(app.generate()) for _ in range(2)]
    assert np.array_equal(*results[0]) and not np.array_equal(*results[1])

    app.click(app.controls.start_image.source.remove)
    assert pixels(app.generate()).shape == (64, 64, 3)


def test_klein_edits_by_instruction(app, tmp_path):
    app.drop(flow_models.model("flux2-klein"))
    for field, value in ((app.controls.sampling.steps, 1), (app.controls.sampling.seed, 1)):
        app.fill(field, value)
    app.fill(app.controls.sizes.width_box, 64)
    app.fill(app.controls.sizes.height_box, 64)
    without = pixels(app.generate())
    app.drop(photo(tmp_path / "a.png"), photo(tmp_path / "b.png", (32, 32)), zone=Zone.REFERENCE)
    assert len(app.controls.references.rows) == 2
    assert not np.array_equal(pixels(app.generate()), without)

    app.drop(models.checkpoint("sd1"))
    app.fill(app.controls.sampling.steps, 1)
    assert not app.controls.references.isVisible()
    app.generate()

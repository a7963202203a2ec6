"""Live painting in the real window: from the pen to the end of the result's paint event.

QT_QPA_PLATFORM=offscreen python -m benchmarks.live FOLDER [--frames N]

klein runs two steps at 512², on a canvas of 1024². A dab meets an idle engine. In a drag, the pen
moves 120 times a second, and each move waits for the frame before its own too.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from PySide6.QtCore import QEvent, QEventLoop, QObject, QPoint, Qt, QTimer
from PySide6.QtTest import QTest

from benchmarks.files import heading, job, row, use_own_home, write_models
from calotype import Request
from calotype.formats.writers import write_safetensors
from calotype_app.application import create_application
from calotype_app.canvas.document import State
from tests.app.cover import place, state
from tests.app.driver import LEFT, Driver
from tests.app.homes import prepare_home
from tests.support.models import tiny_vae_tensors

FAMILY = "flux2-klein"
#: The steps and the strength, of which two steps run.
WAYS = {"image-to-image": (4, 0.5), "by instruction": (2, 1.0)}
MOVES_MS, PATIENCE_MS = 8, 120_000


class Pen(QObject):
    """Notes how long each touch takes to be seen."""

    def __init__(self, app: Driver) -> None:
        super().__init__()
        self.waits: list[float] = []
        self.frames = 0
        self._app, self._loop = app, QEventLoop()
        self._unseen: list[tuple[State, float]] = []
        self._touches = 0
        app.window.stage.live.view.installEventFilter(self)

    def dabs(self, count: int) -> None:
        for _ in range(count):
            self._touch(lambda view, at: QTest.mousePress(view, LEFT, pos=at))
            self._wait()
            self._lift()

    def drag(self, moves: int) -> None:
        def move() -> None:
            self._touch(QTest.mouseMove)
            if self._touches >= last:
                timer.stop()

        last = self._touches + moves
        timer = QTimer(interval=MOVES_MS, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(move)
        self._touch(lambda view, at: QTest.mousePress(view, LEFT, pos=at))
        timer.start()
        while timer.isActive() or self._unseen:
            self._wait()
        self._lift()

    def eventFilter(self, view: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Paint or not (frame := self._app.session.live.frame.value):
            return False
        view.event(event)
        shown = [each.layers is frame.wish.state.layers for each, _ in self._unseen]
        if any(shown):
            count, now = shown.index(True) + 1, time.perf_counter()
            self.waits += [now - touched for _, touched in self._unseen[:count]]
            del self._unseen[:count]
            self.frames += 1
            self._loop.quit()
        return True

    def _place(self) -> QPoint:
        """To and fro across the canvas."""
        width, height = state(self._app).frame.size
        across, down = (abs(self._touches * speed % 2 - 1) for speed in (0.031, 0.007))
        return place(self._app, width * across, height * down).toPoint()

    def _touch(self, send: Callable[..., object]) -> None:
        self._touches += 1
        at, began = self._place(), time.perf_counter()
        send(self._app.window.canvas, at)
        self._unseen.append((state(self._app), began))

    def _wait(self) -> None:
        limit = QTimer(singleShot=True)
        limit.timeout.connect(lambda: self._loop.exit(1))
        limit.start(PATIENCE_MS)
        if self._loop.exec():
            raise SystemExit(f"No frame came: {self._app.session.live.status.value}")

    def _lift(self) -> None:
        QTest.mouseRelease(self._app.window.canvas, LEFT, pos=self._place())
        QTest.qWait(30)


def report(name: str, pen: Pen, app: Driver, dabs: int) -> None:
    def milliseconds() -> str:
        waits, pen.waits, pen.frames = sorted(pen.waits), [], 0
        return f"{1000 * statistics.median(waits):.0f}, {1000 * waits[len(waits) * 9 // 10]:.0f}"

    pen.dabs(2)  # which load and warm up
    milliseconds()
    app.settle()
    pen.dabs(dabs)
    dab, began = milliseconds(), time.perf_counter()
    stages = app.session.live.frame.value.picture.seconds
    pen.drag(8 * dabs)
    rate = f"{pen.frames / (time.perf_counter() - began):.1f}"
    row(name, dab, milliseconds(), rate, ", ".join(f"{k} {1e3 * v:.0f}" for k, v in stages.items()))


def measure(request: Request, tiny: Path, dabs: int, frames: int) -> None:
    prepare_home(request)
    app = Driver()
    session, pen = app.session, Pen(app)
    session.bench.blank_size = lambda: (1024, 1024)
    session.live.switch(on=True)
    heading("Way", "Dab: median, 90% (ms)", "Drag: the same", "Frames a second", "Stages (ms)")
    try:
        for codec, parts in (("tiny", (*request.parts, tiny)), ("VAE", request.parts)):
            for way, (steps, strength) in WAYS.items():
                session.draft.edit(steps=steps, parts=parts)
                session.live.strength.set(strength)
                app.settle()
                report(f"{way}, {codec}", pen, app, dabs)
        for _ in range(4 * bool(frames)):
            for _ in range(frames // 4):
                session.live.new_seed()
                app.settle()
            print(f"RAM after {frames // 4} more: {psutil.Process().memory_info().rss >> 20} MiB")
    finally:
        app.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dabs", type=int, default=12)
    parser.add_argument("--frames", type=int, default=0, help="more, to watch the memory")
    args = parser.parse_args()
    write_models(args.folder, [FAMILY])
    create_application()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as apart:
        use_own_home(Path(home))
        tiny = write_safetensors(Path(apart, "taef2.safetensors"), tiny_vae_tensors(32, 64))
        request = Request(**job(args.folder, FAMILY) | {"size": (512, 512)})
        measure(request, tiny, args.dabs, args.frames)


if __name__ == "__main__":
    main()

"""How soon the window shows, and the longest that its event loop stalls under load.

    python -m tests.app.responsiveness                      # the demo model, and a large collection
    python -m tests.app.responsiveness --only jobs --model FILE LORA [--model FILE LORA]...
    python -m tests.app.responsiveness --only jobs --random FOLDER    # full-size klein and SDXL
    python -m tests.app.responsiveness --only canvas    # painting on large documents during a job

Run it on an idle machine. Without a desktop, put this before it:
QT_QPA_PLATFORM=xcb xvfb-run -a -s "-screen 0 1440x900x24 -noreset"
"""

import argparse
import faulthandler
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, pairwise
from multiprocessing import get_context
from pathlib import Path

START_LIMIT_MS, STALL_LIMIT_MS, SCAN_LIMIT_SECONDS = 1500, 100, 20
TICK_MS = 5
STARTS = REPEATS = 5
MODEL_FILES, PICTURES, JOBS = 2000, 50_000, 10_000
STROKE_LIMIT_MS, HISTORY_LIMIT_MB, LAYERS, STROKES, MOVES = 20, 500, 20, 200, 8
RANDOM_FAMILIES = ("flux2-klein", "sdxl")

# The installed command, which leaves as soon as its window has been painted.
FIRST_PAINT = """
import os, time
from PySide6.QtCore import QEvent, QTimer
from PySide6.QtWidgets import QMainWindow
from calotype_app import launch

def event(self, event, usual=QMainWindow.event):
    if event.type() == QEvent.Type.Paint:
        print(time.thread_time(), flush=True)
        QTimer.singleShot(0, lambda: os._exit(0))
    return usual(self, event)

QMainWindow.event = event
launch.main()
"""


def time_to_first_paint(bytecode):
    """By the clock, and in the processor time of the window's thread.

    An installed package has its bytecode, which the first start here writes into that folder.
    """
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bytecode)}
    started = time.perf_counter()
    command = [sys.executable, "-c", FIRST_PAINT]
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=env)
    return 1000 * (time.perf_counter() - started), 1000 * float(run.stdout.split()[0])


def make_collection(folder):
    import numpy as np

    from calotype import Request, demo, images, provenance
    from calotype.system.files import output_folder
    from calotype_app.queue.jobs import QueuedJob, queue_store
    from tests.app.homes import prepare_home

    # Whole headers before holes: scanning reads nothing else.
    for kind, source in (("checkpoints", demo.model_path()), ("loras", demo.lora_paths()[0])):
        data = source.read_bytes()
        header = data[: 8 + int.from_bytes(data[:8], "little")]
        (folder / "models" / kind).mkdir(parents=True)
        for number in range(MODEL_FILES // 2):
            with (folder / "models" / kind / f"{kind}-{number}.safetensors").open("wb") as file:
                file.write(header)
                file.truncate(len(data))
    noise = np.random.default_rng(0).integers(0, 256, (20, 1024, 1024, 3), np.uint8)
    for number in range(PICTURES):
        path = output_folder() / f"{number:05}.png"
        if number < len(noise):
            settings = provenance.Settings(prompt=f"a landscape, number {number}", steps=20, seed=1)
            fields = provenance.text_fields(settings)
            images.save_picture(images.Photo(noise[number]), images.Named(path), fields)
        else:
            os.link(path.with_stem(f"{number % len(noise):05}"), path)
    request = Request(prompt="hills", seed=1, steps=2, size=(64, 64), device="cpu")
    prepare_home(request)
    job = QueuedJob(0, 0, request, None).to_data()
    queue_store().save({str(number): job | {"position": number} for number in range(JOBS)})


def make_random_models(folder):
    from benchmarks.files import write_models
    from benchmarks.shapes import random_lora
    from calotype.benchmark.subjects import SUBJECTS
    from calotype.formats.writers import write_safetensors

    write_models(folder, list(RANDOM_FAMILIES))
    for family in RANDOM_FAMILIES:
        lora = random_lora(SUBJECTS[family].model(), 32)
        write_safetensors(folder / f"{family}-lora.safetensors", lora)


def in_own_process(work, *arguments):
    """So that none of what it makes is in the window's memory."""
    process = get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


class Meter:
    """The real window, with a timer whose ticks show when it does not answer."""

    def __init__(self, explain):
        from calotype_app.application import create_application, open_window

        self.application = create_application()
        self.window = open_window()
        self.session = self.window.session
        self.within_limits = True
        self._explain, self._collections = explain, []
        gc.callbacks.append(self._time_collection)
        self.application.processEvents()
        print(f"{'Longest stall, in ms':<56}  clock  own work  collector")

    def measure(self, title, begin=lambda: None, meanwhile=lambda: None, every=10):
        """Until all background work has ended. Returns how many seconds that took.

        `begin` may return a further condition. `meanwhile` is the user, at `every` so many ticks.
        "Own work" and "collector" are processor times, which other programs do not inflate.
        """
        from PySide6.QtCore import QEventLoop, Qt, QTimer

        loop, ticks = QEventLoop(), [(time.perf_counter(), time.thread_time())]

        def watch():
            if self._explain:
                faulthandler.dump_traceback_later(STALL_LIMIT_MS / 1000)

        def tick():
            ticks.append((time.perf_counter(), time.thread_time()))
            watch()
            if len(ticks) % every == 0 and not finished():
                meanwhile()
            if len(ticks) > 40 and finished() and not self.session.busy:
                loop.quit()

        self._collections.clear()
        timer = QTimer(interval=TICK_MS, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(tick)
        timer.start()
        watch()
        finished = begin() or (lambda: True)
        loop.exec()
        timer.stop()
        faulthandler.cancel_dump_traceback_later()
        if error := self.session.messages.error.value:
            sys.exit(error.text)
        stall, own = (1000 * max(b[n] - a[n] for a, b in pairwise(ticks)) for n in (0, 1))
        collector, seconds = 1000 * max(self._collections, default=0), ticks[-1][0] - ticks[0][0]
        print(f"{title:<56}{stall:7.0f}{own:10.0f}{collector:11.0f}   (of {seconds:.1f} s)")
        self.within_limits &= stall <= STALL_LIMIT_MS
        return seconds

    def _time_collection(self, phase, _):
        if phase == "start":
            self._collection_began = time.thread_time()
        else:
            self._collections.append(time.thread_time() - self._collection_began)


def measure_collection(meter, folder):
    window, session = meter.window, meter.session
    grid, queries = (
        window.gallery.thumbnails,
        cycle(["land", "landscape", "number 1", "seed:1", ""]),
    )

    def browse():
        until = time.monotonic() + 4
        return lambda: time.monotonic() > until

    def scroll():
        for bar in (grid.verticalScrollBar(), window.queue.jobs.verticalScrollBar()):
            bar.setValue(bar.value() + 60)

    def search():
        if not session.busy:
            window.gallery.search.setText(next(queries))

    def run_some():
        def enough():
            if len(session.queue.jobs.value) <= JOBS - 10:
                session.queue.paused.set(True)
            return session.queue.paused.value

        session.queue.paused.set(False)
        return enough

    meter.measure(f"reading {PICTURES:,} pictures and {JOBS:,} jobs")
    assert (session.gallery.found.value.total, len(session.queue.jobs.value)) == (PICTURES, JOBS)
    meter.measure("scrolling both", browse, scroll)
    meter.measure("searching", browse, search)
    meter.measure("clearing the search", window.gallery.search.clear)
    meter.measure("selecting every picture", grid.selectAll)
    meter.measure("running ten of the jobs", run_some)
    meter.measure("moving a job to the end", lambda: session.queue.move(JOBS // 2, JOBS))
    meter.measure("clearing the queue", session.runner.clear)
    meter.measure("undoing that", session.messages.undo)
    meter.measure("clearing it again", session.runner.clear)
    library = session.editor.library
    title = f"scanning {MODEL_FILES:,} model files"
    seconds = meter.measure(title, lambda: library.add_folder(folder / "models"))
    assert len(library.listing.value.entries) >= MODEL_FILES
    meter.within_limits &= seconds <= SCAN_LIMIT_SECONDS
    meter.measure("opening the LoRA browser", window.controls.loras.add.click)
    meter.application.activeModalWidget().reject()
    session.queue.paused.set(False)


def measure_jobs(meter, model, lora, options):
    session, name = meter.session, Path(model).name

    def job(title, meanwhile=lambda: None):
        def click():
            times.append(time.perf_counter())
            meter.window.composer.generate.click()
            return lambda: not session.queue.pictures_waiting()

        times.clear()
        meter.measure(f"{name}: {title}", click, meanwhile)
        print(f"    from the click to the saved PNG: {times[-1] - times[0]:.3f} s")

    times = []
    session.runner.saved.connect(lambda: times.append(time.perf_counter()))
    session.page.set("studio")
    session.draft.restore(replace(session.draft.request.value, loras=(), size=None, seed=None))
    meter.measure(f"{name}: dropping it", lambda: session.editor.opener.take([Path(model)]))
    settings = {"prompt": "snowy mountains", "device": options.device, "steps": options.steps}
    settings["precision"] = options.precision or ("exact" if options.random else "auto")
    print(f"{name} runs with precision {settings['precision']}")
    meter.measure(f"{name}: setting it up", lambda: session.draft.edit(**settings))
    job("loading, and the first job")
    for _ in range(REPEATS):
        job("the same again")
    meter.measure(f"{name}: dropping a LoRA", lambda: session.editor.opener.take([Path(lora)]))
    assert session.editor.forecaster.request().loras, "the LoRA is not for this model"
    job("a job with the LoRA")
    job("another, while typing", lambda: meter.window.composer.prompt.insertPlainText("s"))


def make_document(path, side):
    """Noise, which no step of history can compress: a ground, and patches of 2048² over it."""
    import numpy as np

    from calotype.images.blend import Box
    from calotype_app.canvas import openraster
    from calotype_app.canvas.document import Layer, Snapshot, Space, State
    from calotype_app.canvas.raster import Raster

    random, state = np.random.default_rng(0), State(Space(), Box(0, 0, side, side))
    for number in range(LAYERS):
        size = 2048 if number else side
        left, top = ((side - size) * (0.25 + random.random(2) / 2)).astype(int).tolist()
        noise = random.integers(0, 256, (size, size, 3), np.uint8)
        raster = Raster.of(noise, left, top, opaque=True)
        state = state.with_layer(Layer("Noise", raster, 0.5 if number else 1.0, takes_paint=True))
    with path.open("wb") as file:
        openraster.write(Snapshot(state), file)


def measure_canvas(meter, folder, side, options):
    """Strokes of a 100 px brush, 800 px long, in the middle, where all the layers lie."""
    import numpy as np
    import psutil
    from PySide6.QtCore import QPointF, Qt
    from PySide6.QtTest import QTest

    session, view, left = meter.session, meter.window.canvas, Qt.MouseButton.LeftButton
    random, delays, process = np.random.default_rng(1), [], psutil.Process()

    def opened():
        session.bench.open(path, "brush")
        return lambda: view.document and view.document.source == path and view.is_drawn

    def moves():
        for _ in range(STROKES):
            start, angle = side / 2 + random.uniform(-600, 600, 2), random.uniform(0, 2 * np.pi)
            for number in range(MOVES + 1):
                at = start + 100 * number * np.array([np.cos(angle), np.sin(angle)])
                place = view.to_widget().map(QPointF(*at)).toPoint()
                began = time.perf_counter(), time.thread_time()
                if number:
                    QTest.mouseMove(view, place)
                else:
                    QTest.mousePress(view, left, pos=place)
                meter.application.sendPostedEvents()  # which paints
                while not view.is_drawn:
                    view.repaint()
                delays.append((time.perf_counter() - began[0], time.thread_time() - began[1]))
                yield
            QTest.mouseRelease(view, left, pos=place)
        assert session.runner.working.value, "the job ended before the strokes did"
        session.runner.clear()

    def paint():
        session.candidates.again()
        return lambda: view.document.history.count() == STROKES

    def undo_all():
        history = view.document.history
        return lambda: not history.canUndo() and view.is_drawn

    in_own_process(make_document, path := folder / f"{side}.ora", side)
    session.page.set("studio")
    session.draft.edit(prompt="hills", count=1000, device=options.device, steps=1000)
    meter.measure(f"{side}², {LAYERS} layers: opening", opened)
    view.tool.size.box.setValue(100)
    session.bench.apply("Select", lambda x: replace(x, selection=middle(side)))
    view.document.history.clear()
    before, steps = process.memory_info().rss, moves()
    meter.measure(f"{side}²: {STROKES} strokes during a job", paint, lambda: next(steps, None), 2)
    grown = (process.memory_info().rss - before) / 1e6
    for name, each in zip(("clock", "own work"), 1000 * np.array(delays).T, strict=True):
        median, most, longest = np.quantile(each, (0.5, 0.99, 1))
        print(f"    move to paint, {name}: {median:.1f} ms, 99% {most:.1f}, most {longest:.1f}")
    print(f"    the process grew by {grown:.0f} MB, the job included")
    is_quick = np.quantile(np.array(delays)[:, 0], 0.99) <= STROKE_LIMIT_MS / 1000
    meter.within_limits &= bool(is_quick) and grown <= HISTORY_LIMIT_MB
    meter.measure(f"{side}²: writing its file", lambda: session.bench.once_saved(lambda: None))
    meter.measure(f"{side}²: undoing them", undo_all, view.document.history.undo, 2)


def middle(side):
    from calotype.images.blend import Box
    from calotype_app.canvas.edits import rectangle

    return rectangle(Box(-1500, -1500, 1500, 1500).moved(side // 2, side // 2))


def models_to_run(options):
    from calotype import demo

    if options.random:
        in_own_process(make_random_models, options.random)
        files = {"flux2-klein": "klein.gguf", "sdxl": "sdxl.safetensors"}
        return [
            (options.random / files[family], options.random / f"{family}-lora.safetensors")
            for family in RANDOM_FAMILIES
        ]
    return options.model or [(demo.model_path(), demo.lora_paths()[0])]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("jobs", "collection", "canvas"))
    parser.add_argument("--model", nargs=2, action="append", metavar=("FILE", "LORA"))
    parser.add_argument("--random", type=Path, metavar="FOLDER", help="writes the files it lacks")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "gpu"))
    parser.add_argument("--precision", help="auto, or with --random exact, unless given")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--explain", action="store_true", help="show the threads in each stall")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CALOTYPE_HOME"] = str(folder / "home")
        models = [] if options.only in ("collection", "canvas") else models_to_run(options)
        if options.only in (None, "collection"):
            in_own_process(make_collection, folder)
        starts = [time_to_first_paint(folder / "bytecode") for _ in range(1 + STARTS)][1:]
        start, own = map(statistics.median, zip(*starts, strict=True))
        print(f"Start to first paint, median of {STARTS}: {start:.0f} ms ({own:.0f} of own work)")

        meter = Meter(options.explain)
        if options.only in ("jobs", "canvas"):
            meter.measure("starting up in the background")
        else:
            measure_collection(meter, folder)
        for model, lora in models:
            measure_jobs(meter, Path(model).absolute(), Path(lora).absolute(), options)
        for side in (4096, 8192) if options.only in (None, "canvas") else ():
            measure_canvas(meter, folder, side, options)
        meter.window.close()
    return 0 if meter.within_limits and start <= START_LIMIT_MS else 1


if __name__ == "__main__":
    sys.exit(main())

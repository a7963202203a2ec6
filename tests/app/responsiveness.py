"""How soon the window shows, and the longest that its event loop stalls under load.

    python -m tests.app.responsiveness                      # the demo model, and a large collection
    python -m tests.app.responsiveness --only jobs --model FILE LORA [--model FILE LORA]...
    python -m tests.app.responsiveness --only jobs --random FOLDER    # full-size klein and SDXL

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
RANDOM_FAMILIES = ("flux2-klein", "sdxl")

# The installed command, which leaves as soon as its window has been painted.
FIRST_PAINT = """
import os, time
from PySide6.QtCore import QEvent, QTimer
from calotype_app import launch
from calotype_app.window import MainWindow

def event(self, event, usual=MainWindow.event):
    if event.type() == QEvent.Type.Paint:
        print(time.thread_time(), flush=True)
        QTimer.singleShot(0, lambda: os._exit(0))
    return usual(self, event)

MainWindow.event = event
launch.main()
"""


def time_to_first_paint():
    """By the clock, and in the processor time of the window's thread."""
    started = time.perf_counter()
    run = subprocess.run([sys.executable, "-c", FIRST_PAINT], check=True, stdout=subprocess.PIPE)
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

    def measure(self, title, begin=lambda: None, meanwhile=lambda: None):
        """Until all background work has ended. Returns how many seconds that took.

        `begin` may return a further condition. `meanwhile` is the user, 20 times a second.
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
            if len(ticks) % 10 == 0 and not finished():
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
    parser.add_argument("--only", choices=("jobs", "collection"))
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
        models = [] if options.only == "collection" else models_to_run(options)
        if options.only != "jobs":
            in_own_process(make_collection, folder)
        starts = [time_to_first_paint() for _ in range(STARTS)]
        start, own = map(statistics.median, zip(*starts, strict=True))
        print(f"Start to first paint, median of {STARTS}: {start:.0f} ms ({own:.0f} of own work)")

        meter = Meter(options.explain)
        if options.only == "jobs":
            meter.measure("starting up in the background")
        else:
            measure_collection(meter, folder)
        for model, lora in models:
            measure_jobs(meter, Path(model).absolute(), Path(lora).absolute(), options)
        meter.window.close()
    return 0 if meter.within_limits and start <= START_LIMIT_MS else 1


if __name__ == "__main__":
    sys.exit(main())

"""How soon the window shows, and the longest that its event loop stalls under load.

    python -m tests.app.responsiveness [--model FILE] [--device cpu] [--steps N]

Run it on an idle machine. Without a desktop, put this before it:
QT_QPA_PLATFORM=xcb xvfb-run -a -s "-screen 0 1440x900x24 -noreset"
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

from calotype import provenance

START_LIMIT_MS, STALL_LIMIT_MS = 1500, 100
TICK_MS = 5
STARTS = 5
MODEL_FILES, PICTURES = 2000, 10_000

# The installed command, which leaves as soon as its window has been painted.
FIRST_PAINT = """
import os
from PySide6.QtCore import QEvent, QTimer
from calotype_app import launch
from calotype_app.widgets.window import MainWindow

def event(self, event, usual=MainWindow.event):
    if event.type() == QEvent.Type.Paint:
        QTimer.singleShot(0, lambda: os._exit(0))
    return usual(self, event)

MainWindow.event = event
launch.main()
"""


def time_to_first_paint():
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_PAINT], check=True, timeout=60)
    return 1000 * (time.perf_counter() - started)


def make_files(folder):
    """In a process of its own, so that none of it is in the window's memory."""
    import numpy as np

    from calotype import demo, images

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
        path = folder / "pictures" / f"{number:05}.png"
        if number < len(noise):
            settings = provenance.Settings(prompt=f"a landscape, number {number}", steps=20, seed=1)
            images.save_as(noise[number], path, provenance.text_fields(settings))
        else:
            path.hardlink_to(path.with_stem(f"{number % len(noise):05}"))


def measure_stalls(folder, options):
    from PySide6.QtCore import QEventLoop, Qt, QTimer

    from calotype_app.application import create_application, open_window

    application = create_application()
    window = open_window()
    session, gallery = window.session, window.gallery
    application.processEvents()

    def longest_stall(begin, meanwhile=lambda: None):
        """Until all background work has ended. `meanwhile` is the user, 20 times a second."""
        loop, ticks = QEventLoop(), [time.perf_counter()]

        def tick():
            ticks.append(time.perf_counter())
            if len(ticks) % 10 == 0 and not finished():
                meanwhile()
            if len(ticks) > 40 and finished() and not session.busy:
                loop.quit()

        timer = QTimer(interval=TICK_MS, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(tick)
        timer.start()
        finished = begin() or (lambda: True)
        loop.exec()
        timer.stop()
        if error := session.messages.error.value:
            sys.exit(error.text)
        return 1000 * max(b - a for a, b in pairwise(ticks)), ticks[-1] - ticks[0]

    def load_and_run():
        session.page.set("studio")
        session.draft.edit(
            prompt="snowy mountains",
            model=options.model,
            device=options.device,
            steps=options.steps,
        )
        return run_again()

    def run_again():
        session.editor.generate()
        return lambda: not session.queue.pictures_waiting()

    def type_a_letter():
        window.composer.prompt.insertPlainText("s")

    def scan():
        session.editor.library.add_folder(folder / "models")

    def open_gallery():
        session.output.choose(folder / "pictures")
        until = time.monotonic() + 5
        QTimer.singleShot(2500, lambda: gallery.search.setText("landscape"))
        return lambda: time.monotonic() > until

    def scroll():
        bar = gallery.thumbnails.verticalScrollBar()
        bar.setValue(bar.value() + 60)

    yield "starting up in the background", longest_stall(lambda: None)
    yield "loading a model and running a job", longest_stall(load_and_run)
    yield "running a job, while typing", longest_stall(run_again, type_a_letter)
    yield f"scanning {MODEL_FILES:,} model files", longest_stall(scan)
    assert len(session.editor.library.listing.value.entries) >= MODEL_FILES
    yield (
        f"opening, scrolling, searching {PICTURES:,} pictures",
        longest_stall(open_gallery, scroll),
    )
    assert len(session.gallery.names.value) == PICTURES
    window.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="the demo model unless given")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "gpu"))
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CALOTYPE_HOME"] = str(folder / "home")
        maker = get_context("spawn").Process(target=make_files, args=(folder,))
        maker.start()
        maker.join()

        start = statistics.median(time_to_first_paint() for _ in range(STARTS))
        print(f"{f'process start to first paint, median of {STARTS}':<66}{start:6.0f} ms")
        within = start <= START_LIMIT_MS
        for title, (stall, seconds) in measure_stalls(folder, options):
            print(f"{f'longest stall: {title}':<66}{stall:6.0f} ms  (of {seconds:.1f} s)")
            within &= stall <= STALL_LIMIT_MS
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())

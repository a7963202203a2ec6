"""What must hold on the faulty driver. `rigs.faulty_driver` runs each with an empty home."""

import ctypes
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

from calotype import Engine, ImageEvent, NoticeEvent, Request
from calotype.gpu import adapters, device
from calotype.runtime import gpu_troubles, try_gpus_again
from calotype.system import log
from tests.support import flow_models, models

RESETS = 20
JOBS, JOBS_A_READING = 300, 30
MOST_GROWTH = 8 << 20  # from the first half of the jobs to the second


def counter(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(os.environ["FAULTY_LIBRARY"]), f"faulty_{name}")


def treat_lavapipe_as_hardware():
    """By itself Calotype never chooses a software GPU."""
    adapters._KINDS["CPU"] = "integrated"


def small_job(model=None, **changes):
    fields = {"prompt": "a cat", "seed": 1, "steps": 2, "size": (32, 32), "device": "gpu"}
    return Request(model=model or models.checkpoint("sd1"), **(fields | changes))


def generate(engine, request):
    """The picture, and how often the device was started again."""
    events = list(engine.generate(request))
    notices = [event.text for event in events if isinstance(event, NoticeEvent)]
    assert not any("not used" in text or "goes on with" in text for text in notices), notices
    pictures = [event.pixels for event in events if isinstance(event, ImageEvent)]
    return pictures[-1], sum("started again" in text for text in notices)


def resets(kernels):
    request, moments, due = small_job(kernels=kernels), counter("moments"), counter("reset_moment")
    chance, survived = random.Random(0), 0
    with Engine() as engine:
        expected, _ = generate(engine, request)
        engine.unload()
        first = moments.value
        generate(engine, request)
        length, allocations = moments.value - first, counter("allocations").value
        while survived < RESETS:
            engine.unload()  # so that a reset can also strike while weights load
            due.value = moments.value + chance.randint(1, length)
            pixels, restarts = generate(engine, request)
            struck, due.value = moments.value >= due.value, 0
            assert np.array_equal(pixels, expected)
            assert restarts <= struck  # one at the very end shows only in the next job
            survived += restarts
            gc.collect()  # Dawn aborts here, if a lost device can be collected
        assert counter("allocations").value < 2 * allocations, "lost devices keep their memory"
    return f"the same picture after each of {survived} resets, among about {length} moments"


def pinning_from_the_start():
    os.environ["FAULTY_PINNING"] = "1"
    with Engine() as engine:
        _, restarts = generate(engine, small_job())
    assert (counter("refusals").value, restarts) == (0, 0)
    return "refused in the first try, and never asked for again"


def pinning_while_streaming():
    device._SHARED_MEMORY_FEATURES.clear()  # as on a card with memory of its own
    request = small_job(flow_models.model("flux1", wide=True), steps=3)
    with Engine() as engine:
        request = replace(request, memory=engine.forecast(request).stages[1].weights // 2)
        expected, _ = generate(engine, request)
        engine.unload()
        os.environ["FAULTY_PINNING"] = "1"
        outcomes = [generate(engine, request) for _ in range(2)]
    assert all(np.array_equal(pixels, expected) for pixels, _ in outcomes)
    assert (counter("refusals").value, [restarts for _, restarts in outcomes]) == (1, [1, 0])
    return "one refusal, one reset and the same pictures"


def refused_opening():
    """As when another program has the card to itself for a while."""
    treat_lavapipe_as_hardware()
    os.environ["FAULTY_OPENING"] = "1"
    with Engine() as engine:
        events = list(engine.generate(small_job(device="auto")))
    notices = [event.text for event in events if isinstance(event, NoticeEvent)]
    refusals = [text for text in notices if text.endswith("the driver could not open the GPU.")]
    assert len(refusals) == 3, notices
    assert any(isinstance(event, ImageEvent) for event in events)
    del os.environ["FAULTY_OPENING"]
    assert gpu_troubles() == []
    with Engine() as engine:
        generate(engine, small_job())
    return "the job ran on the CPU and said why, and the next engine used the GPU"


def open_window():
    from PySide6.QtWidgets import QApplication

    from tests.app.driver import Driver

    treat_lavapipe_as_hardware()
    log.start()
    QApplication.instance() or QApplication([])
    return Driver()


def prepare_window():
    from tests.app.homes import prepare_home

    prepare_home(small_job(device="auto"))


def crashing_compiler():
    os.environ["FAULTY_COMPILER"] = "all"
    prepare_window()
    for _ in range(2):
        window = open_window()
        window.generate()
        window.close()
    troubles = gpu_troubles()
    assert len(troubles) == 3 and all("first try crashed" in text for text in troubles), troubles
    assert log.last_lines(10_000).count("Trying the") == 3, "the second start tried them again"
    return "all three paths crashed once each, and the window generated on the CPU"


def doomed_window():
    """Its path has passed the first try, and crashes on a later kernel."""
    window = open_window()
    os.environ["FAULTY_COMPILER"] = "matrix"
    window.generate()


def death():
    prepare_window()
    command = [sys.executable, "-c", "from rigs.faults import doomed_window; doomed_window()"]
    assert subprocess.run(command).returncode == -signal.SIGSEGV
    os.environ["FAULTY_COMPILER"] = "matrix"
    window = open_window()
    assert "crashed (segmentation fault)" in window.notice, window.notice
    assert len(window.pictures()) == 1, "the queue was not resumed"
    window.close()
    assert "Using the portable kernels" in log.last_lines(10_000)
    try_gpus_again()
    assert gpu_troubles() == []
    return "the next start said so, and finished the queue on the portable kernels"


def mixed_jobs():
    """Models, LoRAs, sizes, prompts, limits and paths come and go."""
    chance = random.Random(0)
    files = [models.checkpoint("sd1"), models.checkpoint("sdxl"), flow_models.model("flux1")]
    for number in itertools.count():
        request = small_job(
            chance.choice(files),
            prompt=f"cat number {number}",
            steps=chance.choice((1, 2)),
            size=(chance.choice((32, 48, 64)), chance.choice((32, 48))),
            kernels=("matrix", "portable")[number // 10 % 2],
            memory=(None, None, 6 << 20)[number // 5 % 3],
            vae_tiling=chance.choice(("auto", "on")),
        )
        if number % 8 == 0:
            request = replace(request, model=None, size=(32, 32), prompt="hills <lora:neon:1>")
        yield request


def leaks():
    sizes, kernels = [], []
    with Engine() as engine:
        for number, request in zip(range(1, JOBS + 1), mixed_jobs(), strict=False):
            _, restarts = generate(engine, request)
            assert not restarts
            if number % JOBS_A_READING == 0:
                engine.unload()
                gc.collect()
                sizes.append(psutil.Process().memory_info().rss)
                kernels.append(sum(len(each._pipelines) for each in device._open.values()))
    course = f"MiB after every {JOBS_A_READING}: {[s >> 20 for s in sizes]}; kernels: {kernels}"
    half = len(sizes) // 2
    assert max(sizes[half:]) - max(sizes[:half]) < MOST_GROWTH, course
    return f"{JOBS} jobs. {course}"


SCENARIOS = {
    "resets-matrix": partial(resets, "matrix"),
    "resets-portable": partial(resets, "portable"),
    "pinning-from-the-start": pinning_from_the_start,
    "pinning-while-streaming": pinning_while_streaming,
    "refused-opening": refused_opening,
    "crashing-compiler": crashing_compiler,
    "death": death,
    "leaks": leaks,
}

if __name__ == "__main__":
    print(SCENARIOS[sys.argv[1]]())

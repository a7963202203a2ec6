"""Full-size jobs under memory limits, and with a LoRA: their pictures, peaks and times.

python -m benchmarks.limits FOLDER [FAMILY ...]
"""

import argparse
import statistics
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.files import MIB, heading, job, psnr, row, write_models
from benchmarks.shapes import random_lora
from calotype import Engine, Request
from calotype.benchmark.subjects import SUBJECTS
from calotype.errors import Cancelled
from calotype.events import ImageEvent, MemoryEvent, StepEvent
from calotype.formats.writers import write_safetensors
from calotype.request import Lora
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Bytes

_CAPS = {"sd1": 1024, "sdxl": 1536, "flux2-klein": 1536, "z-image": 2048, "flux1": 1024}


@dataclass(frozen=True)
class Outcome:
    pixels: Bytes
    step: float  # the median once streamed weights are pinned
    decode: float
    memory: MemoryEvent
    driver: int  # the most that the driver counted, above what it counted before


def in_use(engine: Engine) -> int:
    use = engine.memory()
    return use.device + use.other_programs


def observe(engine: Engine, request: Request) -> Outcome:
    idle, highest, steps = in_use(engine), 0, []
    for event in engine.generate(request):
        if isinstance(event, StepEvent):
            steps.append(event.seconds)
        elif isinstance(event, MemoryEvent):
            memory, highest = event, max(highest, in_use(engine))
        elif isinstance(event, ImageEvent):
            image = event
    step = statistics.median(steps[3:] or steps)
    return Outcome(image.pixels, step, image.seconds["decode"], memory, highest - idle)


def under_limits(engine: Engine, family: str, request: Request) -> None:
    cap = _CAPS.get(family, 2048)
    variants = {
        "no limit": request,
        "tiled": replace(request, vae_tiling="on"),
        f"{cap} MiB": replace(request, memory=cap * MIB),
        "buffers of 128 MiB": replace(request, max_buffer=128 * MIB),
    }
    plain = None
    for name, variant in variants.items():
        engine.unload()
        outcome = observe(engine, variant)
        plain = plain or outcome
        sizes = outcome.memory.forecast.peak_bytes, outcome.memory.peak_bytes, outcome.driver
        row(
            f"{SUBJECTS[family].title}, {name}",
            *(f"{size / MIB:.0f}" for size in sizes),
            f"{outcome.step * 1e3:.0f}",
            f"{outcome.decode * 1e3:.0f}",
            np.abs(outcome.pixels.astype(int) - plain.pixels).max(),
            f"{psnr(outcome.pixels, plain.pixels):.0f}",
        )


def stop_delay(engine: Engine, request: Request) -> float:
    """The longest of several, at different moments of a loaded job."""
    delays = []
    for wait in (0.15, 0.3, 0.45, 0.6):
        start = time.perf_counter()
        threading.Timer(wait, engine.stop).start()
        with suppress(Cancelled):
            list(engine.generate(replace(request, steps=100)))
        delays.append(time.perf_counter() - start - wait)
    return max(delays)


def lora_costs(engine: Engine, folder: Path, family: str, request: Request) -> None:
    path = write_safetensors(folder / "lora.safetensors", random_lora(SUBJECTS[family].model(), 32))
    heading(SUBJECTS[family].title, "ms")
    row("A step", f"{observe(engine, request).step * 1e3:.0f}")
    row("Stop", f"{stop_delay(engine, request) * 1e3:.0f}")

    def with_lora(strength: float, steps: int) -> tuple[float, float]:
        start = time.perf_counter()
        outcome = observe(engine, replace(request, loras=(Lora(path, strength),), steps=steps))
        return outcome.step, time.perf_counter() - start

    row("A step with a rank-32 LoRA on every linear layer", f"{with_lora(0.2, 7)[0] * 1e3:.0f}")
    pairs = [[with_lora(tenths / 10, 1)[1] for _ in range(2)] for tenths in range(3, 8)]
    new, again = np.median(pairs, axis=0)
    row("A one-step job with a new strength", f"{new * 1e3:.0f}")
    row("The same job again", f"{again * 1e3:.0f}")


def large_decode(side: int) -> None:
    model, runtime = SUBJECTS["sdxl"].model(), Runtime()
    latent = np.random.default_rng(0).standard_normal(model.latent_shape(side, side), np.float32)
    decoder, pictures = model.decoder(latent.shape), []
    heading(f"{side}² decode, tiling", "Working, MiB", "Preparing, ms", "ms", "Largest difference")
    for tiling in ("off", "on"):
        start = time.perf_counter()
        runtime.begin(runtime.plan([Stage("decode", [decoder.graph], tiling=tiling)]))
        runtime.prepare(decoder.graph)
        prepared = time.perf_counter()
        pictures.append(np.rint(decoder.apply(runtime.run, latent) * 255))
        times = (f"{t * 1e3:.0f}" for t in (prepared - start, time.perf_counter() - prepared))
        difference = np.abs(pictures[-1] - pictures[0]).max()
        row(tiling, f"{runtime.usage().working / MIB:.0f}", *times, f"{difference:.0f}")
    runtime.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files")
    parser.add_argument("families", nargs="*", default=list(_CAPS))
    args = parser.parse_args()
    write_models(args.folder, args.families)
    requests = {
        family: Request(**job(args.folder, family) | {"steps": 7}) for family in args.families
    }
    with Engine() as engine:
        observe(engine, Request(prompt="hills", steps=1))  # opens the device
        sizes = "Forecast, MiB", "Ledger", "Driver"
        heading("Job", *sizes, "Step, ms", "Decode, ms", "Largest difference", "PSNR")
        for family, request in requests.items():
            under_limits(engine, family, request)
        if "flux1" in requests:
            lora_costs(engine, args.folder, "flux1", requests["flux1"])
    large_decode(2048)


if __name__ == "__main__":
    main()

"""An SD1.5 step with CFG at 512² without a GPU: the numpy path beside PyTorch in f32.

    python -m benchmarks.cpu_step FOLDER [--steps N] [--only calotype|pytorch] [--lock SECONDS]

Both use as many cores as OMP_NUM_THREADS allows. Each time is the best of its steps. Calotype reads
a 2 GB file of random F16 weights, which is written in FOLDER. PyTorch needs 4 GB of RAM.

`--lock` runs further steps while py-spy looks from outside, at random moments, whether a thread
holds the interpreter's lock. On one core, that share is the part of a step which more cores cannot
shorten. It needs `pip install py-spy` and the right to trace a process.
"""

import argparse
import os
import re
import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_info

from benchmarks.files import heading, job, row, write_models
from calotype import Engine, Request, StageEvent, StepEvent

_LOOKS_A_SECOND = 500
_MANY_STEPS = 100


def calotype_steps(folder: Path, steps: int) -> Iterator[None]:
    """Yields before the first step, and after each."""
    write_models(folder, ["sd1"])
    with Engine() as engine:
        for event in engine.generate(
            Request(**job(folder, "sd1") | {"steps": steps}, device="cpu")
        ):
            if isinstance(event, StepEvent) or event == StageEvent("denoise"):
                yield
            if isinstance(event, StepEvent) and event.step == steps:
                return


def pytorch_steps(_: Path, steps: int) -> Iterator[None]:
    import diffusers
    import torch

    unet = diffusers.UNet2DConditionModel(cross_attention_dim=768)
    latent, text = torch.randn(2, 4, 64, 64), torch.randn(2, 77, 768)
    yield
    for _step in range(steps):
        with torch.inference_mode():
            unet(latent, 500, text)
        yield


def lock_share(folder: Path, seconds: int) -> float:
    """A look that fails has met a changing stack, so it counts as held."""
    steps = calotype_steps(folder, _MANY_STEPS)
    next(steps), next(steps)  # the first step also reads the prompt's keys and touches memory
    with TemporaryDirectory() as scratch:
        command = ["py-spy", "record", "--gil", "--nonblocking", f"--pid={os.getpid()}"]
        command += [f"--rate={_LOOKS_A_SECOND}", f"--duration={seconds}", f"--output={scratch}/out"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
            while spy.poll() is None:
                next(steps)
            report = spy.communicate()[0]
    if not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", report)):
        raise SystemExit(f"py-spy failed. {report}")
    return sum(map(int, counts.groups())) / (_LOOKS_A_SECOND * seconds)


def main() -> None:
    programs = {"calotype": calotype_steps, "pytorch": pytorch_steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--only", choices=programs)
    parser.add_argument("--lock", type=int, metavar="SECONDS")
    args = parser.parse_args()
    for blas in (library for library in threadpool_info() if library["user_api"] == "blas"):
        print(*(f"{key} {blas.get(key)}" for key in ("prefix", "architecture", "num_threads")))
    heading("SD1.5 step", "Seconds", "Processor, s")
    for name in [args.only] if args.only else programs:
        steps = programs[name](args.folder, args.steps)
        marks = [(time.perf_counter(), time.process_time()) for _ in steps]
        row(name, *(f"{min(b[n] - a[n] for a, b in pairwise(marks)):.1f}" for n in (0, 1)))
    if args.lock:
        share = lock_share(args.folder, args.lock)
        print(f"\nThe numpy path holds the lock for {share:.1%} of the time.")


if __name__ == "__main__":
    main()

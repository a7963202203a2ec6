"""An SD1.5 step with CFG at 512² without a GPU: the numpy path beside PyTorch in f32.

    python -m benchmarks.cpu_step FOLDER [--steps N] [--only calotype|pytorch]

Both use as many cores as OMP_NUM_THREADS allows. Each time is the best of its steps. Calotype reads
a 2 GB file of random F16 weights, which is written in FOLDER. PyTorch needs 4 GB of RAM.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.files import heading, job, row, write_models
from calotype import Engine, Request, StageEvent, StepEvent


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


def main() -> None:
    programs = {"calotype": calotype_steps, "pytorch": pytorch_steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--only", choices=programs)
    args = parser.parse_args()
    heading("SD1.5 step", "Seconds", "Processor, s")
    for name in [args.only] if args.only else programs:
        steps = programs[name](args.folder, args.steps)
        marks = [(time.perf_counter(), time.process_time()) for _ in steps]
        row(name, *(f"{min(b[n] - a[n] for a, b in pairwise(marks)):.1f}" for n in (0, 1)))


if __name__ == "__main__":
    main()

"""What LoRAs and a small GPU cost a step. It needs no model files.

python -m benchmarks.steps
"""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from benchmarks.files import heading, row
from benchmarks.shapes import random_lora
from calotype.adapters.lora import LoraStack, open_lora
from calotype.benchmark.measure import Timing, measure
from calotype.benchmark.subjects import SUBJECTS
from calotype.compiler.eight_bit import Precision
from calotype.formats import TensorFile
from calotype.runtime import Runtime

_RANKS = (32, 16, 24)
#: MiB in which each family stays resident, but has no room to keep its merged weights.
_TIGHT = {"sdxl": 8192, "flux2-klein": 5120}
_STREAMED: list[tuple[str, Precision, int]] = [  # in that many MiB
    ("krea2", "auto", 6144),
    ("flux1", "exact", 1024),
    ("sdxl", "exact", 1536),
]


def our_times(
    runtime: Runtime,
    family: str,
    precision: Precision = "auto",
    *,
    works: Collection[str] = ("step",),
    encoding: str = "Q4_0",
    loras: int = 0,
) -> dict[str, Timing]:
    """The LoRAs change every linear layer of the denoiser."""
    subject, repeats = SUBJECTS[family], 1 if runtime.path == "cpu" else 5
    model = subject.model(encoding)
    files = (TensorFile(Path(f"{rank}"), random_lora(model, rank)) for rank in _RANKS[:loras])
    applied = LoraStack().apply(model, [(open_lora(file), 0.1, None) for file in files])
    applied.activate()
    options = {"cfg": subject.cfg, "repeats": repeats, "precision": precision, "works": works}
    return measure(runtime, applied.model, subject.side, **options)


def with_loras() -> None:
    heading("Step", "Plain, ms", "With one LoRA, times that", "With three", "Working, MB")
    for family, tight in _TIGHT.items():
        for memory in (None, tight):
            with closing(Runtime("gpu", memory=memory and memory << 20)) as runtime:
                plain, *others = (our_times(runtime, family, loras=n)["step"] for n in (0, 1, 3))
            title = SUBJECTS[family].title + (f" in {memory} MiB" if memory else "")
            ratios = (f"{each.seconds / plain.seconds:.2f}" for each in others)
            row(title, f"{plain.seconds * 1e3:.1f}", *ratios, others[0].memory.working // 10**6)


def streamed() -> None:
    heading("Streamed step", "ms", "With all memory", "Ratio", "Streamed, MB")
    for family, precision, mebibytes in _STREAMED:
        steps = []
        for memory in (mebibytes << 20, None):
            with closing(Runtime("gpu", memory=memory)) as runtime:
                steps.append(our_times(runtime, family, precision)["step"])
        times = (f"{step.seconds * 1e3:.1f}" for step in steps)
        ratio, megabytes = steps[0].seconds / steps[1].seconds, steps[0].memory.streamed // 10**6
        title = f"{SUBJECTS[family].title}, {precision}, in {mebibytes} MiB"
        row(title, *times, f"{ratio:.2f}", megabytes)


if __name__ == "__main__":
    with_loras()
    streamed()

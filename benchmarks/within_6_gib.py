"""The newer families at 1024² under a cap of 6 GiB, making a picture and editing one.

python -m benchmarks.within_6_gib FOLDER [FAMILY ...]

The random Q4_0 files of all the families take about 60 GB. `flux1` stands for Kontext.
"""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.files import GIB, MIB, PROMPT, heading, row, write_models
from benchmarks.shapes import qwen3_vision_shapes, qwen25_vision_shapes
from calotype import Engine, Request
from calotype.benchmark.flow_shapes import flux1_shapes
from calotype.benchmark.subjects import SUBJECTS, random_tensors
from calotype.events import ImageEvent, MemoryEvent, StepEvent
from calotype.formats.writers import write_gguf
from calotype.models import names
from calotype.models.text import qwen3_parts, qwen25_parts, qwen_tower
from calotype.networks.qwen_vision import PATCH_KERNEL

CAP, SIDE, STEPS = 6 * GIB, 1024, 4
_FAMILIES = ("anima", "krea2", "flux3-klein", "flux1", "qwen-image-2.1", "qwen-image")


def mmproj(folder: Path, encoder: str) -> Path:
    """The encoder's vision tower, as llama.cpp stores it."""
    path, is_qwen3 = folder / f"mmproj-{encoder}.gguf", encoder == qwen3_parts.VL
    if path.exists():
        return path
    layout = qwen3_vision_shapes() if is_qwen3 else qwen25_vision_shapes()
    outputs, colours, _, *window = layout.pop(qwen3_parts.VISION + PATCH_KERNEL)
    frames = dict.fromkeys(qwen_tower.FRAME_KERNELS, (outputs, colours, *window))
    tensors = random_tensors(path.name, layout | frames)
    table = qwen_tower.llama_cpp(encoder, qwen_tower.TAPPED[27], fused=True)
    write_gguf(path, {a.name: tensors[a.target] for a in names.aliases(table, tensors)})
    return path


def jobs(folder: Path, family: str, reference: Path) -> Iterator[tuple[str, Request]]:
    subject = SUBJECTS[family]
    model, *parts = (folder / name for name in subject.files)
    making = Request(
        prompt=PROMPT,
        model=model,
        parts=tuple(parts),
        size=(SIDE, SIDE),
        steps=STEPS,
        seed=7,
        memory=CAP,
    )
    editing = replace(making, references=(reference,))
    if family == "flux1":
        if not (kontext := folder / "flux1-kontext.gguf").exists():
            write_gguf(kontext, random_tensors(kontext.name, flux1_shapes(guidance=True), "Q4_0"))
        yield "FLUX.1 Kontext", replace(editing, model=kontext)
        return
    yield subject.title, making
    if family == "flux3-klein":
        yield subject.title, editing
    elif family == "qwen-image-2.1":
        yield subject.title, replace(editing, parts=(*parts, mmproj(folder, qwen3_parts.VL)))
    elif family == "qwen-image":
        if not (editor := folder / "qwen-image-edit-2511.gguf").exists():
            editor.hardlink_to(model)  # only the name tells them apart
        parts.append(mmproj(folder, qwen25_parts.KIND))
        yield "Qwen-Image Edit 2511", replace(editing, model=editor, parts=tuple(parts))


def measure(engine: Engine, title: str, request: Request) -> None:
    steps = []
    for event in engine.generate(request):
        if isinstance(event, StepEvent):
            steps.append(event.seconds)
        elif isinstance(event, MemoryEvent):
            memory = event
        elif isinstance(event, ImageEvent):
            cfg = event.request.cfg
    peaks = (f"{peak / MIB:,.1f}" for peak in (memory.forecast.peak_bytes, memory.peak_bytes))
    # The second step pins the streamed weights.
    times = (f"{seconds:.2f}" for seconds in (*steps[:2], statistics.median(steps[2:])))
    row(title, len(request.references), f"{cfg:g}", memory.forecast.verdict, *peaks, *times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=list(_FAMILIES))
    args = parser.parse_args()
    write_models(args.folder, args.families)
    reference = args.folder / "reference.png"
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(noise).resize((SIDE, SIDE)).save(reference)
    peaks = "Forecast, MiB", "Ledger, MiB"
    heading("Model", "References", "CFG", "Verdict", *peaks, "First step, s", "Second", "Later")
    with Engine() as engine:
        for family in args.families:
            for title, request in jobs(args.folder, family, reference):
                measure(engine, title, request)


if __name__ == "__main__":
    main()

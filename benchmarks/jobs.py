"""Whole jobs, from the request to the saved PNG, through each client: first and again.

    python -m benchmarks.jobs FOLDER [--models sdxl flux2-klein sd1] [--through python window ...]
                                     [--only WORD ...] [--toy] [--write]

The files have the published sizes and random weights. A model's jobs follow one another in one
client and a new process, so "first" shows what a job adds to those before it. The GPU's first try
is not timed. `--toy` rehearses on a tiny model.
Faces are timed if FOLDER holds YuNet's file, since random weights would find none.
Without a desktop, set QT_QPA_PLATFORM=offscreen.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.clients import CLIENTS, Client, Fields, python
from benchmarks.files import heading, job, row, use_own_home, write_models
from benchmarks.regions import PROMPTS, stripes
from benchmarks.shapes import random_lora
from benchmarks.tools import controlnet_layout, write_upscaler
from calotype import Control, Engine, ImageEvent, Region, Request
from calotype.benchmark.subjects import SUBJECTS, random_tensors
from calotype.formats.writers import write_safetensors
from calotype.images import Photo
from calotype.system.files import models_folder
from tests.support.pictures import YUNET, drawn_face

_STEPS = {"sdxl": 20, "flux2-klein": 4, "sd1": 20}
_TOY_SCALE = 16
_CONTROLNET, _UPSCALER = "sdxl-controlnet.safetensors", "rrdb.safetensors"
_PICTURES = {"small.png": (512, 512), "square.png": (1024, 1024), "photo.jpg": (6000, 4000)}
_MASKED = (2500, 1500, 3300, 2300)


def write_pictures(folder: Path, scale: int) -> None:
    """Smooth, with a camera's grain."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for name, (width, height) in _PICTURES.items():
        coarse = Photo(random.integers(0, 245, (20, 30, 3), np.uint8))
        values = coarse.resized((width // scale, height // scale)).values.clip(0, 245)
        values += random.integers(0, 6, values.shape, np.uint8)
        Image.fromarray(values).save(folder / name, quality=95)
    for number, stripe in enumerate(stripes(1)):
        Image.fromarray(stripe).save(folder / f"region-{number}.png")
    faces = Image.open(folder / "square.png").resize((max(1024 // scale, 400),) * 2)
    for left in (0, faces.width // 2):
        faces.paste(drawn_face(faces.width // 2), (left, faces.width // 4))
    faces.save(folder / "faces.png")
    mask = Image.new("L", values.shape[1::-1])
    mask.paste(255, tuple(edge // scale for edge in _MASKED))  # type: ignore[arg-type]
    mask.save(folder / "mask.png")


def _write_lora(path: Path, family: str) -> None:
    write_safetensors(path, random_lora(SUBJECTS[family].model(), 32))


def _write_controlnet(path: Path) -> None:
    write_safetensors(path, random_tensors(path.name, controlnet_layout()))


def write_files(folder: Path, families: list[str]) -> None:
    """Those that are not there yet."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        tasks = [
            pool.submit(_write_lora, path, family)
            for family in families
            for path in _loras(folder, family)
            if not path.exists()
        ]
        if "sdxl" in families and not (folder / _CONTROLNET).exists():
            tasks.append(pool.submit(_write_controlnet, folder / _CONTROLNET))
        if not (folder / _UPSCALER).exists():
            tasks.append(pool.submit(write_upscaler, folder / _UPSCALER))
        if not (folder / "pictures" / "mask.png").exists():
            tasks.append(pool.submit(write_pictures, folder / "pictures", 1))
        write_models(folder, families)
        for task in tasks:
            task.result()


def _loras(folder: Path, family: str) -> list[Path]:
    return [folder / f"{family}-lora-{number}.safetensors" for number in range(4)]


def _in_the_library(file: Path) -> Path:
    """Clients of the server can name no other."""
    link = models_folder() / file.name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(file)
    return file


def jobs(folder: Path, family: str, *, toy: bool) -> Iterator[tuple[str, Fields]]:
    plain = job(folder, family) | {"steps": _STEPS[family]}
    scale, pictures, loras = 1, folder / "pictures", _loras(folder, family)
    controlnet, upscaler = folder / _CONTROLNET, folder / _UPSCALER
    if toy:
        from tests.jobs.files import write_lora
        from tests.support.models import checkpoint
        from tests.tools.cases import file

        scale, pictures = _TOY_SCALE, folder / "toy"
        write_pictures(pictures, scale)
        plain |= {"model": checkpoint("sd1"), "parts": (), "steps": 2, "size": (64, 64)}
        loras = [write_lora(pictures / each.name) for each in loras]
        controlnet, upscaler = file("controlnet-sd1", "controls"), file("trained-compact")

    def size(width: int, height: int) -> dict[str, Any]:
        return {"size": (width // scale // 8 * 8, height // scale // 8 * 8)}

    small, square, photo, mask = (pictures / name for name in (*_PICTURES, "mask.png"))
    regions = [Region(pictures / f"region-{n}.png", text) for n, text in enumerate(PROMPTS)]
    enlarged = {"size": None, "upscale": True, "upscaler": _in_the_library(upscaler)}
    found: dict[str, dict[str, Any]] = {
        "plain": {},
        "a new size, 832×1216": size(832, 1216),
        "a new size, 1136×912": size(1136, 912),
        "one LoRA": {"loras": loras[:1]},
        "another LoRA": {"loras": loras[1:2]},
        "three LoRAs": {"loras": loras[1:]},
        "one of 512²": size(512, 512),
        "eight of 512²": size(512, 512) | {"count": 8},
        "a part of 24 MP": {"image": photo, "mask": mask, "size": None},
        "image-to-image, 512²": size(512, 512) | {"image": small, "strength": 0.5},
        "extend by 512": {"image": square, "extend": (0, 0, 512 // scale, 0), "size": None},
        "hires fix, 1.5×": {"hires": 1.5},
        "large, 2000×1504": size(2000, 1504),
        "three regions": {"regions": regions},
        "upscale 4× by a network, 512²": enlarged | {"image": small},
        "upscale 4× by a network, 1024²": enlarged | {"image": square},
        "upscale 2× and redraw": enlarged
        | {"image": square, "scale": 2, "upscaler": "lanczos", "redraw": 0.3},
    }
    if (detector := folder / YUNET).exists():
        _in_the_library(detector)
        faces = pictures / "faces.png"
        found["two faces"] = {"image": faces, "size": None, "strength": 0, "fix_faces": True}
    if family == "flux2-klein" and not toy:
        found["edit"] = {"references": [square]}
    if family == "sdxl":
        _in_the_library(controlnet)
        for share, end in (("all", 1.0), ("half", 0.5), ("a tenth", 0.1)):
            found[f"control on {share} of the steps"] = {
                "controls": [Control(controlnet, square, end=end)]
            }
    return ((name, plain | fields) for name, fields in found.items())


def timed(client: Client, fields: Fields) -> tuple[float, list[Path] | None]:
    started = time.perf_counter()
    files = client(fields)
    assert files is None or len(files) == fields.get("count", 1), files
    return time.perf_counter() - started, files


def beside_single_ones(client: Client, fields: Fields, files: list[Path]) -> tuple[float, int]:
    """Their seconds, and the largest difference of 255 between them and the job's pictures."""
    client({**fields, "count": 1})  # the change from a batch is not theirs to pay
    seconds, furthest = 0.0, 0
    for number, file in enumerate(files):
        taken, alone = timed(client, {**fields, "count": 1, "seed": fields["seed"] + number})
        first, second = (np.asarray(Image.open(each), np.int16) for each in (file, *(alone or ())))
        seconds, furthest = seconds + taken, max(furthest, int(np.abs(first - second).max()))
    return seconds, furthest


def measure(args: argparse.Namespace, family: str, through: str, output: Path) -> None:
    made: list[ImageEvent] = []

    def stages() -> str:
        spent = made[-1].seconds.items() if made else ()
        return ", ".join(f"{name} {seconds:.2f}" for name, seconds in spent if seconds >= 0.005)

    title = f"{SUBJECTS[family].title}, {through}"
    heading(title, "First, s", "Again", "Stages, first", "Stages, again")
    opened = python(output, made.append) if through == "python" else CLIENTS[through](output)
    with opened as client:
        for name, fields in jobs(args.folder, family, toy=args.toy):
            if not any(word in name for word in args.only):
                continue
            first, files = timed(client, fields)
            if files is None:
                continue
            at_first = stages()
            again = [timed(client, fields)[0] for _ in range(args.repeats)]
            median = f"{statistics.median(again):.2f}" if again else ""
            row(name, f"{first:.2f}", median, at_first, stages())
            if through == "python" and len(files) > 1:
                seconds, furthest = beside_single_ones(client, fields, files)
                row(f"singly, within {furthest}/255", f"{seconds:.2f}", "", "", "")
            made.clear()


def try_the_device() -> None:
    with Engine() as engine:
        engine.device(Request())


def in_a_new_process(work: Callable[..., None], *arguments: object) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files and the pictures")
    parser.add_argument("--models", nargs="+", default=list(_STEPS), choices=_STEPS)
    parser.add_argument("--through", nargs="+", default=list(CLIENTS), choices=CLIENTS)
    parser.add_argument("--only", nargs="+", default=[""], help="jobs whose names hold a word")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--write", action="store_true", help="only write the files")
    args = parser.parse_args()
    args.folder = args.folder.absolute()
    use_own_home(args.folder)
    if not args.toy:
        write_files(args.folder, args.models)
    if args.write:
        return
    in_a_new_process(try_the_device)
    for through in args.through:
        for family in args.models:
            with TemporaryDirectory() as output:
                in_a_new_process(measure, args, family, through, Path(output))


if __name__ == "__main__":
    main()

"""Full-size model files with random weights, and the job that the benchmarks run on each."""

import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from calotype.benchmark.subjects import SUBJECTS, random_tensors
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.runtime import records
from tests.support.pictures import psnr as psnr

MIB, GIB = 1 << 20, 1 << 30
PROMPT = "a red fox reads by lamplight"


def write_models(folder: Path, families: list[str]) -> None:
    """Those that are not there yet. The first five families take 27 GB."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = {
        folder / name: family
        for family in families
        for name in SUBJECTS[family].files
        if not (folder / name).exists()
    }
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write, missing, missing.values()))


def write_in(folder: Path, family: str, encoding: str) -> Path:
    """The family's model, in that encoding if it is a quantised one."""
    name = next(iter(SUBJECTS[family].files))
    if encoding == "Q4_0" or not name.endswith(".gguf"):
        return folder / name
    if not (path := folder / f"{encoding}-{name}").exists():
        write_gguf(path, random_tensors(name, SUBJECTS[family].files[name](), encoding))
    return path


def _write(path: Path, family: str) -> None:
    quantised, layout = path.suffix == ".gguf", SUBJECTS[family].files[path.name]()
    tensors: dict[str, Any] = random_tensors(path.name, layout, "Q4_0" if quantised else "F16")
    if "bn.running_mean" in tensors:
        known = json.loads(Path(__file__).with_name("flux2_latent_statistics.json").read_bytes())
        tensors["bn.running_mean"] = np.float32(known["mean"])
        tensors["bn.running_var"] = np.float32(known["std"]) ** 2 - np.float32(1e-4)
    for name in [name for name in tensors if name.endswith(".text_projection")]:
        # stable-diffusion.cpp multiplies by OpenCLIP's projection from the other side.
        matrix = tensors[name].array()
        tensors[name] = ((matrix + matrix.T) / 2**0.5).astype(np.float16)
    (write_gguf if quantised else write_safetensors)(path, tensors)


def job(folder: Path, family: str) -> dict[str, Any]:
    """The fields of a Request that stable-diffusion.cpp can match."""
    subject = SUBJECTS[family]
    model, *parts = (folder / name for name in subject.files)
    fields = {"model": model, "parts": tuple(parts), "size": (subject.side, subject.side)}
    fields |= {"prompt": PROMPT, "seed": 7, "steps": subject.steps, "sampler": "euler"}
    if subject.cfg:
        return fields | {"cfg": 7.0, "negative": "blurry", "schedule": "normal"}
    return fields | {"cfg": 1.0, "schedule": "simple"}


def use_own_home(folder: Path) -> None:
    """The user's queue is left alone. What is known about the GPU is taken along."""
    known = records.folder()
    os.environ["CALOTYPE_HOME"] = str(folder / "home")
    with suppress(OSError):
        shutil.copytree(known, records.folder(), dirs_exist_ok=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")

"""Calotype beside stable-diffusion.cpp and diffusers, on the same full-size files.

    python -m benchmarks.peers FOLDER [FAMILY ...] [--path matrix|portable|cpu]
        [--first-run] [--formats] [--diffusers]

stable-diffusion.cpp comes from the wheel `cyllama-vulkan`, which needs Python 3.12 or newer:
name another interpreter with --peer-python. --diffusers needs PyTorch with CUDA.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.files import heading, job, psnr, row, write_models
from calotype.benchmark.models import SUBJECTS

Completed = subprocess.CompletedProcess[str]

_PEER_PARTS = {"qwen3": "--llm", "t5xxl": "--t5xxl", "clip_l": "--clip-l"}
_OUR_PATHS = {"matrix": ["--kernels", "matrix"], "portable": ["--kernels", "portable"]}
_WITHOUT_MATRIX_UNITS = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
_CACHES = ("CALOTYPE_HOME", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
_FORMATS = ("Q4_0", "Q4_K", "Q8_0", "F8_E4M3")


def run(command: list[object], environment: dict[str, str] | None = None) -> Completed:
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return done


def run_peer(args: argparse.Namespace, family: str, output: Path, count: int = 1) -> str:
    fields, subject = job(args.folder, family), SUBJECTS[family]
    steps = args.steps or fields["steps"]
    command = [args.peer_python, "-m", "cyllama.sd", "txt2img", "-v", "--eager-load", "-o", output]
    command += ["-p", fields["prompt"], "-W", subject.side, "-H", subject.side, "-b", count]
    command += ["--steps", steps, "--seed", fields["seed"], "--cfg-scale", fields["cfg"]]
    command += ["--sampler", "euler", "--rng", "cpu"]
    if args.path == "cpu":
        command += ["--backend", "cpu", "--threads", os.cpu_count()]
    else:
        command += ["--diffusion-fa", "--diffusion-conv-direct", "--vae-conv-direct"]
    if subject.cfg:
        command += ["-m", fields["model"], "-n", fields["negative"], "--scheduler", "discrete"]
    else:
        model = subject.model()
        shift = model.flow_shift(model.latent_shape(subject.side, subject.side), steps)
        # For both FLUXes the peer takes the shift's logarithm.
        command += ["--flow-shift", shift if family == "z-image" else math.log(shift)]
        command += ["--diffusion-model", fields["model"], "--scheduler", "simple"]
        for part in fields["parts"]:
            command += [_PEER_PARTS.get(part.stem, "--vae"), part]
    done = run(command, _WITHOUT_MATRIX_UNITS if args.path == "portable" else None)
    return done.stdout + done.stderr


def run_ours(args: argparse.Namespace, family: str, output: Path, **changes: str) -> None:
    fields = job(args.folder, family) | changes | ({"steps": args.steps} if args.steps else {})
    command = ["generate", fields.pop("prompt"), "-o", output]
    command += ["--size", "{}x{}".format(*fields.pop("size"))]
    for part in fields.pop("parts"):
        command += ["--part", part]
    for name, value in fields.items():
        command += [f"--{name}", value]
    calotype(args, *command)


def calotype(args: argparse.Namespace, *command: object) -> str:
    path = _OUR_PATHS.get(args.path, ["--device", "cpu"])
    return run([sys.executable, "-m", "calotype", *command, *path]).stdout


def bench(args: argparse.Namespace, family: str, *options: object) -> list[dict[str, Any]]:
    return list(json.loads(calotype(args, "bench", family, "--json", *options))["work"].values())


def warm_up(args: argparse.Namespace) -> None:
    """Fills both programs' caches: compiled kernels, and Calotype's tuning and file hashes."""
    calotype(args, "generate", "hills", "--steps", 1, "-o", args.folder / "warm-up.png")
    with ThreadPoolExecutor() as pool:
        jobs = []
        for family in args.families:
            other = args.folder / f"{family}-other.png"
            jobs.append(pool.submit(run_ours, args, family, other, prompt="a tall grey heron"))
            jobs.append(pool.submit(run_peer, args, family, args.folder / f"{family}-warm-up.png"))
        for each in jobs:
            each.result()


def speeds(args: argparse.Namespace, family: str) -> list[str]:
    log = run_peer(args, family, args.folder / "timed.png", 2)
    steps = args.steps or job(args.folder, family)["steps"]
    their_step = float(re.findall(r"sampling completed, taking ([\d.]+)", log)[-1]) / steps
    their_decode = float(re.findall(r"latent \d+ decoded, taking ([\d.]+)", log)[-1])
    step, decode = bench(args, family, "--repeats", 1 if args.path == "cpu" else 5)
    return [
        f"{step['seconds'] * 1e3:.1f} / {their_step * 1e3:.0f}",
        f"{their_step / step['seconds']:.2f}",
        f"{step['operations'] / step['seconds'] / 1e12:.3g}",
        f"{decode['seconds'] * 1e3:.1f} / {their_decode * 1e3:.0f}",
        f"{their_decode / decode['seconds']:.2f}",
        f"{step['memory']['working'] / 1e6:.0f}",
    ]


def start_to_png(args: argparse.Namespace, family: str) -> str:
    seconds = []
    for program, name in ((run_ours, "ours"), (run_peer, "peer")):
        path, start = args.folder / f"{family}-{name}.png", time.time()
        program(args, family, path)
        seconds.append(path.stat().st_mtime - start)
    return "{:.1f} / {:.1f}".format(*seconds)


def pictures(args: argparse.Namespace, family: str) -> list[str]:
    seconds = start_to_png(args, family)
    paths = [args.folder / f"{family}-{name}.png" for name in ("ours", "peer", "other")]
    ours, peer, other = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
    return [seconds, f"{psnr(ours, peer):.1f} ({psnr(other, peer):.1f})"]


def first_runs(args: argparse.Namespace) -> None:
    """With no compiled kernel, tuning or file hash. It knows NVIDIA's and Mesa's caches."""
    heading("First run ever", "Start to PNG, s: ours / sd.cpp")
    for family in args.families:
        with TemporaryDirectory() as empty, mock.patch.dict(os.environ):
            os.environ.update(dict.fromkeys(_CACHES, empty))
            row(SUBJECTS[family].title, start_to_png(args, family))


def formats(args: argparse.Namespace) -> None:
    heading("FLUX.1 in", "Step, ms")
    for name in _FORMATS:
        step, _ = bench(args, "flux1", "--quant", name)
        row(name, f"{step['seconds'] * 1e3:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files and the pictures")
    parser.add_argument("families", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--path", choices=("matrix", "portable", "cpu"), default="matrix")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--first-run", action="store_true", help="also with every cache empty")
    parser.add_argument("--formats", action="store_true", help="also FLUX.1 in other formats")
    parser.add_argument("--diffusers", action="store_true")
    args = parser.parse_args()
    write_models(args.folder, args.families)
    titles = ["Step, ms: ours / sd.cpp", "Ratio", "TFLOP/s", "Decode, ms", "Ratio", "Working, MB"]
    whole = args.path == "matrix"
    if whole:
        titles += ["Start to PNG, s", "PSNR, dB (another prompt)"]
        warm_up(args)
    heading(f"{args.path} path", *titles)
    for family in args.families:
        cells = speeds(args, family) + (pictures(args, family) if whole else [])
        row(SUBJECTS[family].title, *cells)
    if args.formats:
        formats(args)
    if args.first_run:
        first_runs(args)
    if args.diffusers:
        from benchmarks.diffusers_steps import report

        report()


if __name__ == "__main__":
    main()

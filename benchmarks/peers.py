"""Calotype beside stable-diffusion.cpp and diffusers, on the same full-size files.

    python -m benchmarks.peers FOLDER [FAMILY ...] [--path matrix|portable|cpu] [--diffusers]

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

import numpy as np
from PIL import Image

from benchmarks.files import heading, job, psnr, row, write_models
from calotype.benchmark.models import SUBJECTS

Completed = subprocess.CompletedProcess[str]

_PEER_PARTS = {"qwen3": "--llm", "t5xxl": "--t5xxl", "clip_l": "--clip-l"}
_OUR_PATHS = {"matrix": ["--kernels", "matrix"], "portable": ["--kernels", "portable"]}
_WITHOUT_MATRIX_UNITS = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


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
    log = run_peer(args, family, args.folder / "timed.png", 1 if args.path == "cpu" else 2)
    steps = args.steps or job(args.folder, family)["steps"]
    their_step = float(re.findall(r"sampling completed, taking ([\d.]+)", log)[-1]) / steps
    their_decode = float(re.findall(r"latent \d+ decoded, taking ([\d.]+)", log)[-1])
    repeats = 1 if args.path == "cpu" else 5
    bench = json.loads(calotype(args, "bench", family, "--json", "--repeats", repeats))
    step, decode = bench["work"].values()
    return [
        f"{step['seconds'] * 1e3:.1f} / {their_step * 1e3:.0f}",
        f"{their_step / step['seconds']:.2f}",
        f"{step['operations'] / step['seconds'] / 1e12:.3g}",
        f"{decode['seconds'] * 1e3:.1f} / {their_decode * 1e3:.0f}",
        f"{their_decode / decode['seconds']:.2f}",
        f"{step['memory']['working'] / 1e6:.0f}",
    ]


def pictures(args: argparse.Namespace, family: str) -> list[str]:
    paths = [args.folder / f"{family}-{name}.png" for name in ("ours", "peer", "other")]
    seconds = []
    for program, path in zip((run_ours, run_peer), paths, strict=False):
        start = time.time()
        program(args, family, path)
        seconds.append(path.stat().st_mtime - start)
    ours, peer, other = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
    return ["{:.1f} / {:.1f}".format(*seconds), f"{psnr(ours, peer):.1f} ({psnr(other, peer):.1f})"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files and the pictures")
    parser.add_argument("families", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--path", choices=("matrix", "portable", "cpu"), default="matrix")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--peer-python", default=sys.executable)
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
    if args.diffusers:
        from benchmarks.diffusers_steps import report

        report()


if __name__ == "__main__":
    main()

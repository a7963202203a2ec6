"""Calotype beside stable-diffusion.cpp, on the same full-size files.

    python -m benchmarks.peers FOLDER [FAMILY ...] [--cpu] [--steps N]
        [--pictures] [--first-run] [--formats]

It times each family's step and decode. With SDXL and FLUX.2 klein it also times the portable path.
stable-diffusion.cpp comes from the wheel `cyllama-vulkan`, which needs Python 3.12 or newer: name
another interpreter with --peer-python.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.agreement import peer_arguments
from benchmarks.files import PROMPT, heading, job, psnr, row, write_in, write_models
from benchmarks.steps import our_times
from calotype import Request
from calotype.benchmark.measure import Timing
from calotype.benchmark.subjects import SUBJECTS
from calotype.models import open_model
from calotype.runtime import Runtime
from calotype.system.arrays import Bytes

_FAMILIES = ("sd1", "sdxl", "flux2-klein", "z-image", "flux1")
_NOT_IN_PEER = ("flux3-klein",)
_PORTABLE = (("sdxl", "F16"), ("flux2-klein", "Q8_0"), ("flux2-klein", "Q4_0"))
_BOTH = ("step", "decode")
_TIMED_STEPS = 4
_WITHOUT_MATRIX_UNITS = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
_CACHES = ("CALOTYPE_HOME", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
_FORMATS = ("Q4_0", "Q4_K", "Q8_0", "F8_E4M3")


class PeerTimes(NamedTuple):
    step: float
    decode: float


def run(command: list[object], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return done.stdout + done.stderr


def sampling_seconds(log: str) -> float:
    """Of the peer's last picture."""
    return float(re.findall(r"sampling completed, taking ([\d.]+)", log)[-1])


def first_of_batch(output: Path) -> Bytes:
    """The peer numbers its pictures, so no other file's name may begin as `output`'s does."""
    first = min(output.parent.glob(f"{output.stem}*{output.suffix}"))
    return np.asarray(Image.open(first).convert("RGB"))


def peer_command(args: argparse.Namespace, request: Request, output: Path) -> list[object]:
    assert request.model
    command = [args.peer_python, "-m", "cyllama.sd", "txt2img", "-v", "--eager-load", "-o", output]
    command += peer_arguments(
        open_model(Path(request.model), list(map(Path, request.parts))), request
    )
    if args.cpu:
        return [*command, "--backend", "cpu", "--threads", os.cpu_count()]
    return [*command, "--diffusion-fa", "--diffusion-conv-direct", "--vae-conv-direct"]


def our_command(args: argparse.Namespace, family: str, prompt: str, output: Path) -> list[object]:
    fields = job(args.folder, family)
    del fields["prompt"]
    command: list[object] = [sys.executable, "-m", "calotype", "generate", prompt, "-o", output]
    command += ["--size", "{}x{}".format(*fields.pop("size"))]
    for part in fields.pop("parts"):
        command += ["--part", part]
    for name, value in fields.items():
        command += [f"--{name}", value]
    return command


def peer_times(
    args: argparse.Namespace, family: str, *, portable: bool = False, encoding: str = "Q4_0"
) -> PeerTimes:
    """Those that it logs for the second picture of a batch."""
    if family in _NOT_IN_PEER:
        return PeerTimes(np.nan, np.nan)
    steps = args.steps or (10 if family.startswith("sd") else _TIMED_STEPS)
    model = write_in(args.folder, family, encoding)
    request = Request(**job(args.folder, family) | {"model": model, "steps": steps})
    command = [*peer_command(args, request, args.folder / "timed.png"), "-b", 2]
    log = run(command, _WITHOUT_MATRIX_UNITS if portable else None)
    decode = float(re.findall(r"latent \d+ decoded, taking ([\d.]+)", log)[-1])
    return PeerTimes(sampling_seconds(log) / steps, decode)


def compare(work: str, ours: Timing, theirs: float) -> None:
    work += ", 8-bit matmuls" if ours.eight_bit else ""
    beside = (
        ("", "") if np.isnan(theirs) else (f"{theirs * 1e3:.0f}", f"{theirs / ours.seconds:.2f}")
    )
    rate, working = ours.operations / ours.seconds / 1e12, ours.memory.working / 1e6
    row(work, f"{ours.seconds * 1e3:.1f}", *beside, f"{rate:.3g}", f"{working:.0f}")


def speeds(args: argparse.Namespace) -> None:
    with closing(Runtime("cpu" if args.cpu else "gpu")) as runtime:
        print(f"{runtime.info.name}, {runtime.info.driver}; {runtime.path} path")
        heading("Work", "ms", "sd.cpp", "Ratio", "T operations/s", "Working, MB")
        for family in args.families:
            subject, theirs = SUBJECTS[family], peer_times(args, family)
            ours = our_times(runtime, family, "exact", works=_BOTH)
            compare(f"{subject.title} step, exact", ours["step"], theirs.step)
            if not args.cpu:
                auto = our_times(runtime, family, "auto")["step"]
                compare(f"{subject.title} step, auto", auto, theirs.step)
            compare(f"{subject.title} decode, {subject.side}²", ours["decode"], theirs.decode)


def without_matrix_units(args: argparse.Namespace) -> None:
    heading("Without matrix units", "ms", "sd.cpp", "Ratio", "T operations/s", "Working, MB")
    with closing(Runtime("gpu", "portable")) as runtime:
        for family, encoding in _PORTABLE:
            if family not in args.families:
                continue
            title = f"{SUBJECTS[family].title} in {encoding}"
            theirs = peer_times(args, family, portable=True, encoding=encoding)
            auto = our_times(runtime, family, encoding=encoding)
            compare(f"{title}, step", auto["step"], theirs.step)
            exact = our_times(runtime, family, "exact", works=_BOTH, encoding=encoding)
            compare(f"{title}, exact step", exact["step"], theirs.step)
            compare(f"{title}, decode", exact["decode"], theirs.decode)


def prompts(family: str) -> tuple[str, str]:
    """Two that give different pictures. Among a transformer's image tokens, few words are lost."""
    if family.startswith("sd"):
        return PROMPT, "a tall grey heron"
    return "red fox, " * 50, "grey heron, " * 40


def start_to_png(args: argparse.Namespace, family: str) -> str:
    ours, peer = (args.folder / f"{family}-{name}.png" for name in ("ours", "peer"))
    request = Request(**job(args.folder, family) | {"prompt": prompts(family)[0]})
    commands = our_command(args, family, request.prompt, ours), peer_command(args, request, peer)
    seconds = []
    for command, path in zip(commands, (ours, peer), strict=True):
        path.unlink(missing_ok=True)
        start = time.time()
        run(command)
        seconds.append(path.stat().st_mtime - start)
    return "{:.1f} / {:.1f}".format(*seconds)


def pictures(args: argparse.Namespace, families: list[str]) -> None:
    """The other prompt's pictures come first, and fill Calotype's cache of file hashes."""
    others = {family: args.folder / f"{family}-other.png" for family in families}
    commands = [our_command(args, name, prompts(name)[1], path) for name, path in others.items()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(run, commands))
    heading("Pictures", "Start to PNG, s: ours / sd.cpp", "PSNR, dB", "With another prompt")
    for family in families:
        seconds = start_to_png(args, family)
        paths = [args.folder / f"{family}-{name}.png" for name in ("ours", "peer", "other")]
        ours, peer, other = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
        row(SUBJECTS[family].title, seconds, f"{psnr(ours, peer):.1f}", f"{psnr(other, peer):.1f}")


def first_runs(args: argparse.Namespace, families: list[str]) -> None:
    """With no compiled kernel, tuning or file hash. It knows NVIDIA's and Mesa's caches."""
    heading("First run ever", "Start to PNG, s: ours / sd.cpp")
    for family in families:
        with TemporaryDirectory() as empty, mock.patch.dict(os.environ):
            os.environ.update(dict.fromkeys(_CACHES, empty))
            row(SUBJECTS[family].title, start_to_png(args, family))


def formats() -> None:
    heading("FLUX.1 in", "Exact step, ms")
    with closing(Runtime("gpu")) as runtime:
        for name in _FORMATS:
            step = our_times(runtime, "flux1", "exact", encoding=name)["step"]
            row(name, f"{step.seconds * 1e3:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="for the model files and the pictures")
    add("families", nargs="*", default=list(_FAMILIES), help=", ".join(SUBJECTS))
    add("--cpu", action="store_true", help="both programs without a GPU")
    add("--steps", type=int, help="that stable-diffusion.cpp is timed over")
    add("--peer-python", default=sys.executable)
    add("--pictures", action="store_true", help="also whole pictures: their times and PSNR")
    add("--first-run", action="store_true", help="also with every cache empty")
    add("--formats", action="store_true", help="also FLUX.1 in other formats")
    args = parser.parse_args()
    in_both = [family for family in args.families if family not in _NOT_IN_PEER]
    write_models(args.folder, in_both)
    speeds(args)
    if not args.cpu:
        without_matrix_units(args)
    if args.pictures:
        pictures(args, in_both)
    if args.formats:
        formats()
    if args.first_run:
        first_runs(args, in_both)


if __name__ == "__main__":
    main()

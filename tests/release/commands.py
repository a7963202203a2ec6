"""Command lines that together use every flag of the releases, and the files that they need."""

import io
import json
import runpy
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.resources import files
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

_SMALL = "hills --size 32x32 --steps 2 --device cpu"
_NO_RUN = "--repeats 0"  # refused after the flags are read, since that run would take hours

#: In order, each with its exit status.
COMMANDS = {
    "--version": 0,
    "-h": 0,
    f"generate {_SMALL} -o first.png --model demo --part vae.safetensors --lora neon:0.5 "
    "--negative lake --cfg 3 --guidance 2 --sampler 'DPM++ 2M' --schedule karras --seed 7 "
    "--rng cuda --clip-skip 1 --prediction v --no-zero-terminal-snr --kernels auto --memory 4GiB "
    "--max-buffer 1GB --vae-tiling on --text-on-cpu --vae-on-cpu --json": 0,
    f"generate {_SMALL} --output more/ --count 2 --seed -1 --zero-terminal-snr --hires 1.5 "
    "--hires-strength 0.6 --hires-steps 2": 0,
    f"generate {_SMALL} -o masked.png --image first.png --strength 0.5 --mask mask.png": 0,
    f"generate {_SMALL} --seed 1 --dry-run --json": 0,
    f"generate {_SMALL} --dry-run --fast-decode": 2,
    f"generate {_SMALL} --dry-run --reference first.png": 2,
    "inspect first.png --json": 0,
    "inspect demo --json": 0,
    "inspect vae.safetensors --json": 0,
    "inspect models/style.safetensors --against demo --json": 0,
    "inspect models/word.safetensors --json": 0,
    "devices --json": 0,
    "models --add models --downloads more --json": 0,
    "models --remove models": 0,
    "download no-such-set": 2,
    "convert demo --type q8_0 --denoiser-only --fold -o unet.gguf": 0,
    "convert demo --type F16 --denoiser-only --output unet.gguf --force": 0,
    "inspect unet.gguf --json": 0,
    "bench sd1 sdxl flux1 flux2-klein z-image --quant Q8_0 --side 64 --profile --device cpu "
    f"--kernels auto --memory 4GiB --vae-tiling off --json {_NO_RUN}": 2,
}
BENCH = "bench sd1 --side 16 --repeats 1 --device cpu --json"
#: What the second release added. In order; each succeeds.
COMMANDS_2 = (
    f"generate {_SMALL} -o first.png --seed 1 --cfg 3 --cfg-norm --cfg-rescale 0.7 --seamless "
    "--step-cache 0.2 --precision exact --sampler er-sde --json",
    "generate hills --size 32x32 --device cpu --sigmas 14,3,0.5 -o first.jpg",
    "generate --from first.png --steps 3 --device cpu -o first.webp",
    "generate lake --from first.jpg --variation 7:0.1 --count 2 --device cpu -o varied.png --json",
    "generate --prompts ideas.txt --wildcards --size 32x32 --steps 1 --device cpu -o night/",
    f"generate {_SMALL} --grid cfg=2,3 --grid lora:neon=0.5,1 -o sheet.png --json",
    f"generate {_SMALL} --grid sampler=euler,dpmpp-2m --count 2 --dry-run --json",
    f"generate {_SMALL} --image first.png --mask mask.png --only-masked --mask-blur 2 -o part.png",
    f"generate {_SMALL} --image first.png --extend 8,0,8,0 -o wide.png",
    f"generate {_SMALL} --hires 1.5 --upscaler lanczos --face-strength 0.4 -o hires.png",
    f"generate {_SMALL} --control demo-edges first.png map=canny type=canny strength=0.8 start=0 "
    "end=1 -o steered.png",
    "upscale first.png part.png --upscaler lanczos --scale 2 --device cpu -o large/ --json",
    "upscale first.png --scale 1.5 --redraw 0.5 --prompt lake --device cpu -o redrawn.png",
    "upscale first.png --device cpu --dry-run --json",
    "inspect first.webp --json",
    "devices --retry",
)


def prepare(folder):
    demo = Path(str(files("calotype_assets"))) / "demo"
    (folder / "models").mkdir()
    style = (demo / "loras" / "sepia.safetensors").read_bytes()
    (folder / "models" / "style.safetensors").write_bytes(style)
    save_file({"emb_params": np.ones((1, 768), "f4")}, folder / "models" / "word.safetensors")
    with safe_open(model := demo / "calotype-demo.safetensors", "np") as file:
        configs = json.loads(file.metadata()["calotype.config"])
    vae = {name: w for name, w in load_file(model).items() if name.startswith("first_stage")}
    config = json.dumps({"version": 1, "vae": configs["vae"]})
    save_file(vae, folder / "vae.safetensors", {"calotype.config": config})
    Image.linear_gradient("L").resize((32, 32)).save(folder / "mask.png")
    (folder / "ideas.txt").write_text("{hills|a lake} in __season__\n\ndesert\n")
    (folder / "wildcards").mkdir()
    (folder / "wildcards" / "season.txt").write_text("# of the year\nautumn\n")


def run(command):
    """As `python -m calotype` would: the exit status, the output and the messages."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    arguments = mock.patch.object(sys, "argv", ["calotype", *shlex.split(command)])
    with arguments, redirect_stdout(out), redirect_stderr(err):
        try:
            runpy.run_module("calotype", run_name="__main__")
        except SystemExit as end:
            status = end.code
    return status, out.getvalue(), err.getvalue()


def keys_of(value, path=""):
    """Every place in some JSON, with the type that it holds."""
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys_of(each, f"{path}.{name}")}
    if isinstance(value, list):
        return {f"{path}[]"}.union(*(keys_of(each, f"{path}[]") for each in value))
    if value is None:
        return {path}
    return {path, f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}

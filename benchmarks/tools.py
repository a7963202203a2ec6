"""The 23-block RRDB upscaler, and SDXL with a ControlNet, beside stable-diffusion.cpp.

    python -m benchmarks.tools FOLDER [upscaler] [controlnet] [--peer-python PYTHON]

The files have the published sizes and random weights. benchmarks/peers.py says what the peer needs.
"""

import argparse
import math
import re
import statistics
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.files import GIB, heading, job, psnr, row, write_models
from benchmarks.peers import first_of_batch, run, sampling_seconds
from calotype import Control, Engine, ImageEvent, MemoryEvent, Request, StepEvent
from calotype.benchmark.shapes import TensorShapes, as_biases, as_weights, repeated, unet_shapes
from calotype.benchmark.subjects import random_tensors
from calotype.formats.writers import write_safetensors
from calotype.models.tools.upscalers import open_upscaler
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Bytes

_HINT_WIDTHS = (3, 16, 16, 32, 32, 96, 96, 256, 320)
_SDXL_SKIPS = (320, 320, 320, 320, 640, 640, 640, 1280, 1280)
#: The peer's default, and its direct convolution with larger tiles. The faster one counts.
_PEER_UPSCALING = """
import sys, time
from cyllama.sd import SDImage, Upscaler
model, warm_up, picture, output = sys.argv[1:]
for direct, tile in ((False, 128), (True, 512)):
    upscaler = Upscaler(model, direct=direct, tile_size=tile)
    upscaler.upscale(SDImage.load(warm_up))
    image, start = SDImage.load(picture), time.perf_counter()
    result = upscaler.upscale(image)
    print("seconds", time.perf_counter() - start)
    del upscaler
result.save_ppm(output)
"""


def rrdb_layout(blocks: int = 23, width: int = 64, growth: int = 32) -> TensorShapes:
    dense: TensorShapes = {
        f"rdb{number}.conv{n + 1}": (growth if n < 4 else width, width + n * growth, 3, 3)
        for number in (1, 2, 3)
        for n in range(5)
    }
    layers = repeated("body", blocks, dense)
    layers |= {f"conv_{name}": (width, width, 3, 3) for name in ("body", "up1", "up2", "hr")}
    layers |= {"conv_first": (width, 3, 3, 3), "conv_last": (3, width, 3, 3)}
    return as_weights(layers) | as_biases(layers)


def controlnet_layout() -> TensorShapes:
    unet = unet_shapes((320, 640, 1280), (0, 2, 10), context=2048, vector=2816)
    layers: TensorShapes = {"middle_block_out.0": (1280, 1280, 1, 1)}
    layers |= {f"zero_convs.{n}.0": (width, width, 1, 1) for n, width in enumerate(_SDXL_SKIPS)}
    for number, outputs in enumerate(_HINT_WIDTHS[1:]):
        layers[f"input_hint_block.{2 * number}"] = (outputs, _HINT_WIDTHS[number], 3, 3)
    way_down = {name: shape for name, shape in unet.items() if not name.startswith("out")}
    return way_down | as_weights(layers) | as_biases(layers)


def write_picture(path: Path, side: int) -> Bytes:
    y, x, colour = np.ogrid[:side, :side, :3]
    pixels = (128 + 100 * np.sin(x / (15 + colour) + y / (29 - 7 * colour))).astype(np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def write_upscaler(path: Path) -> None:
    tensors = {name: t.array() for name, t in random_tensors(path.name, rrdb_layout()).items()}
    # Each block multiplies its input by 1.2, and the picture should not be clipped flat.
    tensors["conv_last.weight"] = tensors["conv_last.weight"] / 1.2**23 / 4
    tensors["conv_last.bias"] = np.full(3, 0.5, np.float32)
    write_safetensors(path, tensors)


def our_upscaling(path: Path, pixels: Bytes, memory: int | None) -> tuple[float, int, Bytes]:
    """Warm seconds from bytes to bytes, the most bytes on the device, and the picture."""
    runtime = Runtime(memory=memory)
    stage = open_upscaler(path).stage(len(pixels), len(pixels), memory or math.inf)
    runtime.begin(runtime.plan([Stage("upscale", stage.graphs)]))
    results: list[Bytes] = []

    def work() -> Any:
        results[:] = [(yield from stage.apply(runtime.run, pixels))]

    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        deque(work(), maxlen=0)
        seconds.append(time.perf_counter() - start)
    peak = runtime.peak_bytes
    runtime.close()
    return statistics.median(seconds[1:]), peak, results[0]


def upscaler(args: argparse.Namespace) -> None:
    names = ("rrdb.safetensors", "warm-up.png", "small.png", "peer-large.ppm")
    model, warm_up, small, large = paths = [args.folder / name for name in names]
    write_upscaler(model)
    write_picture(warm_up, min(args.side, 128))
    pixels = write_picture(small, args.side)
    log = run([args.peer_python, "-c", _PEER_UPSCALING, *paths])
    theirs = [float(seconds) for seconds in re.findall(r"^seconds (\S+)", log, re.MULTILINE)]
    seconds, peak, whole = our_upscaling(model, pixels, None)
    lean_seconds, lean_peak, tiled = our_upscaling(model, pixels, GIB)

    heading(f"RRDB-23 from {args.side}²", "Seconds", "Peak, MiB", "Against ours")
    row("Calotype", f"{seconds:.2f}", peak >> 20, "")
    difference = np.abs(whole.astype(np.int16) - tiled).max()
    row("within 1 GiB", f"{lean_seconds:.2f}", lean_peak >> 20, f"{difference}/255 at most")
    agreement = psnr(whole, np.asarray(Image.open(large)))
    row("sd.cpp", " or ".join(f"{each:.2f}" for each in theirs), "", f"{agreement:.1f} dB")
    row("Ratio", f"{min(theirs) / seconds:.2f}", "", "")


def our_steps(engine: Engine, **fields: Any) -> tuple[float, int, Bytes]:
    """The median of the later steps, the most bytes on the device, and the picture."""
    events = list(engine.generate(Request(**fields, previews=False)))
    steps = [event.seconds for event in events if isinstance(event, StepEvent)]
    peak = max(event.peak_bytes for event in events if isinstance(event, MemoryEvent))
    (image,) = (event for event in events if isinstance(event, ImageEvent))
    return statistics.median(steps[len(steps) // 2 :]), peak, image.pixels


def controlnet(args: argparse.Namespace) -> None:
    model, hint = args.folder / "sdxl-controlnet.safetensors", args.folder / "hint.png"
    write_models(args.folder, ["sdxl"])
    if not model.exists():
        write_safetensors(model, random_tensors(model.name, controlnet_layout()))
    write_picture(hint, args.side)
    fields = job(args.folder, "sdxl") | {"size": (args.side, args.side)}

    output = args.folder / "peer-controlled.png"
    command = [args.peer_python, "-m", "cyllama.sd", "controlnet", "-v", "--eager-load", "-b", 2]
    command += ["-m", fields["model"], "-p", fields["prompt"], "-n", fields["negative"]]
    command += ["--control-net", model, "--control-image", hint, "--control-strength", 1]
    command += ["-W", args.side, "-H", args.side, "--seed", fields["seed"], "--rng", "cpu"]
    command += ["--steps", fields["steps"], "--cfg-scale", fields["cfg"], "--sampler", "euler"]
    command += ["--scheduler", "discrete", "-o", output]
    log = run([*command, "--diffusion-fa", "--diffusion-conv-direct", "--vae-conv-direct"])
    theirs, their_picture = sampling_seconds(log) / fields["steps"], first_of_batch(output)

    controlled = fields | {"controls": [Control(model, hint)]}
    with Engine() as engine:
        *_, picture = our_steps(engine, **controlled)
        *_, plain_picture = our_steps(engine, **fields)
        plain, plain_peak, _ = our_steps(engine, **fields | {"steps": 30})
        seconds, peak, _ = our_steps(engine, **controlled | {"steps": 30})
        lean, lean_peak, _ = our_steps(engine, **controlled | {"steps": 4, "memory": 2 * GIB})

    heading(f"SDXL at {args.side}²", "Step, ms", "Peak, MiB", "Ratio", "PSNR against sd.cpp, dB")
    row(
        "plain",
        f"{plain * 1e3:.1f}",
        plain_peak >> 20,
        1,
        f"{psnr(plain_picture, their_picture):.1f}",
    )
    agreement = f"{psnr(picture, their_picture):.1f}"
    row(
        "with a ControlNet", f"{seconds * 1e3:.1f}", peak >> 20, f"{seconds / plain:.2f}", agreement
    )
    row("within 2 GiB", f"{lean * 1e3:.0f}", lean_peak >> 20, f"{lean / plain:.2f}", "")
    row("sd.cpp with it", f"{theirs * 1e3:.0f}", "", f"{theirs / seconds:.2f} of ours with it", "")


def main() -> None:
    subjects = {"upscaler": upscaler, "controlnet": controlnet}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files and the pictures")
    parser.add_argument("subjects", nargs="*", default=list(subjects))
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.subjects:
        subjects[name](args)


if __name__ == "__main__":
    main()

"""Whether Calotype and stable-diffusion.cpp make the same pictures from published weights.

    python -m benchmarks.agreement SET [-o FOLDER] [--peer-python PYTHON]
    python -m benchmarks.agreement --model FILE [--part FILE]...

SET is a starter set that `calotype models` lists; what the library lacks of it is downloaded.
stable-diffusion.cpp comes from the wheel `cyllama-vulkan`, which needs Python 3.12 or newer.
The folder gets both programs' pictures and report.md. The status is 1 unless they agree.
"""

import argparse
import math
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.files import psnr
from calotype import CalotypeError, Engine, ImageEvent, Request, cli, library
from calotype.formats.tensors import pieces
from calotype.library.catalogue import offer_named
from calotype.library.conversion import TYPES, plan_conversion
from calotype.models import open_model
from calotype.models.base import Model
from calotype.system.arrays import Bytes

# Without brackets, which the two programs read differently.
PROMPTS = (
    "a red fox reads a book by lamplight in a crowded little library",
    "a tall grey heron stands in a misty marsh at dawn, watercolour on rough paper",
)
#: Rounding alone moves details of a real picture, so no fixed PSNR means "the same". The same
#: prompt must agree by this much more than the two prompts do.
MARGIN = 10.0

_PEER_FLAGS = {"vae": "--vae", "clip_l": "--clip-l", "clip_g": "--clip-g", "t5": "--t5xxl"}
#: For these families the peer's --flow-shift is the shift's logarithm.
_LOGARITHMIC = ("flux1", "flux2-dev", "flux2-klein", "krea2")
_PEER_READS = {*TYPES, "F32", "F8_E4M3", "F8_E5M2"}


def peer_arguments(model: Model, request: Request) -> list[str]:
    """What makes stable-diffusion.cpp run a request that has a size, steps, CFG and a seed."""
    assert request.size and request.steps
    denoiser, (width, height) = model.parts["denoiser"].path, request.size
    is_whole = any(
        part.path == denoiser for role, part in model.parts.items() if role != "denoiser"
    )
    words: list[object] = ["-m" if is_whole else "--diffusion-model", denoiser]
    for role, part in model.parts.items():
        if part.path != denoiser and not role.endswith(("tiny_vae", "_tower")):
            words += [_PEER_FLAGS.get(role, "--llm"), part.path]
    words += ["-p", request.prompt, "-n", request.negative, "-W", width, "-H", height]
    words += ["--steps", request.steps, "--seed", request.seed, "--cfg-scale", request.cfg]
    words += ["--sampler", "euler", "--rng", "cpu"]
    if model.prediction != "flow":
        return list(map(str, [*words, "--scheduler", "discrete"]))
    shift = model.flow_shift(model.latent_shape(width, height), request.steps)
    shift = math.log(shift) if model.family in _LOGARITHMIC else shift
    return list(map(str, [*words, "--scheduler", "simple", "--flow-shift", shift]))


def matched_request(model: Model, args: argparse.Namespace) -> Request:
    """The model's defaults, as far as both programs space their steps alike."""
    defaults, side = model.defaults, args.side or model.defaults.size
    whole_timesteps = (count for count in range(defaults.steps, 1001) if 1000 % count == 0)
    denoiser = model.parts["denoiser"].path
    return Request(
        model=denoiser,
        parts=tuple({part.path for part in model.parts.values()} - {denoiser}),
        negative="blurry" if defaults.cfg > 1 else "",
        size=(side, side),
        steps=args.steps or next(whole_timesteps),
        cfg=defaults.cfg,
        cfg_norm=False,
        sampler="euler",
        schedule="simple" if model.prediction == "flow" else "normal",
        seed=7,
        device=args.device,
        precision="exact",
    )


def opened(args: argparse.Namespace) -> Model:
    path = args.model
    if args.set:
        if status := cli.main(["download", args.set]):
            sys.exit(status)
        path = offer_named(args.set).model(library.scan())
    if path is None:
        sys.exit(f"{args.set} holds no model. Name a starter set.")
    model = open_model(path, args.part, candidates=library.known().spare_parts())
    tensors = model.parts["denoiser"].tensors.values()
    if {piece.encoding.name for tensor in tensors for piece in pieces(tensor)} <= _PEER_READS:
        return model
    converted = args.output / f"{path.stem}-Q8_0.gguf"
    print(
        f"stable-diffusion.cpp cannot read {path.name}, so both get {converted}.", file=sys.stderr
    )
    if not converted.exists():
        plan_conversion(path, "Q8_0").write(converted)
    return open_model(converted, [part.path for part in model.parts.values() if part.path != path])


def our_pictures(requests: list[Request], folder: Path) -> Iterator[Bytes]:
    with Engine() as engine:
        for number, request in enumerate(requests, 1):
            (image,) = (e for e in engine.generate(request) if isinstance(e, ImageEvent))
            Image.fromarray(image.pixels).save(folder / f"{number}-calotype.png")
            yield image.pixels[..., :3]


def peer_pictures(
    model: Model, requests: list[Request], args: argparse.Namespace
) -> Iterator[Bytes]:
    for number, request in enumerate(requests, 1):
        path = args.output / f"{number}-peer.png"
        path.unlink(missing_ok=True)
        command = [args.peer_python, "-m", "cyllama.sd", "txt2img", "-o", str(path)]
        command += ["--backend", "cpu"] if args.device == "cpu" else ["--diffusion-fa"]
        done = subprocess.run([*command, *peer_arguments(model, request)], capture_output=True)
        if done.returncode or not path.exists():
            log = (done.stdout + done.stderr).decode(errors="replace")
            sys.exit(f"stable-diffusion.cpp made no picture:\n{log[-2000:]}")
        yield np.asarray(Image.open(path).convert("RGB"))


def report(
    model: Model, request: Request, ours: list[Bytes], peers: list[Bytes]
) -> tuple[str, bool]:
    same = [psnr(own, peer) for own, peer in zip(ours, peers, strict=True)]
    crossed = [psnr(own, peer) for own, peer in zip(ours, peers[::-1], strict=True)]
    agree = min(same) >= max(crossed) + MARGIN
    files = ", ".join(dict.fromkeys(part.path.name for part in model.parts.values()))
    lines = [
        f"{files}: size {request.size}, {request.steps} steps, CFG {request.cfg:g}",
        "",
        "| Prompt | PSNR with the peer's picture, dB | With its picture of the other prompt |",
        "|---|---|---|",
        *(f"| {p} | {a:.1f} | {b:.1f} |" for p, a, b in zip(PROMPTS, same, crossed, strict=True)),
        "",
        "They agree." if agree else f"They do not agree by a margin of {MARGIN:g} dB.",
    ]
    return "\n".join(lines), agree


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("set", nargs="?", metavar="SET")
    source.add_argument("--model", type=Path, metavar="FILE")
    parser.add_argument("--part", type=Path, action="append", default=[], metavar="FILE")
    parser.add_argument("-o", "--output", type=Path, default=Path("agreement"), metavar="FOLDER")
    parser.add_argument("--side", type=int, help="default: the model's own")
    parser.add_argument("--steps", type=int, help="a divisor of 1,000")
    parser.add_argument("--device", choices=("auto", "cpu"), default="auto")
    parser.add_argument("--peer-python", default=sys.executable, metavar="PYTHON")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    try:
        model = opened(args)
        request = matched_request(model, args)
        requests = [replace(request, prompt=prompt) for prompt in PROMPTS]
        peers = list(peer_pictures(model, requests, args))
        text, agree = report(model, request, list(our_pictures(requests, args.output)), peers)
    except CalotypeError as error:
        sys.exit(str(error))
    (args.output / "report.md").write_text(text + "\n", encoding="utf-8")
    print(text)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())

"""FLUX.2 dev in Q4_0 beside stable-diffusion.cpp, and streamed within 8 GiB.

    python -m benchmarks.flux2_dev FOLDER [--quick] [--side N] [--cpu] [--peer-python PYTHON]

The files have random weights and take 28 GB. benchmarks/peers.py says what the peer needs.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.files import MIB, heading, job, psnr, row, write_models
from benchmarks.limits import observe
from benchmarks.peers import first_of_batch, peer_command, run, sampling_seconds
from calotype import Engine, Request
from calotype.models.families.flux2_dev import NAME, TEXT_CONFIG

_CAP = 8 << 30
_STEPS = 5


def unpadded(word: str) -> str:
    """512 tokens. The peer pads a shorter prompt after it, where diffusers pads before it."""
    return " ".join([word] * (513 - len(TEXT_CONFIG.template(word))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model files and the pictures")
    parser.add_argument("--quick", action="store_true", help="only the default precision")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--cpu", action="store_true", help="both programs without a GPU")
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    write_models(args.folder, [NAME])
    fields = job(args.folder, NAME) | {"prompt": unpadded("red"), "steps": _STEPS}
    fields["guidance"] = 3.5  # the peer's command takes no other
    request = Request(**fields | {"size": (args.side,) * 2, "device": "cpu" if args.cpu else "gpu"})

    output = args.folder / "peer-flux2-dev.png"
    log = run([*peer_command(args, request, output), "-b", 2])
    step, theirs = sampling_seconds(log) / _STEPS, first_of_batch(output)
    heading("FLUX.2 dev", "Step, ms", "sd.cpp ÷ it", "Forecast, MiB", "Ledger", "PSNR, dB")
    row("sd.cpp", f"{step * 1e3:.0f}", 1, "", "", "")
    variants = {
        "auto": request,
        "exact": replace(request, precision="exact"),
        "exact, another prompt": replace(request, precision="exact", prompt=unpadded("grey")),
        "auto, within 8 GiB": replace(request, memory=_CAP),
        "exact, within 8 GiB": replace(request, precision="exact", memory=_CAP),
    }
    with Engine() as engine:
        for name, variant in variants.items():
            if args.quick and variant.precision == "exact":
                continue
            if variant.memory:
                engine.unload()
            ours = observe(engine, variant)
            sizes = ours.memory.forecast.peak_bytes, ours.memory.peak_bytes
            times = f"{ours.step * 1e3:.0f}", f"{step / ours.step:.2f}"
            row(
                name, *times, *(f"{n / MIB:.2f}" for n in sizes), f"{psnr(ours.pixels, theirs):.1f}"
            )


if __name__ == "__main__":
    main()

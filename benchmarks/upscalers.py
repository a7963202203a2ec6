"""RealPLKSR and DAT from 1024² to 4096² within 2 GiB, beside spandrel on CUDA.

    python -m benchmarks.upscalers FOLDER [FILE ...] [--side N] [--device cpu]

It needs spandrel and PyTorch. Without FILEs it makes the published sizes with untrained weights.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import spandrel
import torch

from benchmarks.files import GIB, heading, psnr, row
from benchmarks.tools import our_upscaling, write_picture
from calotype.system.arrays import Bytes

_DAT = {"upscale": 4, "split_size": [8, 32], "depth": [6] * 6, "num_heads": [6] * 6}
_NETWORKS = {
    "RealPLKSR": lambda: spandrel.architectures.PLKSR.RealPLKSR(),
    "RealPLKSR-DySample": lambda: spandrel.architectures.PLKSR.RealPLKSR(dysample=True),
    "DAT": lambda: spandrel.architectures.DAT.DAT(**_DAT),
}


def write_networks(folder: Path) -> list[Path]:
    torch.manual_seed(0)
    for name, make in _NETWORKS.items():
        state = make().state_dict()
        if "feats.30.weight" in state:
            state["feats.30.weight"] /= 20  # or the picture would be clipped flat
        else:
            state["conv_last.weight"] *= 4
        torch.save(state, folder / f"{name}.pth")
    return [folder / f"{name}.pth" for name in _NETWORKS]


@torch.inference_mode()
def their_upscaling(
    path: Path, pixels: Bytes, device: str, dtype: torch.dtype
) -> tuple[float, int, Bytes]:
    """As `our_upscaling`, but untiled. DAT would make its masks on the processor, at great cost."""
    network = spandrel.ModelLoader(device).load_from_file(path).model.to(dtype).eval()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    for _ in range(2):
        start = time.perf_counter()
        given = torch.from_numpy(pixels).to(device).permute(2, 0, 1)[None].to(dtype) / 255
        with torch.device(device):
            output = network(given)[0].float().permute(1, 2, 0)
        result = (output.clamp(0, 1) * 255).round().byte().cpu().numpy()
        seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
    torch.cuda.empty_cache()
    return seconds, peak, np.asarray(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the files")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--device", default="cuda", help="spandrel's")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    pixels = write_picture(args.folder / "small.png", args.side)
    heading("Upscaler", "Seconds", "Peak, MiB", "PSNR against spandrel in f32, dB")
    for path in args.files or write_networks(args.folder):
        results = {
            "Calotype": our_upscaling(path, pixels, 2 * GIB),
            "spandrel, f32": their_upscaling(path, pixels, args.device, torch.float32),
            "spandrel, bf16": their_upscaling(path, pixels, args.device, torch.bfloat16),
        }
        for name, (seconds, peak, picture) in results.items():
            agreement = psnr(picture, results["spandrel, f32"][2])
            row(f"{path.stem}: {name}", f"{seconds:.2f}", peak >> 20, f"{agreement:.1f}")


if __name__ == "__main__":
    main()

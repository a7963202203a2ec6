"""Jobs on large photos: their peak RAM above a plain job's, their forecast and their time.

python -m benchmarks.photos FOLDER

Each job is the command line in a process of its own, with the demo model on the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from calotype.images import Photo, Traits, encoded, load_photo
from calotype.images.pixels import Size

_QUICK = ("--steps", "2", "--cfg", "1", "--seed", "1", "--device", "cpu", "--json")
_SIDE = 0.05  # of the photo's side, so that a quarter of a percent is masked
_SOFT_EDGE = 8
_PHOTOS = {"4.5": ((2600, 1733), True), "45": ((8216, 5477), True), "24": ((6000, 4000), False)}


def part(size: Size, margin: int = 0) -> tuple[slice, ...]:
    return tuple(
        slice(side // 2 - margin, round(side * (0.5 + _SIDE)) + margin) for side in size[::-1]
    )


def write_photo(folder: Path, name: str) -> None:
    size, is_deep = _PHOTOS[name]
    random = np.random.default_rng(0)
    coarse = Photo(random.integers(0, 60_000, (20, 30, 3), np.uint16))
    values = coarse.resized(size).values.clip(0, 65_000)
    values += random.integers(0, 512, values.shape, np.uint16)
    photo = Photo(values, Traits(imagecodecs.cms_profile("adobergb"), (300, 300)))
    photo = photo if is_deep else Photo(values).in_depth(np.uint8)
    (folder / f"{name}.png").write_bytes(b"".join(encoded(photo, ".png", {})))
    mask = np.zeros(size[::-1], np.uint8)
    mask[part(size)] = 255
    Image.fromarray(mask).save(folder / f"{name}-mask.png")


def changed_elsewhere(folder: Path, name: str) -> int:
    before, after = (load_photo(folder / f"{each}.png") for each in (name, "out"))
    assert after.traits.profile == before.traits.profile
    changed = before.values != after.values
    assert changed[part(before.size)].mean() > 0.9
    changed[part(before.size, _SOFT_EDGE)] = False
    return int(changed.sum())


def measured(folder: Path, *options: str) -> tuple[int, int, float]:
    """The peak RAM, the forecast for its pictures, and the seconds."""
    command = [sys.executable, "-m", "calotype", "generate", "hills", *_QUICK, "-o", "out.png"]
    started = time.perf_counter()
    process = subprocess.Popen(
        [*command, *options], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert process.stdout
    report = json.load(process.stdout)
    peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak, report["picture_bytes"], time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    jobs = [(name, "only masked", ("--mask", f"{name}-mask.png")) for name in _PHOTOS]
    jobs += [
        ("24", "start picture", ()),
        ("24", "whole", ("--mask", "24-mask.png", "--no-only-masked")),
        ("24", "extend", ("--extend", "256,0,256,0")),
    ]
    # A child's peak begins at its parent's, so the pictures are handled in another process.
    with ProcessPoolExecutor(1) as elsewhere:
        for name in _PHOTOS:
            if not (folder / f"{name}-mask.png").exists():
                elsewhere.submit(write_photo, folder, name).result()
        plain, _, seconds = measured(folder)
        print(f"A plain job: {plain / 1e6:.0f} MB, {seconds:.1f} s\n")
        print("| MP | Job | MB more | Copies | Forecast, MB | Seconds | Other values changed |")
        print("|---" * 7 + "|")
        for name, job, options in jobs:
            (width, height), is_deep = _PHOTOS[name]
            peak, forecast, seconds = measured(folder, "--image", f"{name}.png", *options)
            more, copy = peak - plain, width * height * 3 * (1 + is_deep)
            is_repair = "--mask" in options
            changed = (
                elsewhere.submit(changed_elsewhere, folder, name).result() if is_repair else ""
            )
            print(
                f"| {name} | {job} | {more / 1e6:.0f} | {more / copy:.1f} | {forecast / 1e6:.0f} "
                f"| {seconds:.1f} | {changed} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

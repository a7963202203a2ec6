"""How closely the demo model follows drawn skylines, with its ControlNet and without.

python -m tests.tools.skylines SHEET.jpg
"""

import sys

import numpy as np
from PIL import Image, ImageDraw

from calotype import Control, Engine, demo
from tests.support.pictures import picture

SIDE = 256
PROMPT = "mountains at sunset, clear sky"
SEEDS = (1, 2, 3)
#: Corners as (x, y). The ControlNet was trained on random outlines, and never saw these.
SKYLINES = {
    "mesa": [(0, 140), (60, 135), (80, 60), (170, 60), (195, 130), (255, 145)],
    "valley": [(0, 40), (50, 60), (128, 145), (200, 65), (255, 35)],
    "stairs": [
        (0, 145),
        (55, 145),
        (65, 110),
        (120, 110),
        (130, 75),
        (190, 75),
        (200, 40),
        (255, 40),
    ],
}
_EDGE = 12  # levels, between rows two apart
_CLOSE = 4  # pixels


def drawn(points):
    lines = Image.new("RGB", (SIDE, SIDE))
    ImageDraw.Draw(lines).line(points, "white", 2)
    return np.asarray(lines)


def misses(pixels, points):
    """For each column, the pixels between the drawn line and the picture's highest edge."""
    change = np.abs(pixels[4:].astype(int) - pixels[2:-2]).max(axis=2)
    highest = (change > _EDGE).argmax(axis=0) + 4
    return np.abs(highest - np.interp(range(SIDE), *zip(*points, strict=True)))


def main():
    rows, found = [], {"with": [], "without": []}
    job = {"prompt": PROMPT, "device": "cpu"}
    with Engine() as engine:
        plain = [picture(engine, **job, seed=seed) for seed in SEEDS]
        rows.append([np.zeros_like(plain[0]), *plain])
        for points in SKYLINES.values():
            controls = [Control(demo.control_path(), drawn(points))]
            steered = [picture(engine, **job, seed=s, controls=controls) for s in SEEDS]
            rows.append([drawn(points), *steered])
            found["with"] += [misses(pixels, points) for pixels in steered]
            found["without"] += [misses(pixels, points) for pixels in plain]
    for name, distances in found.items():
        close = np.mean(np.array(distances) <= _CLOSE)
        print(f"{name}: median {np.median(distances):.1f} px; {close:.0%} within {_CLOSE} px")
    sheet = np.hstack([np.vstack(row) for row in rows])
    Image.fromarray(sheet).resize((768, 768), Image.Resampling.LANCZOS).save(sys.argv[1])


if __name__ == "__main__":
    main()

"""Makes the manual's sheet of what each way of finishing a picture does to the demo's."""

import argparse
from pathlib import Path

import numpy as np
from contact_sheet import SIDE, Cell, lay_out, paint
from PIL import Image, ImageDraw

from calotype import Control, Engine, demo

PROMPT = "mountains by a lake at sunset"
DETAIL = (64, 96, 128, 160)  # of the first picture
SKY = (150, 10, 230, 80)


def enlarged_cells(engine: Engine, first: Image.Image, upscaler: Path) -> list[Cell]:
    detail = first.crop(DETAIL)
    sharp = paint(engine, "", image=detail, upscale=True, upscaler=upscaler, scale=4)
    half = first.crop((64, 64, 192, 192))
    redrawn = paint(
        engine, "mountains", image=half, upscale=True, upscaler="lanczos", scale=3, redraw=0.3
    )
    return [
        ("a detail, by Lanczos", detail.resize((SIDE, SIDE), Image.Resampling.LANCZOS)),
        ("upscaled 4x", sharp),
        ("the middle, by Lanczos", half.resize((SIDE, SIDE), Image.Resampling.LANCZOS)),
        ("redrawn at 3x, in four tiles", redrawn.resize((SIDE, SIDE), Image.Resampling.LANCZOS)),
    ]


def repainted_cells(engine: Engine, first: Image.Image) -> list[Cell]:
    mask, marked = Image.new("L", first.size), first.copy()
    ImageDraw.Draw(mask).ellipse(SKY, 255)
    ImageDraw.Draw(marked).ellipse(SKY, outline="white")
    sunny = paint(engine, "sunset, sun", image=first, mask=mask, only_masked=True, strength=1)
    return [("a mask", marked), ('only that repainted: "sun"', sunny)]


def extended_cells(engine: Engine, first: Image.Image) -> list[Cell]:
    wider = paint(engine, PROMPT, image=first, extend=(SIDE // 2, 0, SIDE // 2, 0))
    return [("the picture", first), ("extended by half its width on each side", wider)]


def repeated_cells(engine: Engine, first: Image.Image) -> list[Cell]:
    def repeated(picture: Image.Image) -> Image.Image:
        return Image.fromarray(np.tile(picture, (2, 2, 1))).reduce(2)

    seamless = paint(engine, PROMPT, seamless=True)
    return [("the picture, repeated", repeated(first)), ("seamless, repeated", repeated(seamless))]


def steered_cells(engine: Engine, first: Image.Image) -> list[Cell]:
    control = Control(demo.control_path(), np.asarray(first), "canny")
    steered = paint(engine, "snowy mountains at noon", controls=[control])
    return [("the picture", first), ("its edges, for another prompt", steered)]


def face_cells(engine: Engine, portrait: Path, detector: Path) -> list[Cell]:
    before = Image.open(portrait).convert("RGB").resize((SIDE, SIDE))
    after = paint(engine, "", image=before, strength=0, fix_faces=True, parts=[detector])
    return [("a face", before), ("redrawn, by a model of landscapes", after)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("output", "upscaler", "detector", "portrait"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with Engine() as engine:
        first = paint(engine, PROMPT)
        cells = enlarged_cells(engine, first, args.upscaler) + repainted_cells(engine, first)
        cells += face_cells(engine, args.portrait, args.detector)
        cells += repeated_cells(engine, first) + steered_cells(engine, first)
        cells += extended_cells(engine, first)
    rows = [cells[start : start + 4] for start in range(0, len(cells), 4)]
    lay_out(rows).save(args.output, quality=90, subsampling=0)


if __name__ == "__main__":
    main()

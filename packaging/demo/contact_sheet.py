"""Makes the contact sheet of the docs with Calotype itself, and says what quantising costs."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from calotype import Engine, ImageEvent, Lora, Request, demo
from calotype.cli import main as command_line
from calotype.system.files import asset

SEED = 2
SIDE, GAP, LABEL = 256, 8, 26
QUANTISATIONS = ("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")

Cell = tuple[str, Image.Image]


def paint(engine: Engine, prompt: str, **fields: object) -> Image.Image:
    events = engine.generate(Request(prompt=prompt, seed=SEED, device="cpu", **fields))
    (image,) = (event for event in events if isinstance(event, ImageEvent))
    return Image.fromarray(image.pixels)


def lora_cells(engine: Engine) -> Iterator[Cell]:
    first, second = demo.EXAMPLE_PROMPTS[0], demo.EXAMPLE_PROMPTS[4]
    for path in demo.lora_paths():
        for prompt, strength in ((first, 0.5), (first, 1.0), (second, 1.0)):
            picture = paint(engine, f"{prompt}, {path.stem}", loras=(Lora(path, strength),))
            yield f"{path.stem} LoRA at {strength:g}", picture


def quantised_cells(engine: Engine, original: Image.Image, folder: Path) -> Iterator[Cell]:
    yield f"F16, {demo.model_path().stat().st_size / 1e6:.1f} MB", original
    for kind in QUANTISATIONS:
        file = folder / f"{kind}.gguf"
        command_line(["convert", demo.NAME, "--type", kind, "--fold", "-o", str(file)])
        picture = paint(engine, demo.EXAMPLE_PROMPTS[0], model=file)
        psnr = -10 * np.log10(np.mean((np.array(picture) / 255 - np.array(original) / 255) ** 2))
        yield f"{kind}, {file.stat().st_size / 1e6:.1f} MB, {psnr:.0f} dB against F16", picture


def lay_out(rows: list[list[Cell]]) -> Image.Image:
    across, down = SIDE + GAP, SIDE + LABEL
    sheet = Image.new("RGB", (GAP + across * len(rows[0]), GAP + down * len(rows)), "#1b1b1f")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for y, row in enumerate(rows):
        for x, (label, picture) in enumerate(row):
            left, top = GAP + x * across, GAP + y * down
            sheet.paste(picture, (left, top))
            pen.text((left, top + SIDE + 3), label, "#e4e4e8", font)
    return sheet


def save_samples(sheet: Image.Image, folder: Path) -> None:
    """The window's pictures of the demo's examples and LoRAs."""
    cells = {f"example-{n}": (n, 0) for n in range(1, len(demo.EXAMPLE_PROMPTS))}
    cells[demo.model_path().stem] = 0, 0
    cells |= {path.stem: (3 * n + 2, 1) for n, path in enumerate(demo.lora_paths())}
    for name, (x, y) in cells.items():
        left, top = GAP + x * (SIDE + GAP), GAP + y * (SIDE + LABEL)
        sheet.crop((left, top, left + SIDE, top + SIDE)).save(folder / f"{name}.jpg", quality=88)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder, Engine() as engine:
        prompts = [(prompt, paint(engine, prompt)) for prompt in demo.EXAMPLE_PROMPTS]
        quantised = list(quantised_cells(engine, prompts[0][1], Path(folder)))
        sheet = lay_out([prompts, list(lora_cells(engine)), quantised])
    sheet.save(output, quality=92, subsampling=0)
    save_samples(sheet, asset("samples"))


if __name__ == "__main__":
    main()

"""What the phases pass to each other, and to whoever checks on them, through one folder."""

import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

SHEET_COLUMNS = 7


def hand_over(folder: Path, phase: str, results: dict[str, Any]) -> None:
    partial = folder / f"{phase}.partial"
    torch.save(results, partial)
    partial.replace(folder / f"{phase}.pt")


def wait_for(folder: Path, phase: str) -> dict[str, Any]:
    """Phases may start together: each then warms up while the one before it trains."""
    path = folder / f"{phase}.pt"
    print(f"ready; waiting for the {phase}", flush=True)
    while not path.exists():
        time.sleep(0.1)
    return torch.load(path, weights_only=True)


def save_sheet(pixels: Tensor, path: Path) -> None:
    """Pictures from -1 to 1, side by side."""
    grid = pixels.unflatten(0, (-1, SHEET_COLUMNS)).permute(0, 3, 1, 4, 2)
    levels = (grid.flatten(2, 3).flatten(0, 1) * 127.5 + 128).clamp(0, 255).byte()
    Image.fromarray(levels.cpu().numpy()).save(path)

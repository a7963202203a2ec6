"""The jobs on which the flow families are compared with diffusers."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

OUTPUTS = Path(__file__).parents[1] / "models" / "data" / "flow_outputs.npz"
PROMPT = "A red fox 🦊 reads 「雪国」 by lamplight"
LONG_PROMPT = " ".join([PROMPT, "in a crowded little library"] * 8)
SEED = 7


@dataclass(frozen=True)
class Case:
    family: str
    options: dict = field(default_factory=dict)  # of the tiny model
    prompt: str = PROMPT
    negative: str = ""
    size: tuple[int, int] = (96, 64)
    steps: int = 3
    cfg: float = 1.0
    guidance: float | None = None
    references: tuple[tuple[int, int], ...] = ()  # their sizes
    from_folder: bool = False  # whose scheduler differs from a single file's


CASES = {
    "flux1-schnell": Case("flux1"),
    "flux1-dev": Case("flux1", {"base": True}, guidance=2.5),
    "flux1-loud": Case("flux1", {"loud": True}),
    "klein": Case("flux2-klein"),
    "klein-base": Case("flux2-klein", {"base": True}, cfg=2.0),
    "klein-edit": Case("flux2-klein", references=((192, 240), (128, 64))),
    "klein-loud": Case("flux2-klein", {"loud": True}),
    "z-image-turbo": Case("z-image"),
    "z-image-base": Case(
        "z-image", {"base": True}, LONG_PROMPT, "blurry", (128, 64), cfg=2.0, from_folder=True
    ),
    "z-image-loud": Case("z-image", {"loud": True}),
}


def picture(width, height):
    """Coloured waves, as 8-bit pixels."""
    y, x, colour = np.ogrid[:height, :width, :3]
    return (128 + 100 * np.sin(x / (5 + colour) + y / (9 - 2 * colour))).astype(np.uint8)


@cache
def expected():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)

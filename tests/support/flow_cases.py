"""The jobs on which the flow families are compared with diffusers."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from calotype import Engine
from tests.support import models, pictures

OUTPUTS = Path(__file__).parents[1] / "models" / "data" / "flow_outputs.npz"
PROMPT = "A red fox 🦊 reads 「雪国」 by lamplight"
LONG_PROMPT = " ".join([PROMPT, "in a crowded little library"] * 8)
WRONG_PROMPT = "grey heron, " * 12
SEED = 7
PASS_MARK = 40  # dB
CAN_FAIL = PASS_MARK - 10  # what a wrong prompt or reference must score at most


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
    other_references: bool = False

    def mistakes(self):
        yield replace(self, prompt=WRONG_PROMPT)
        if self.references:
            yield replace(self, other_references=True)


CASES = {
    "flux1-schnell": Case("flux1"),
    "flux1-dev": Case("flux1", {"base": True}, guidance=2.5),
    "flux1-kontext": Case(
        "flux1",
        {"base": True, "suffix": "-kontext", "keen": True},
        guidance=2.5,
        references=((144, 112),),
    ),
    "flux1-loud": Case("flux1", {"loud": True}),
    "klein": Case("flux2-klein", {"keen": True}),
    "klein-base": Case("flux2-klein", {"base": True, "keen": True}, cfg=2.0),
    "klein-edit": Case("flux2-klein", {"keen": True}, references=((160, 128), (128, 64))),
    "klein-kv": Case(
        "flux2-klein", {"keen": True, "suffix": "-9b-kv"}, references=((160, 128), (128, 64))
    ),
    "klein-loud": Case("flux2-klein", {"loud": True}),
    "z-image-turbo": Case("z-image"),
    "z-image-base": Case(
        "z-image", {"base": True}, LONG_PROMPT, "blurry", (128, 64), cfg=2.0, from_folder=True
    ),
    "z-image-loud": Case("z-image", {"loud": True, "keen": True}),
}
#: The models as other tests use them. Only the processor's result is compared with these.
PLAIN = {f"{family}-plain": Case(family) for family in ("flux1", "flux2-klein", "z-image")}


def picture(width, height):
    """Coloured waves, as 8-bit pixels."""
    y, x, colour = np.ogrid[:height, :width, :3]
    return (128 + 100 * np.sin(x / (5 + colour) + y / (9 - 2 * colour))).astype(np.uint8)


def generate(case, model, device="cpu", **options):
    references = []
    for size in case.references:
        references.append(models.fresh_folder() / "reference.png")
        pixels = picture(*size) * np.uint8([0, 0, 1]) if case.other_references else picture(*size)
        Image.fromarray(pixels).save(references[-1])
    names = ("prompt", "negative", "size", "steps", "cfg", "guidance")
    fields = {name: getattr(case, name) for name in names} | {"references": tuple(references)}
    with Engine() as engine:
        return pictures.picture(
            engine, model=model, seed=SEED, sampler="euler", device=device, **fields, **options
        )


@cache
def expected():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)

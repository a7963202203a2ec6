"""The jobs that start from pictures, on which the pipeline is compared with diffusers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.flow_cases import picture

OUTPUTS = Path(__file__).with_name("reference.npz")
PROMPT, NEGATIVE = "a lighthouse in a storm", "blurry"
SEED, STEPS, CFG = 11, 5, 3.0
SIZE = (64, 48)
HIRES_SIZE = (96, 72)
START = picture(*SIZE)
REFERENCE = picture(86, 70)  # off multiples of 16, so it is trimmed
MASK = np.zeros(SIZE[::-1], np.uint8)
MASK[16:, 16:48] = 255


@dataclass(frozen=True)
class Case:
    family: str
    kind: str  # img2img, inpaint, hires, ancestral or edit
    strength: float | None = None
    nine_channels: bool = False


CASES = {
    "sd1-img2img": Case("sd1", "img2img", 0.6),
    "sd1-img2img-whole": Case("sd1", "img2img", 1.0),
    "sdxl-img2img": Case("sdxl", "img2img", 0.7),
    "sd1-inpaint": Case("sd1", "inpaint", 0.8),
    "sd1-inpaint-whole": Case("sd1", "inpaint", 1.0),
    "sd1-inpaint-9": Case("sd1", "inpaint", 1.0, nine_channels=True),
    "sdxl-inpaint-9": Case("sdxl", "inpaint", 0.8, nine_channels=True),
    "sd1-hires": Case("sd1", "hires", 0.6),
    "sd1-ancestral": Case("sd1", "ancestral"),
    "z-image-img2img": Case("z-image", "img2img", 0.7),
    "z-image-inpaint": Case("z-image", "inpaint", 0.7),
    "klein-edit": Case("flux2-klein", "edit"),
}

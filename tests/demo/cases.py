"""The jobs whose pictures diffusers has also made from the demo model."""

from pathlib import Path

import numpy as np
from PIL import Image

PROMPT = "snowy mountains at sunset"
SEED = 1
CASES = {
    "default": {},
    "small": {"size": (128, 96), "steps": 4, "sampler": "euler", "schedule": "normal"},
}


def reference_path(name):
    return Path(__file__).with_name(f"diffusers-{name}.png")


def reference(name):
    with Image.open(reference_path(name)) as image:
        return np.array(image)

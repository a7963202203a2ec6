"""Tiny seeded upscalers, controls and image networks, and what other libraries make of them.

Their names and shapes are those libraries' own: the reference scripts store them with the outputs.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from calotype.formats.writers import write_safetensors
from calotype.models import names
from tests.support import manifests, models

DATA = Path(__file__).with_name("data")
TRAINED = {
    "trained-rrdb": "RealESRGAN_x4plus_anime_6B.safetensors",
    "trained-compact": "realesr-animevideov3-rezipped.pth",
    "trained-span": "team46_span.pth",
}
#: Each with its scale.
UPSCALERS = {
    "real-esrgan-4": 4,
    "real-esrgan-2": 2,
    "real-esrgan-1": 1,
    "bsrgan-2": 2,
    "old-esrgan-4": 4,
    "old-esrgan-1": 1,
    "compact": 2,
    "span": 4,
    "span-no-norm": 2,
}
PROMPT, NEGATIVE = "a lighthouse in a storm", "blurry"
SEED, STEPS, CFG = 5, 3, 3.0
DEPTH_SIZE = (70, 42)
DEPTH_CONFIG = {"backbone_config": {"num_attention_heads": 2}}
ENCODER_CONFIG = {"num_attention_heads": 2, "hidden_act": "gelu"}


@dataclass(frozen=True)
class Use:
    file: str
    type: str | None = None
    strength: float = 1.0
    start: float = 0.0
    end: float = 1.0


@dataclass(frozen=True)
class Job:
    family: str
    uses: tuple[Use, ...] = ()
    options: dict = field(default_factory=dict)  # of the tiny model
    seamless: bool = False

    @property
    def size(self):
        """Z-Image pads this many patches, and a UNet halves it unevenly."""
        return (56, 40) if self.family in models.FAMILIES else (96, 64)


JOBS = {
    "sd1": Job("sd1", (Use("controlnet-sd1", strength=0.8),)),
    "sdxl": Job("sdxl", (Use("controlnet-sdxl"),)),
    "union": Job("sdxl", (Use("union", "depth"),)),
    "promax": Job("sdxl", (Use("promax", "tile", 0.9),)),
    "ip-sd1": Job("sd1", (Use("ip-sd1", strength=0.7),)),
    "ip-plus-sdxl": Job("sdxl", (Use("ip-plus-sdxl"),)),
    "style-sd1": Job("sd1", (Use("ip-plus-sd1", "style", 2.0),)),
    "style-sdxl": Job("sdxl", (Use("ip-sdxl", "style", 2.0),)),
    "several": Job(
        "sd1",
        (
            Use("controlnet-sd1", end=0.7),
            Use("controlnet-sd1", strength=0.5, start=0.3),
            Use("ip-sd1", strength=0.6),
        ),
    ),
    "flux1-pro-2": Job("flux1", (Use("flux1-pro-2", strength=0.7),), {"base": True}),
    "flux1-union": Job("flux1", (Use("flux1-union", "depth"),), {"base": True}),
    "z-image": Job("z-image", (Use("z-image", strength=0.8),)),
    "z-image-lite": Job("z-image", (Use("z-image-lite"),)),
    "seamless-sd1": Job("sd1", seamless=True),
    "seamless-sdxl": Job("sdxl", seamless=True),
}


def picture(width, height, number=0):
    """Waves and a chequerboard, as 8-bit pixels."""
    y, x, colour = np.ogrid[:height, :width, :3]
    waves = 80 * np.sin(x / (3 + colour + number) + y / (7 - 2 * colour))
    return (108 + waves + 40 * ((x // 9 + y // 7 + number) % 2)).astype(np.uint8)


def control_picture(job, number):
    """A ControlNet's has the job's size, and an IP-Adapter's any."""
    return picture(*((50, 37) if job.uses[number].file.startswith("ip") else job.size), number)


@cache
def stored(group):
    with np.load(DATA / f"{group}.npz") as arrays:
        return dict(arrays)


def seeded(name, layout):
    # `models.seeded` would take any name with that word for a table's.
    plain = {key: f"{name}.{key}".replace("embedding", "") for key in layout}
    values = models.seeded({plain[key]: tuple(shape) for key, shape in layout.items()})
    tensors = {key: values[plain[key]] for key in layout}
    if name in UPSCALERS:
        _keep_within_range(name, tensors)
    for key in tensors:
        if "cond_embedding" in key and key.endswith("weight"):
            tensors[key] *= 2  # or the map would fade away in its eight layers
        elif key.endswith(("lambda1", "head.conv3.bias")):
            tensors[key] += 1
    return tensors


def _keep_within_range(name, tensors):
    *_, kernel, bias = tensors
    tensors[kernel] /= 4
    tensors[bias] = tensors[bias] / 4 + (0 if name == "compact" else 0.5)
    for key, values in tensors.items():
        if name == "compact" and values.ndim == 1 and key.endswith("weight"):
            tensors[key] = (values - 1) * 7  # PReLU's slopes, of both signs and past 1
        if name == "span" and key in ("conv_1.sk.weight", "conv_1.conv.0.weight"):
            values /= 64


def tensors(name, group):
    return seeded(name, json.loads(str(stored(group)["layouts"]))[name])


@cache
def file(name, group="controls"):
    if name in TRAINED:
        return trained(TRAINED[name])
    config = {"depth": DEPTH_CONFIG, "encoder": ENCODER_CONFIG}.get(name)
    path = models.fresh_folder() / f"{name}.safetensors"
    return write_safetensors(path, tensors(name, group), config and models.metadata({"": config}))


def in_ldm_names(tensors):
    """A ControlNet of diffusers' as the original code names it."""
    rules = (
        (r"controlnet_cond_embedding\.conv_in", "input_hint_block.0"),
        (
            r"controlnet_cond_embedding\.blocks\.(\d)",
            lambda n: f"input_hint_block.{2 + 2 * int(n[1])}",
        ),
        (r"controlnet_cond_embedding\.conv_out", "input_hint_block.14"),
        (r"controlnet_down_blocks\.(\d+)", r"zero_convs.\1.0"),
        ("controlnet_mid_block", "middle_block_out.0"),
    )
    renamed = {}
    for old, new in names.unet_from_diffusers(tensors).items():
        for pattern, replacement in rules:
            new = re.sub(pattern, replacement, new)
        renamed[f"control_model.{new}"] = tensors[old]
    return renamed


def trained(name):
    if not (path := manifests.FOLDER.with_name("weights") / name).is_file():
        pytest.skip("the trained weights for tests (../shared/weights) are absent")
    return path

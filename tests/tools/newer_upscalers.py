"""Tiny seeded RealPLKSR and DAT upscalers, under spandrel's names and shapes."""

import json
from functools import cache

import numpy as np

from calotype.formats.writers import write_safetensors
from tests.support import models
from tests.tools.cases import DATA

OUTPUTS = DATA / "newer_upscalers.npz"
SIZE = (37, 21)  # no multiple of a window
_PLKSR = {"dim": 32, "n_blocks": 2}
_DAT = {"embed_dim": 48, "depth": [4, 2], "num_heads": [4, 4], "img_size": 16, "split_size": [4, 8]}
#: spandrel's arguments for each.
UPSCALERS = {
    "plksr": _PLKSR,
    "plksr-layer-norm": {"dim": 24, "n_blocks": 2, "kernel_size": 13, "use_ea": False}
    | {"layer_norm": True, "upscaling_factor": 2},
    **{
        f"plksr-dysample-{n}": _PLKSR | {"dysample": True, "upscaling_factor": n} for n in (1, 3, 4)
    },
    "dat": _DAT | {"upscale": 4},
    "dat-3": _DAT | {"upscale": 3, "depth": [2], "split_size": [8, 2], "qkv_bias": False},
    "dat-light": _DAT
    | {"embed_dim": 60, "depth": [3], "num_heads": [6], "expansion_factor": 2.0}
    | {"resi_connection": "3conv", "upsampler": "pixelshuffledirect"},
}


@cache
def stored():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)


def seeded(layout, buffers):
    """`buffers` are the tensors that training leaves alone."""
    tensors = models.seeded({name: tuple(shape) for name, shape in layout.items()})
    last = max((name for name in tensors if name.count(".") == 2 and "feats" in name), default="")
    for name, values in tensors.items():
        if name == last or name in ("conv_last.weight", "upsample.0.weight"):
            values /= 4  # so that few pixels clip
        elif name.endswith(("offset.weight", "temperature", "pos3.2.weight")):
            values *= 4
    return tensors | buffers


def tensors(name):
    buffers = {k.partition(":")[2]: v for k, v in stored().items() if k.startswith(f"{name}:")}
    return seeded(json.loads(stored()["layouts"].tobytes())[name], buffers)


@cache
def file(name):
    return write_safetensors(models.fresh_folder() / f"{name}.safetensors", tensors(name))

"""The adapters on which Calotype is compared with PEFT and LyCORIS.

The reference holds the names and shapes that those libraries save, and what they compute. The
values come from a seed.
"""

import json
import math
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from calotype import ImageEvent, Request
from calotype.formats.quantise import recoded
from calotype.formats.writers import write_gguf, write_safetensors
from tests.support import flow_models, models

REFERENCE = Path(__file__).with_name("reference.npz")
PROMPT, SEED, STEPS, SIDE = "a red fox", 3, 2, 64
_GAINS = {".diff": 0.3, ".hada_": 1.5, ".lokr_": 1.0}  # so that every kind has a like effect


@dataclass(frozen=True)
class Kind:
    library: str  # "peft" or "lycoris"
    algorithm: str
    options: dict = field(default_factory=dict)

    @property
    def strength(self):
        """LyCORIS leaves a DoRA's delta in at strength 0, so we agree with it only at 1."""
        return 0.75 if self.library == "lycoris" and "weight_decompose" not in self.options else 1.0


KINDS = {
    "lora": Kind("peft", "lora"),
    "lora-rs-bias": Kind("peft", "lora", {"use_rslora": True, "lora_bias": True}),
    "lora-patterns": Kind("peft", "lora", {"alpha_pattern": {"conv": 9, "to_q": 1, "fc1": 7}}),
    "dora": Kind("peft", "lora", {"use_dora": True}),
    "loha-peft": Kind("peft", "loha", {"use_effective_conv2d": True}),
    "lokr-peft": Kind("peft", "lokr"),
    "locon": Kind("lycoris", "locon"),
    "locon-mid-rs": Kind("lycoris", "locon", {"use_tucker": True, "rs_lora": True}),
    "loha": Kind("lycoris", "loha"),
    "loha-tucker": Kind("lycoris", "loha", {"use_tucker": True}),
    "lokr": Kind("lycoris", "lokr", {"factor": 2}),
    "lokr-full": Kind("lycoris", "lokr", {"factor": 4, "full_matrix": True}),
    "lokr-both": Kind("lycoris", "lokr", {"decompose_both": True, "use_tucker": True, "rank": 2}),
    "dora-rows": Kind("lycoris", "locon", {"weight_decompose": True, "wd_on_out": True}),
    "dora-columns": Kind("lycoris", "locon", {"weight_decompose": True, "wd_on_out": False}),
    "loha-dora": Kind("lycoris", "loha", {"weight_decompose": True}),
    "lokr-dora": Kind("lycoris", "lokr", {"weight_decompose": True, "factor": 2}),
    "full": Kind("lycoris", "full"),
}


@dataclass(frozen=True)
class Picture:
    family: str
    kind: str
    quantised: bool = False


PICTURES = {
    f"{case.family}/{case.kind}{'/Q4_K' * case.quantised}": case
    for case in (
        Picture("sd1", "lora-patterns"),
        Picture("sd1", "full"),
        Picture("sd2", "locon-mid-rs"),
        Picture("sdxl", "loha"),
        Picture("flux1", "dora"),
        Picture("flux1", "lora", quantised=True),
        Picture("flux1", "dora-columns"),
        Picture("flux2-klein", "lokr", quantised=True),
        Picture("z-image", "lora"),
    )
}


@cache
def reference():
    with np.load(REFERENCE) as stored:
        return dict(stored)


def seeded(layout):
    """A shape is filled from the seed; a number, such as an alpha, is kept."""
    tensors = {}
    for name, shape in layout.items():
        if isinstance(shape, float):
            values = np.array(shape)
        elif re.search("dora_scale|magnitude", name):
            values = models.seeded({f"{name}.scale": (math.prod(shape),)})[f"{name}.scale"]
        else:
            values = models.seeded({name.replace("embedding", ""): shape}).popitem()[1]
            values = values * next((gain for word, gain in _GAINS.items() if word in name), 0.75)
        tensors[name] = values.reshape(() if isinstance(shape, float) else shape).astype("f2")
    return tensors


def write_adapter(name, folder):
    """The file that the library would have saved for this case."""
    saved = json.loads(reference()[f"{name}/file"].item())
    return write_safetensors(
        folder / "adapter.safetensors", seeded(saved["layout"]), saved["header"]
    )


@cache
def layers(encoding):
    """A convolution and a linear layer whose rows are whole Q4_K blocks."""
    shapes = {"conv.weight": (48, 256, 3, 3), "linear.weight": (48, 256)}
    stored = {
        name: recoded(values.reshape(len(values), -1), encoding).reshaped(values.shape)
        for name, values in models.seeded(shapes).items()
    }
    biases = models.seeded({"conv.bias": (48,), "linear.bias": (48,)})
    return stored | {name: recoded(values, "F32") for name, values in biases.items()}


def pixels():
    return np.random.RandomState(0).standard_normal((1, 2, 2, 256)).astype(np.float32)


@cache
def quantised_denoiser(family):
    return {
        name: recoded(values, "Q4_K" if values.ndim == 2 and not values.shape[1] % 256 else "F32")
        for name, values in flow_models.denoiser(family, wide=True).items()
    }


@cache
def model_and_parts(family, quantised=False):
    if family in models.FAMILIES:
        return models.checkpoint(family, dtype=np.float16), ()
    parts = dict(flow_models.files(family))
    denoiser = parts.pop("denoiser")
    if quantised:
        denoiser = write_gguf(
            models.fresh_folder() / f"{denoiser.stem}.gguf", quantised_denoiser(family)
        )
    return denoiser, tuple(parts.values())


def low_rank(layers, rank=4, seed=0):
    """Layer -> (up, down), for layer -> (rows, columns)."""
    shapes = {f"{name}.up": (shape[0], rank) for name, shape in layers.items()}
    shapes |= {f"{name}.down": (rank, shape[1]) for name, shape in layers.items()}
    values = models.seeded(shapes, seed)
    return {name: (values[f"{name}.up"], values[f"{name}.down"]) for name in layers}


def kohya(factors, prefix="lora_unet_"):
    return {
        f"{prefix}{name.replace('.', '_')}.lora_{side}.weight": values
        for name, pair in factors.items()
        for side, values in zip(("up", "down"), pair, strict=True)
    }


def write(tensors, metadata=None, name="adapter"):
    return write_safetensors(models.fresh_folder() / f"{name}.safetensors", tensors, metadata)


def events(engine, **settings):
    defaults = {"prompt": PROMPT, "size": (SIDE, SIDE), "steps": STEPS, "seed": SEED, "cfg": 1}
    return list(engine.generate(Request(**defaults | settings)))


def picture(engine, **settings):
    (image,) = (event for event in events(engine, **settings) if isinstance(event, ImageEvent))
    return image.pixels

"""Each family at full size, with random weights, in the layout of its real files."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from calotype.benchmark.flow_shapes import (
    anima_shapes,
    flux1_shapes,
    flux2_klein_shapes,
    flux3_klein_shapes,
    krea2_shapes,
    qwen_image21_shapes,
    qwen_image_shapes,
    z_image_shapes,
)
from calotype.benchmark.part_shapes import (
    qwen3_shapes,
    qwen25_shapes,
    qwen_vae_shapes,
    t5_shapes,
    wan_vae_shapes,
)
from calotype.benchmark.random_weights import random_tensors
from calotype.benchmark.shapes import (
    Files,
    clip_shapes,
    flux1_vae_shapes,
    flux2_vae_shapes,
    sd1_shapes,
    sdxl_shapes,
)
from calotype.formats import TensorFile
from calotype.formats.tensors import StoredTensor
from calotype.models import FAMILIES, identify
from calotype.models.base import Model
from calotype.models.family import Overrides
from calotype.system.arrays import Shape


@dataclass(frozen=True)
class Benchmark:
    """A model of the published size, which `bench` fills with random weights."""

    title: str
    side: int
    cfg: bool
    files: Files  # the model first; the GGUF files are quantised
    steps: int = 4  # of a whole picture that is compared with another program's

    def tensor_files(self, encoding: str = "Q4_0") -> list[TensorFile]:
        chosen = {name: encoding if name.endswith(".gguf") else "F16" for name in self.files}
        return [
            TensorFile(Path(name), random_tensors(name, layout(), chosen[name]))
            for name, layout in self.files.items()
        ]

    def model(self, encoding: str = "Q4_0") -> Model:
        identities = [identify(file) for file in self.tensor_files(encoding)]
        parts = {role: part for each in identities for role, part in each.parts.items()}
        return FAMILIES[str(identities[0].family)].build(parts, Overrides())


_QWEN3 = {"qwen3.gguf": qwen3_shapes}
_QWEN3_VL = {"qwen3vl-4b.gguf": qwen3_shapes}
_QWEN3_8B = {"qwen3vl-8b.gguf": partial(qwen3_shapes, width=4096, hidden=12288)}
_QWEN3_SMALL = {
    "qwen3-06b-base.gguf": partial(qwen3_shapes, width=1024, hidden=3072, heads=16, layers=28)
}
_FLUX1_TEXT: Files = {"t5xxl.gguf": t5_shapes, "clip_l.safetensors": clip_shapes}
_FLUX1_VAE = {"ae.safetensors": flux1_vae_shapes}
_FLUX2_VAE = {"flux2-vae.safetensors": flux2_vae_shapes}
_WAN_VAE = {"qwen_image_vae.safetensors": wan_vae_shapes}

#: By family.
SUBJECTS = {
    "anima": Benchmark(
        "Anima 2B Turbo",
        1024,
        False,
        {"anima-turbo.gguf": anima_shapes, **_QWEN3_SMALL, **_WAN_VAE},
        steps=10,
    ),
    "flux1": Benchmark(
        "FLUX.1 schnell",
        1024,
        False,
        {"flux1-schnell.gguf": flux1_shapes, **_FLUX1_TEXT, **_FLUX1_VAE},
    ),
    "flux2-klein": Benchmark(
        "FLUX.2 klein 4B", 1024, False, {"klein.gguf": flux2_klein_shapes, **_QWEN3, **_FLUX2_VAE}
    ),
    "flux3-klein": Benchmark(
        "FLUX.3 klein",
        1024,
        False,
        {"flux3-klein.gguf": flux3_klein_shapes, **_QWEN3_VL, **_FLUX2_VAE},
    ),
    "krea2": Benchmark(
        "Krea 2 Turbo",
        1024,
        False,
        {"krea2-turbo.gguf": krea2_shapes, **_QWEN3_VL, **_WAN_VAE},
        steps=8,
    ),
    "qwen-image": Benchmark(
        "Qwen-Image",
        1024,
        False,
        {"qwen-image.gguf": qwen_image_shapes, "qwen2.5vl-7b.gguf": qwen25_shapes, **_WAN_VAE},
    ),
    "qwen-image-2.1": Benchmark(
        "Qwen-Image 2.1",
        1024,
        False,
        {
            "qwen-image-2.1.gguf": qwen_image21_shapes,
            **_QWEN3_8B,
            "qwen_image_2.1_vae.safetensors": qwen_vae_shapes,
        },
    ),
    "sd1": Benchmark("SD1.5", 512, True, {"sd15.safetensors": sd1_shapes}, steps=10),
    "sdxl": Benchmark("SDXL", 1024, True, {"sdxl.safetensors": sdxl_shapes}, steps=10),
    "z-image": Benchmark(
        "Z-Image Turbo",
        1024,
        False,
        {"z-image-turbo.gguf": z_image_shapes, **_QWEN3, **_FLUX1_VAE},
        steps=8,
    ),
}


def random_lora(model: Model, rank: int) -> dict[str, StoredTensor]:
    """A LoRA on every linear layer of the denoiser."""
    layout: dict[str, Shape] = {}
    for name, tensor in model.parts["denoiser"].tensors.items():
        if name.endswith(".weight") and len(tensor.shape) == 2:
            layer = "diffusion_model." + name.removesuffix(".weight")
            layout[f"{layer}.lora_A.weight"] = (rank, tensor.shape[1])
            layout[f"{layer}.lora_B.weight"] = (tensor.shape[0], rank)
    return random_tensors(f"rank {rank} LoRA for {model.family}", layout)

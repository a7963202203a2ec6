"""Each family at full size, with random weights, in the layout of its real files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from calotype.arrays import Shape
from calotype.benchmark import layouts_flow as flow
from calotype.benchmark import layouts_sd as sd
from calotype.benchmark.random_weights import random_tensors
from calotype.formats import TensorFile
from calotype.formats.tensors import StoredTensor
from calotype.models import FAMILIES, identify
from calotype.models.base import Model
from calotype.models.family import Overrides

Layouts = Mapping[str, Callable[[], Mapping[str, Shape]]]


@dataclass(frozen=True)
class Subject:
    title: str
    side: int
    cfg: bool
    files: Layouts  # the model first; the GGUF files are quantised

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


SUBJECTS = {
    "sd1": Subject("SD1.5", 512, True, {"sd15.safetensors": sd.sd15}),
    "sdxl": Subject("SDXL", 1024, True, {"sdxl.safetensors": sd.sdxl}),
    "flux2-klein": Subject(
        "FLUX.2 klein 4B",
        1024,
        False,
        {
            "klein.gguf": flow.flux2_klein,
            "qwen3.gguf": flow.qwen3,
            "flux2-vae.safetensors": sd.flux2_vae,
        },
    ),
    "z-image": Subject(
        "Z-Image Turbo",
        1024,
        False,
        {
            "z-image-turbo.gguf": flow.z_image,
            "qwen3.gguf": flow.qwen3,
            "ae.safetensors": sd.flux1_vae,
        },
    ),
    "flux1": Subject(
        "FLUX.1 schnell",
        1024,
        False,
        {
            "flux1-schnell.gguf": flow.flux1,
            "t5xxl.gguf": flow.t5,
            "clip_l.safetensors": sd.clip,
            "ae.safetensors": sd.flux1_vae,
        },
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

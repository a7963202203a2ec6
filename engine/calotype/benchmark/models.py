"""Each family at full size, with random weights, in the layout of its real files."""

from dataclasses import dataclass
from pathlib import Path

from calotype.arrays import Shape
from calotype.benchmark.random_weights import random_tensors
from calotype.formats import TensorFile
from calotype.formats.tensors import StoredTensor
from calotype.models import FAMILIES, identify
from calotype.models.base import Model
from calotype.models.family import Benchmark, Overrides


@dataclass(frozen=True)
class Subject(Benchmark):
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
    name: Subject(**vars(family.benchmark)) for name, family in FAMILIES.items() if family.benchmark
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

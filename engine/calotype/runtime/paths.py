"""The GPUs, and the ways of computing on each."""

import functools
import hashlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from calotype.gpu import shaders, tuning
from calotype.gpu.adapters import BACKENDS, GpuAdapter, adapters, best_first
from calotype.gpu.units import MatrixShape
from calotype.runtime import crashes, records
from calotype.runtime.records import Subject

_MOST_WORKGROUP_BYTES = 64 << 10


@dataclass(frozen=True)
class GpuPath:
    adapter: GpuAdapter
    kernels: Literal["matrix", "portable"]

    @property
    def subject(self) -> Subject:
        gpu = self.adapter
        identity = repr((gpu.hardware, gpu.name, gpu.backend, gpu.library, self.kernels))
        return Subject(
            hashlib.sha256(identity.encode()).hexdigest()[:16],
            f"The {self.kernels} kernels are not used on {gpu.name} ({gpu.backend}, {gpu.library})",
            f"{gpu.driver} {platform.mac_ver()[0]}".strip(),  # a Mac's driver is part of macOS
            _kernel_digest(gpu.shapes),
        )

    def __str__(self) -> str:
        return f"{self.kernels} kernels on {self.adapter.library}"


def listing(library: str) -> Subject:
    """Drivers are loaded to be listed, and can crash even then."""
    return Subject(library, f"{library} is not used to look for GPUs", "", "")


def listed(library: str) -> list[GpuAdapter]:
    """Empty if the last attempt to list them ended the process."""
    crashes.inquire()
    if records.read(listing(library)).failure:
        return []
    with crashes.watching(listing(library), "the list of GPUs"):
        return adapters(library)


def distinct(found: list[GpuAdapter]) -> list[GpuAdapter]:
    """Each GPU's first adapter."""
    first: dict[object, GpuAdapter] = {}
    for adapter in found:
        first.setdefault(adapter.hardware, adapter)
    return best_first(list(first.values()))


def gpus() -> list[GpuAdapter]:
    """Best first. Dawn turns some drivers down, so wgpu's list completes its own."""
    return distinct([*listed("wgpudawn"), *listed("wgpu")])


def paths(gpu: GpuAdapter) -> Iterator[GpuPath]:
    """In the order in which to try them. Only Dawn outlives a reset of the driver."""
    for backend in BACKENDS[BACKENDS.index(gpu.backend) :]:
        for library in ("wgpudawn", "wgpu"):
            for adapter in listed(library):
                if (adapter.hardware, adapter.backend) == (gpu.hardware, backend):
                    if adapter.shapes:
                        yield GpuPath(adapter, "matrix")
                    yield GpuPath(adapter, "portable")


@functools.cache
def _kernel_digest(shapes: tuple[MatrixShape, ...]) -> str:
    """New kernels and new candidate tiles are tried and measured again."""
    digest = hashlib.sha256(repr(tuning.candidates(shapes, _MOST_WORKGROUP_BYTES)).encode())
    for template in sorted(shaders.TEMPLATES.glob("*.wgsl")):
        digest.update(template.read_bytes())
    return digest.hexdigest()[:16]

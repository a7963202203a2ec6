"""What the runtime says about devices and memory."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["fits", "streams", "cannot-run"]


@dataclass(frozen=True)
class DeviceInfo:
    index: int | None  # for --device; None is the numpy path
    name: str
    kind: Literal["discrete", "integrated", "software", "cpu"]
    backend: str  # Vulkan, Metal, D3D12 or numpy
    driver: str
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class MemoryUse:
    """Bytes allocated now. The first three are on the device."""

    weights: int = 0
    working: int = 0
    staging: int = 0
    other_programs: int = 0
    device_total: int = 0
    ram: int = 0

    @property
    def device(self) -> int:
        return self.weights + self.working + self.staging


@dataclass(frozen=True)
class StageForecast:
    name: str
    weights: int
    working: int
    staging: int
    streamed: int = 0  # bytes of weights that cross to the device on every run
    tiled: bool = False
    on_cpu: bool = False
    eight_bit: bool = False  # whether any of its products are

    @property
    def peak(self) -> int:
        return self.weights + self.working + self.staging


@dataclass(frozen=True)
class Forecast:
    verdict: Verdict
    budget: int
    peak_bytes: int
    stages: tuple[StageForecast, ...]
    advice: str = ""  # why it streams or cannot run, and what to change
    picture_bytes: int = 0  # of RAM, for the pictures themselves; no part of `peak_bytes`


@dataclass(frozen=True)
class KernelTime:
    """One launch of one kernel."""

    kernel: str
    sizes: str
    seconds: float
    operations: float
    traffic: float  # bytes that it cannot avoid moving

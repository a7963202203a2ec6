"""What the engine reports: a job's events, and facts about devices and memory."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from calotype.errors import Notice
from calotype.request import Request
from calotype.system.files import expanded

if TYPE_CHECKING:
    from PIL import Image

    from calotype.images import Photo
    from calotype.system.arrays import Bytes

Verdict = Literal["fits", "streams", "cannot-run"]
_PASS = ("encode", "control", "denoise", "decode")
STAGE_LABELS: Mapping[str, str] = {
    "plan": "Planning",
    "load": "Loading",
    "read": "Reading the idea",
    "write": "Writing the prompt",
    "text": "Encoding text",
    "map": "Making the control's map",
    "style": "Encoding the control's picture",
    "encode": "Encoding the picture",
    "control": "Encoding the controls",
    "denoise": "Denoising",
    "decode": "Decoding",
    "upscale": "Enlarging",
    "hires-encode": "Enlarging",
    "hires-control": "Encoding the controls",
    "hires-denoise": "Adding detail",
    "hires-decode": "Decoding",
    "detect": "Finding faces",
    **{f"redraw-{stage}": "Adding detail" for stage in _PASS},
    **{f"face-{stage}": "Repairing a face" for stage in _PASS},
}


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
    eight_bit: bool = False  # whether any of its matmuls are
    from_files: int = 0  # bytes of weights that numpy reads at every run, and does not hold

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


@dataclass(frozen=True)
class StageEvent:
    """A stage begins. `name` is a key of STAGE_LABELS."""

    name: str
    index: int = 0  # of the picture within the job

    @property
    def label(self) -> str:
        return STAGE_LABELS[self.name]


@dataclass(frozen=True)
class StepEvent:
    """Step `step` of `steps` is done, counted from 1 in each denoising stage."""

    step: int
    steps: int
    seconds: float  # that this step took
    seconds_left: float  # an estimate for the job's remaining steps
    fraction: float  # of all the job's denoising
    pictures: int = 1  # that those two cover


@dataclass(frozen=True, eq=False)
class PreviewEvent:
    """The picture so far, perhaps smaller than it will be. Only with `Request.previews`."""

    pixels: Bytes = field(repr=False)  # [height, width, 3]
    size: tuple[int, int] | None = None  # of the finished picture


@dataclass(frozen=True)
class MemoryEvent:
    use: MemoryUse
    forecast: Forecast
    peak_bytes: int  # on the device, since the job began
    stage_peaks: Mapping[str, int]


@dataclass(frozen=True)
class NoticeEvent:
    """Something that the user should know, such as a size that had to change."""

    text: str


@dataclass(frozen=True)
class PromptEvent:
    """A prompt as far as it is written. Its last event is "written", or "kept" where the language
    model refused or said nothing: `text` is then the user's own."""

    text: str
    index: int  # of the picture within the job
    seed: int
    tokens: int
    state: Literal["writing", "written", "kept"] = "writing"


@dataclass(frozen=True, eq=False)
class ImageEvent:
    """A finished picture. Nothing is written until `save` is called."""

    photo: Photo  # in the depth and colour space of the picture that it was made from
    index: int
    seed: int
    request: Request  # makes this one picture again; every default is filled in
    seconds: Mapping[str, float]  # for each stage, since the job began
    metadata: Mapping[str, str] = field(repr=False)  # the text fields of its PNG

    @cached_property
    def pixels(self) -> Bytes:
        """8-bit sRGB: [height, width, 3], or 4 with transparency."""
        return self.photo.srgb()

    @property
    def image(self) -> Image.Image:
        """An 8-bit PIL image, whose `info` holds the metadata and the photo's traits."""
        image: Image.Image = self.photo.image()
        image.info.update(self.metadata.items())
        return image

    @property
    def label(self) -> str:
        """Words for its file's name."""
        from calotype.images import Numbered
        from calotype.prompts.tags import without_folders

        if self.request.upscale:
            return Numbered.label_after(Path(str(self.request.image)), "upscaled")
        return f"{self.seed} {without_folders(self.request.prompt)}"

    def save(self, target: str | Path) -> Path:
        """Write the picture atomically, and return its path.

        A name ending in .png, .jpg, .webp or .tif is replaced, unless it is read-only or one of
        the job's own pictures. Anything else is a folder, where a PNG gets an unused name.
        """
        from calotype import images  # which `import calotype` should not wait for

        path = expanded(target)
        is_file = path.suffix.lower() in images.FORMATS and not path.is_dir()
        where = images.Named(path) if is_file else images.Numbered(path, self.label)
        inputs = self.request.picture_paths()
        written = images.save_picture(self.photo, where, self.metadata, inputs=inputs)
        for notice in written.notices:
            warnings.warn(notice, Notice, stacklevel=2)
        return written.path


Event = StageEvent | StepEvent | PreviewEvent | MemoryEvent | NoticeEvent | PromptEvent | ImageEvent

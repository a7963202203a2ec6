"""What Qwen-Image and Qwen-Image 2.1 share: their steps, positions and way of seeing references."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from calotype.graph.weights import Weights
from calotype.images.pixels import Size
from calotype.models.base import Part, ReferencePicture, Role, TextStage, VisionConditioned
from calotype.models.families import flow
from calotype.models.families.flow import FlowConfig, FlowModel
from calotype.models.family import PartRequirement
from calotype.models.presets import Preset
from calotype.models.sections import Section
from calotype.models.text import qwen_tower
from calotype.models.text.qwen_vl_encoder import QwenVlEncoder
from calotype.networks.positions import grid
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats, Shape

#: The schedule that stands for the makers' own. `simple` stays what it is in other programs.
OWN_SCHEDULE = "normal"
REFERENCE_SIDE = 1024  # of a square with a reference's area
TIME_EMBEDDER = "time_text_embed.timestep_embedder"
_LAST_SIGMA = 0.02
_MULTIPLE = 32


class QwenModel(FlowModel, VisionConditioned):
    time_layer = f"{TIME_EMBEDDER}.linear_1"
    _encoder: QwenVlEncoder

    @abstractmethod
    def seen_size(self, size: Size) -> Size:
        """At which the text encoder is shown a picture of this size."""

    def reference_size(self, size: Size) -> Size:
        return with_area_of(size, REFERENCE_SIDE)

    def text_stage(self, prompts: tuple[str, ...], like: Conventions) -> TextStage:
        return self.text_with(prompts, (), like)

    def text_with(
        self,
        prompts: tuple[str, ...],
        pictures: Sequence[ReferencePicture],
        like: Conventions = OWN,
    ) -> TextStage:
        shown = [(picture, self.seen_size(picture.own_size)) for picture in pictures]
        return self._encoder.stage(prompts, shown, like)

    def centred(self, first_axis: int, latent: Shape) -> Floats:
        """A picture's positions, which count from its middle."""
        rows, columns = (range(side // 2 - side, side // 2) for side in self.token_grid(latent))
        return grid(first_axis, rows, columns)

    def usual_shift(self, latent: Shape, steps: int) -> float:
        return flow.shift_by_size(self.token_count(latent), (256, 0.5), (8192, 0.9))

    def sigmas(self, schedule: str, latent: Shape, steps: int) -> list[float]:
        """The makers' are stretched away from 1, so that the last step is a short one."""
        *plain, _ = super().sigmas(schedule, latent, steps)
        if schedule != OWN_SCHEDULE or steps == 1 or self.config.shift:
            return [*plain, 0.0]
        stretch = (1 - _LAST_SIGMA) / (1 - plain[-1])
        return [*(1 - (1 - sigma) * stretch for sigma in plain), 0.0]

    def preset(self, *loras: str) -> Preset | None:
        """Lightning LoRAs were distilled on steps that are not stretched."""
        preset = super().preset(*loras)
        return preset and replace(preset, schedule="simple")


def with_area_of(size: Size, side: int) -> Size:
    """That shape with the area of a square, up or down, in multiples of 32."""
    scale, longest = side / math.sqrt(math.prod(size)), side**2 // _MULTIPLE
    steps = (max(round(min(each * scale, longest) / _MULTIPLE), 1) for each in size)
    width, height = (count * _MULTIPLE for count in steps)
    return width, height


def flow_config(section: Section, weights: Weights, *, distilled: bool = False) -> FlowConfig:
    head = weights.shape("transformer_blocks.0.attn.norm_q.weight")[-1]
    return flow.flow_config(section, head, (16, 56, 56), 10000.0, distilled=distilled)


def tower_needs(
    encoder: PartRequirement, parts: Mapping[Role, Part]
) -> tuple[PartRequirement, ...]:
    """None where the encoder is known to hold its own."""
    tower, known = qwen_tower.need(encoder.kind, encoder.width), parts.get(encoder.role)
    return () if known and qwen_tower.holds_tower(known) and tower.role not in parts else (tower,)

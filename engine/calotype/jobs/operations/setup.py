"""What every pass through a model shares in one job: settings, text, controls, references."""

from dataclasses import dataclass, replace
from pathlib import Path

from calotype import demo
from calotype.images.pixels import Size
from calotype.jobs import defaults
from calotype.jobs.operations.base import Preparation
from calotype.jobs.operations.controls import OpenControl
from calotype.jobs.operations.maps import MakeMap
from calotype.jobs.operations.references import EncodeReferences
from calotype.jobs.operations.text import EncodeText
from calotype.jobs.sizes import at_own_area, is_small
from calotype.jobs.tools import Tools
from calotype.library import display_name
from calotype.library.opened import ModelCache, PreparedModel
from calotype.models.base import Model
from calotype.models.presets import Preset
from calotype.request import AS_REFERENCE, Request


@dataclass(frozen=True)
class Setup:
    request: Request  # with the model's defaults filled in
    prepared: PreparedModel
    tools: Tools
    maps: list[MakeMap]
    text: EncodeText
    controls: list[OpenControl]
    references: EncodeReferences
    preset: Preset | None
    notices: tuple[str, ...]

    @property
    def model(self) -> Model:
        return self.prepared.applied.model

    @property
    def preparations(self) -> list[Preparation]:
        return [*self.maps, self.text, *self.controls, self.references]

    @property
    def guiding_size(self) -> Size | None:
        """Of the first picture that the result should follow. A map gives only its shape."""
        sizes = [(each.size, each.map) for each in self.references.pictures]
        sizes += [(each.map.source.size, each.map) for each in self.controls if each.is_spatial]
        size, is_map = next(iter(sizes), (None, None))
        return at_own_area(self.model, size) if size and is_map else size

    def is_enlarged(self, picture: Size) -> bool:
        """Whether a start picture is painted larger than it is, at the model's own area."""
        return self.request.size is None and is_small(self.model, picture)


def set_up(asked: Request, models: ModelCache) -> Setup:
    tools = Tools(asked)
    prepared = models.prepare(tools.for_the_model)
    model = prepared.applied.model
    defaults.refuse_the_impossible(asked, model, prepared.path)
    request = defaults.with_defaults(asked, model)
    notices = [demo.NOTICE] if demo.is_demo(prepared.path) else []
    notices += [*prepared.notices, *defaults.unheeded(asked, request)]
    preset = model.preset(*(display_name(Path(lora.file)) for lora in prepared.loras))
    if preset and asked.steps is None and asked.cfg is None:
        notices.append(defaults.offer(preset))

    maps = [MakeMap(control, tools) for control in request.controls]
    pairs = list(zip(request.controls, maps, strict=True))
    controls = [OpenControl(c, made, model, tools) for c, made in pairs if c.file != AS_REFERENCE]
    for each in controls:
        if each.is_spatial:
            each.map.steer(display_name(each.file.path))
    shown = [(control, made) for control, made in pairs if control.file == AS_REFERENCE]
    references = EncodeReferences(request, model, shown)
    prompt, negative = prepared.prompts
    asking = replace(prepared, prompts=(references.asking + prompt, negative))
    text = EncodeText(request, asking, references.pictures)
    return Setup(request, prepared, tools, maps, text, controls, references, preset, tuple(notices))

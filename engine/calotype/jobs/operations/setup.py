"""What every pass through a model shares in one job: its settings, text and references."""

from dataclasses import dataclass
from pathlib import Path

from calotype import demo
from calotype.jobs import defaults
from calotype.jobs.operations.references import EncodeReferences
from calotype.jobs.operations.text import EncodeText
from calotype.jobs.workflow import Preparation
from calotype.library import display_name
from calotype.library.opened import ModelCache, PreparedModel
from calotype.models.base import Model
from calotype.models.presets import Preset
from calotype.request import Request


@dataclass(frozen=True)
class Setup:
    request: Request  # with the model's defaults filled in
    prepared: PreparedModel
    text: EncodeText
    references: EncodeReferences
    preset: Preset | None
    notices: tuple[str, ...]

    @property
    def model(self) -> Model:
        return self.prepared.applied.model

    @property
    def preparations(self) -> list[Preparation]:
        return [self.text, self.references]


def set_up(asked: Request, models: ModelCache) -> Setup:
    prepared = models.prepare(asked)
    model = prepared.applied.model
    defaults.refuse_the_impossible(asked, model, prepared.path)
    request = defaults.with_defaults(asked, model)
    notices = [demo.NOTICE] if demo.is_demo(prepared.path) else []
    notices += [*prepared.notices, *defaults.unheeded(asked, request)]
    preset = model.preset(*(display_name(Path(lora.file)) for lora in prepared.loras))
    if preset and asked.steps is None and asked.cfg is None:
        notices.append(defaults.offer(preset))
    text, references = EncodeText(request, prepared), EncodeReferences(request, model)
    return Setup(request, prepared, text, references, preset, tuple(notices))

"""What a window needs to know about a request and its model to lay out its controls."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from calotype import demo
from calotype.jobs.defaults import heeded
from calotype.jobs.workflow import Workflow
from calotype.library import display_name
from calotype.models.base import Defaults
from calotype.models.presets import Preset
from calotype.request import LANCZOS, OPTIONS, Request

_HEEDED_BY_AN_UPSCALE = frozenset({"image", "upscaler", "fix_faces"}).union(
    name for name, option in OPTIONS.items() if option.group in ("upscale", "machine")
)


@dataclass(frozen=True)
class Description:
    name: str
    path: Path
    family: str
    is_demo: bool
    parts: Mapping[str, Path]  # by role
    defaults: Defaults
    preset: Preset | None  # settings to offer, where a name says that few steps suffice
    request: Request  # with every default filled in
    size_multiple: int
    size: tuple[int, int]  # of the finished picture
    effective: frozenset[str]  # the fields of Request that this model heeds, at this CFG
    tokens: int
    negative_tokens: int | None  # None where the negative prompt has no effect
    notices: tuple[str, ...]


def describe(workflow: Workflow) -> Description:
    if (setup := workflow.setup) is None:
        return _of_an_upscale(workflow)
    model, path, counts = setup.model, setup.prepared.path, setup.text.token_counts
    return Description(
        name=display_name(path),
        path=path,
        family=model.family,
        is_demo=demo.is_demo(path),
        parts={role: part.path for role, part in model.parts.items()},
        defaults=model.defaults,
        preset=setup.preset,
        request=workflow.request,
        size_multiple=model.size_multiple,
        size=workflow.size,
        effective=heeded(setup.request, model),
        tokens=counts[0],
        negative_tokens=counts[1] if len(counts) > 1 else None,
        notices=workflow.all_notices(),
    )


def _of_an_upscale(workflow: Workflow) -> Description:
    """Nothing is denoised, so the upscaler stands in the model's place."""
    path = next(iter(workflow.files("upscaler")), Path(LANCZOS))
    return Description(
        name=display_name(path),
        path=path,
        family="upscaler",
        is_demo=False,
        parts={},
        defaults=Defaults(size=max(workflow.size), steps=0, cfg=1, sampler="", schedule=""),
        preset=None,
        request=workflow.request,
        size_multiple=1,
        size=workflow.size,
        effective=_HEEDED_BY_AN_UPSCALE,
        tokens=0,
        negative_tokens=None,
        notices=workflow.all_notices(),
    )

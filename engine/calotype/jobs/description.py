"""What a window needs to know about a model to lay out its controls."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from calotype import demo
from calotype.jobs.recipe import Recipe, uses_negative
from calotype.library import display_name
from calotype.models.base import Defaults


@dataclass(frozen=True)
class Description:
    name: str
    path: Path
    family: str
    is_demo: bool
    parts: Mapping[str, Path]  # by role
    defaults: Defaults
    size_multiple: int
    size: tuple[int, int]  # of the finished picture
    effective: frozenset[str]  # the fields of Request that this model heeds, at this CFG
    tokens: int
    negative_tokens: int | None  # None where the negative prompt has no effect
    notices: tuple[str, ...]


def describe(recipe: Recipe) -> Description:
    model, request, counts = recipe.model, recipe.request, recipe.text.token_counts
    heeded = {
        "negative": uses_negative(request),
        "guidance": model.defaults.guidance is not None,
        "clip_skip": model.defaults.clip_skip is not None,
        "prediction": model.prediction != "flow",
        "zero_terminal_snr": model.prediction != "flow",
        "references": model.edits,
        "fast_decode": "tiny_vae" in model.parts,
    }
    return Description(
        name=display_name(recipe.loadout.path),
        path=recipe.loadout.path,
        family=model.family,
        is_demo=demo.is_demo(recipe.loadout.path),
        parts={role: part.path for role, part in model.parts.items()},
        defaults=model.defaults,
        size_multiple=model.size_multiple,
        size=recipe.sizes.final,
        effective=frozenset(each.name for each in fields(request) if heeded.get(each.name, True)),
        tokens=counts[0],
        negative_tokens=counts[1] if len(counts) > 1 else None,
        notices=recipe.notices,
    )

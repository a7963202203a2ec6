"""The requests that carry on from a finished picture, worked out from its own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from calotype import InputError, Request, explore, provenance
from calotype.request import OPTIONS
from calotype.request.request import random_seed
from calotype_app.machine import on_this_machine

DETAIL_STRENGTH = 0.3
#: For a picture that no seed can make again, such as a photograph.
VARY_STRENGTHS = {"subtle": 0.35, "strong": 0.7}

#: What made that one picture, and has no place in a job that starts from it.
_ONE_OFF = {
    name: option.default
    for name, option in OPTIONS.items()
    if option.group in ("start", "finish", "upscale")
    or name in ("size", "variation", "seamless", "count")
}


@dataclass(frozen=True)
class FollowUp:
    title: str
    source: Path
    request: Request
    notices: tuple[str, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)


def vary(picture: Path, draft: Request, how: Literal["subtle", "strong"]) -> FollowUp:
    """As many as the controls' count."""
    title, own = f"Vary {picture.name}", _restored(picture)
    if own and _can_be_made_again(own):
        request = on_this_machine(own.request, draft)
        return FollowUp(title, picture, explore.variations(request, how, draft.count))
    base, notices = _to_redraw(picture, draft)
    request = replace(base, strength=VARY_STRENGTHS[how], count=draft.count)
    return FollowUp(title, picture, request, notices)


def upscale(picture: Path, draft: Request, scale: float | None = None) -> FollowUp:
    settings = provenance.read_settings(picture)
    # It only names the new file.
    prompt = provenance.without_folders(settings.prompt)[:200] if settings else ""
    request = Request(prompt=prompt, image=picture, upscale=True, scale=scale, seed=0)
    return FollowUp(f"Upscale {picture.name}", picture, on_this_machine(request, draft))


def upscale_with_detail(picture: Path, draft: Request) -> FollowUp:
    base, notices = _to_redraw(picture, draft)
    request = replace(base, upscale=True, scale=2, redraw=DETAIL_STRENGTH)
    return FollowUp(f"Add detail to {picture.name}", picture, request, notices)


def fix_faces(picture: Path, draft: Request) -> FollowUp:
    base, notices = _to_redraw(picture, draft)
    request = replace(base, strength=0, fix_faces=True)
    return FollowUp(f"Fix faces in {picture.name}", picture, request, notices)


def source_of(picture: Path) -> Path | None:
    own = _restored(picture)
    if own and "image" in own.missing:
        raise InputError(*own.missing["image"])
    return Path(str(own.request.image)) if own and own.request.image else None


def _can_be_made_again(own: provenance.Restored) -> bool:
    """From noise: an upscaled picture would come out the same whatever its seed."""
    request = own.request
    from_noise = request.seed is not None and not request.upscale and request.strength != 0
    return from_noise and request.model is not None and not own.notices


def _restored(picture: Path) -> provenance.Restored | None:
    return provenance.restore(picture) if provenance.read_settings(picture) else None


def _to_redraw(picture: Path, draft: Request) -> tuple[Request, tuple[str, ...]]:
    """The model and prompt that made it, as far as they can be had, with it as the start image."""
    own = provenance.restore_original(picture)
    if own and own.request.model:
        request, notices = on_this_machine(own.request, draft), tuple(own.notices)
    elif own and own.request.prompt:
        request = replace(draft, prompt=own.request.prompt, negative=own.request.negative)
        notices = (f"The model of {picture.name} was not found, so the chosen one is used.",)
    else:
        request = draft
        notices = (f"{picture.name} holds no settings, so the chosen model and prompt are used.",)
    values: dict[str, Any] = _ONE_OFF | {"image": picture, "seed": random_seed()}
    return replace(request, **values), notices

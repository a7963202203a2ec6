"""Puts new values over settings that came from elsewhere: a picture, or a server's defaults."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from calotype.request.request import OPTIONS, Request
from calotype.request.sampler_names import sampling_named

_GOES_WITH = {
    "model": ("parts", "prediction", "zero_terminal_snr"),
    "prompt": ("old_prompt_rules",),
    "steps": ("sigmas",),
    "schedule": ("sigmas",),
    "sigmas": ("steps", "schedule"),
}


def overridden(request: Request, given: Mapping[str, Any], varied: Collection[str] = ()) -> Request:
    """What came with an old value goes with it, unless it is given too.

    `varied` are options that will get their values later.
    """
    changed = {*given, *varied}
    dropped = {other for name in changed for other in _GOES_WITH.get(name, ())}
    if includes_schedule(given.get("sampler")):
        dropped |= {"schedule", "sigmas"}
    return replace(request, **{name: OPTIONS[name].default for name in dropped} | dict(given))


def includes_schedule(sampler: object) -> bool:
    """As "DPM++ 2M Karras" does."""
    named = sampling_named(sampler) if isinstance(sampler, str) else None
    return bool(named and named.schedule)

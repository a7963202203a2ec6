"""Kept only until the window reads these from `Description.request`."""

from calotype.jobs.defaults import uses_negative
from calotype.jobs.workflows.generating import DEFAULT_STRENGTH
from calotype.models.base import Defaults
from calotype.request import Request

__all__ = ["DEFAULT_STRENGTH", "default_schedule", "default_strength", "uses_negative"]


def default_strength(request: Request, made_for_inpainting: bool) -> float:
    return 1.0 if made_for_inpainting and request.mask is not None else DEFAULT_STRENGTH


def default_schedule(request: Request, defaults: Defaults) -> str:
    return "simple" if request.sampler == "lcm" else defaults.schedule
